"""Time commla's first calls beside ScaLAPACK, SciPy and the hardware's limit.

Run it without mpiexec. A wrong result fails the run; a missed target is only reported.
"""

import argparse
import json
import shlex
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, fields
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import launch, page, report
from benchmarks.cases import Case
from benchmarks.results import DROP_IN, INTERFACES, NATIVE, Results, Row, Settings
from benchmarks.suites import SUITES, blank_row, select, target_groups

# SciPy's idle threads would otherwise spin for 0.1 s, on the cores of the next case's ranks.
BRIEF_SPIN = {"OPENBLAS_THREAD_TIMEOUT": "22"}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument_group("cases").add_argument
    add(
        "--only",
        nargs="+",
        default=[],
        metavar="NAME",
        help=f"a suite ({', '.join(SUITES)}), a group of targets ({', '.join(target_groups(2))}), "
        "a routine such as getrf, or a pattern for cases such as 'z*'",
    )
    add("--interface", choices=INTERFACES, default=NATIVE, help="commla's (default native)")
    add("--seed", type=int, default=0, metavar="N", help="draws the sweep (default 0)")
    add("--list", action="store_true", help="print the cases, and run nothing")
    add = parser.add_argument_group("effort").add_argument
    add("--skip", nargs="+", default=[], choices=["scipy", "scalapack"], help="leave out a peer")
    add("--shrink", type=positive, default=1, metavar="N", help="divide the sizes by N")
    add("--samples", type=positive, metavar="N", help="sizes for each case (default 3 to 9)")
    add = parser.add_argument_group("launching").add_argument
    add("--ranks", type=positive, default=2, metavar="N", help="MPI ranks (default 2)")
    add("--mpiexec", type=shlex.split, metavar="CMD", help="the launcher; '-n RANKS' is appended")
    add("--scalapack", metavar="PATH", help="a ScaLAPACK shared library on mpi4py's MPI")
    add("--timeout", type=positive, default=300, metavar="SECONDS", help="a case (default 300)")
    add = parser.add_argument_group("report").add_argument
    add(
        "--page",
        type=Path,
        default=Path("build/benchmarks.html"),
        metavar="PATH",
        help="default %(default)s; the JSON and the Markdown go beside it",
    )
    add("--render", type=Path, metavar="JSON", help="report saved results, and run nothing")
    add("--png", type=Path, metavar="FOLDER", help="also write the plots here")
    return parser


def run_suite(cases: list[Case], results: Results, args: argparse.Namespace) -> Iterator[Row]:
    """In one job. A case that ends or stalls it is tried once more, without its peer."""
    settings = results.settings
    launcher = [*(args.mpiexec or launch.default_mpiexec()), "-n", str(settings.ranks)]
    if settings.interface == DROP_IN:
        launcher += [sys.executable, "-m", "commla", "exec"]
    environment = launch.child_environment(threads=1) | BRIEF_SPIN
    done, crash = 0, None
    while done < len(cases):
        job = {"settings": asdict(settings), "suite": cases[0].suite, "start": done}
        worker = launch.module("measure", json.dumps(job | {"retry": crash is not None}))
        has_started = False
        try:
            for reply in launch.replies([*launcher, *worker], environment, args.timeout):
                has_started = True
                if "setup" in reply:
                    results.setup = reply["setup"] | results.setup
                    results.warnings = reply["warnings"]
                    continue
                row = Row.from_json(reply["row"])
                if crash:
                    row.notes.append(f"run again without its peer after: {crash}")
                done, crash = done + 1, None
                yield row
            if done < len(cases):
                raise launch.LaunchError("the ranks ended early")
        except launch.LaunchError as error:
            if not has_started:
                raise launch.LaunchError(f"cannot start {settings.ranks} ranks: {error}") from None
            if done == len(cases):
                raise launch.LaunchError(f"the job failed after its last case: {error}") from None
            if crash is None:
                crash = str(error)
                continue
            row = blank_row(cases[done])
            row.notes.append(str(error))
            done, crash = done + 1, None
            yield row


def run(settings: Settings, args: argparse.Namespace) -> Results:
    """An interrupted run also leaves its JSON."""
    results = Results(settings, {"Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"})
    cases, start = select(settings), time.monotonic()
    print(report.progress_header(), flush=True)
    try:
        for suite in SUITES:
            for row in run_suite([case for case in cases if case.suite == suite], results, args):
                results.rows.append(row)
                print(report.progress_line(row, time.monotonic() - start), flush=True)
    finally:
        if results.rows:
            results.write(args.page.with_suffix(".json"))
    return results


def main() -> None:
    args = make_parser().parse_args()
    settings = Settings(**{field.name: getattr(args, field.name) for field in fields(Settings)})
    try:
        if args.list:
            print(*(f"{case.suite:8} {case.name}" for case in select(settings)), sep="\n")
            return
        args.page.parent.mkdir(parents=True, exist_ok=True)
        results = Results.read(args.render) if args.render else run(settings, args)
    except (OSError, ValueError, launch.LaunchError) as error:
        sys.exit(str(error))
    print(f"\n{report.as_text(results)}\n")
    args.page.with_suffix(".md").write_text(report.as_markdown(results), encoding="utf-8")
    page.write(results, args.page, args.png)
    print(f"wrote {args.page}, with its Markdown tables beside it")
    if failed := [row.name for row in results.rows if row.failed]:
        sys.exit(f"wrong or failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
