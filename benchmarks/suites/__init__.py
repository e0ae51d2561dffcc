"""The sets of cases, and the choice among them."""

from fnmatch import fnmatchcase

from benchmarks.cases import DTYPES, Case
from benchmarks.operations import OPERATIONS
from benchmarks.probes import tolerance
from benchmarks.records import Row, Settings
from benchmarks.suites import sweep, targets

SUITES = {
    "targets": lambda settings: targets.cases(settings.ranks),
    "sweep": lambda settings: sweep.by_size(settings.ranks) + sweep.fixed(settings.ranks),
    "drawn": lambda settings: sweep.drawn(settings.ranks, settings.seed, settings.draw),
    "scaling": lambda settings: sweep.by_ranks(settings.ranks),
}


def select(settings: Settings) -> list[Case]:
    """The cases whose name, operation or group matches a glob in `only`; all if it is empty."""
    cases = [case for suite in settings.suites for case in SUITES[suite](settings)]
    shrunk = (case.shrunk(settings.shrink) for case in cases)
    cases = list({(case.group, case.name): case for case in shrunk}.values())
    if "scipy" in settings.skip:
        cases = [case for case in cases if case.group != targets.ONE_RANK]

    def matches(case: Case, pattern: str) -> bool:
        return any(fnmatchcase(text, pattern) for text in (case.name, case.operation, case.group))

    for pattern in settings.only:
        if not any(matches(case, pattern) for case in cases):
            raise ValueError(f"no case matches {pattern!r}; --list shows their names")
    return [c for c in cases if not settings.only or any(matches(c, p) for p in settings.only)]


def takes_every_interface(case: Case) -> bool:
    return case.group in sweep.GROUPS


def default_repeats(case: Case) -> int:
    return 2 if case.group in sweep.GROUPS else 3


def blank_row(case: Case) -> Row:
    operation = OPERATIONS[case.operation]
    return Row(
        name=case.name,
        group=case.group,
        operation=case.operation,
        size=list(case.size),
        ranks=case.ranks,
        entries=operation.entries(case),
        flops=operation.real_flops(case),
        tolerance=tolerance(DTYPES[case.prefix], max(case.size)),
    )
