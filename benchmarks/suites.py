"""The cases: those of the targets, those of the plot against size, and the sweep."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product
from random import Random
from typing import TypeVar

import numpy as np

from benchmarks import blas, lapack
from benchmarks.cases import Case, Cyclic, Operation, grids
from benchmarks.probes import tolerance
from benchmarks.results import NATIVE, Row, Settings

T = TypeVar("T")

OPERATIONS = {operation.name: operation for operation in (*blas.TABLE, *lapack.TABLE)}
TARGETS, SIZES, SWEEP = SUITES = ("targets", "sizes", "sweep")

SEARCHED_BLOCKS = (64, 128, 256, 32)
TINY_CALLS = 200

PLOTTED = {"gemm": "NN", "potrf": "L", "getrf": "", "trsm": "LLNN", "gemr2d": "", "tran": ""}
PLOTTED_ORDERS = (200, 450, 1000, 2000, 4000)

SWEPT_BLOCKS = (1, 24, 64, 256)
SMALL_ORDERS, LARGE_ORDERS = (64, 512), (1040, 4100)  # ranges
LEAST_CASES = 4  # of each operation
# These keep a call to about a tenth of a second. Blocks of one take ScaLAPACK many times as long.
MOST_FLOPS = 2e10  # of float64
MOST_BYTES = 75e6
BLOCK_1_SHARE = 1 / 8


def select(settings: Settings) -> list[Case]:
    """The cases that a word of `only` names, suite by suite; all if there is none."""
    groups = target_groups(settings.ranks)
    cases = [
        *dict.fromkeys(case for group in groups.values() for case in group),
        *by_size(settings.ranks),
        *sweep(settings.ranks, settings.seed),
    ]
    if settings.interface != NATIVE:
        cases = [case for case in cases if not case.operation.native_only]

    def matches(case: Case, word: str) -> bool:
        if word in groups:
            return case in groups[word]
        return any(fnmatchcase(text, word) for text in (case.name, case.operation.name, case.suite))

    for word in settings.only:
        if not any(matches(case, word) for case in cases):
            raise ValueError(f"no case matches {word!r}; --list shows their names")
    if settings.only:
        cases = [case for case in cases if any(matches(case, word) for word in settings.only)]
    return cases


def blank_row(case: Case) -> Row:
    return Row(
        name=case.name,
        title=case.title or case.name,
        suite=case.suite,
        operation=case.operation.name,
        size=list(case.size),
        entries=case.entries,
        tolerance=tolerance(case.problem.dtype, max(case.size)),
    )


def target_groups(ranks: int) -> dict[str, list[Case]]:
    """In float64, by the names that `--only` takes. `targets.py` judges some of the groups."""
    wide, tall = (1, ranks), (ranks, 1)
    searched = tuple(Cyclic(grid, block) for block in SEARCHED_BLOCKS for grid in grids(ranks))

    def best(title: str, operation: str, options: str, *size: int) -> Case:
        return Case(OPERATIONS[operation], options, size, searched, title=title, suite=TARGETS)

    def cholesky(n: int) -> Case:
        return best(f"Cholesky {n}", "potrf", "L", n)

    def lu(n: int) -> Case:
        return best(f"LU {n}", "getrf", "", n, n)

    def matmul(n: int) -> Case:
        return best(f"matmul {n}³", "gemm", "NN", n, n, n)

    def triangular(n: int) -> Case:
        return best(f"Triangular solve {n}, {n} columns", "trsm", "LLNN", n, n)

    def transposition(n: int) -> Case:
        return best(f"Transposition {n}²", "tran", "", n, n)

    def redistribution(n: int, source: Cyclic, destination: Cyclic) -> Case:
        case = best(f"Redistribution {n}²", "gemr2d", "", n, n)
        return replace(case.on(source), destination=destination)

    def allreduce(title: str, n: int) -> Case:
        return best(f"All-reduce of {title}", "allreduce", "", n).on(Cyclic(wide, 1))

    def repeated(case: Case) -> Case:
        return replace(case, calls=TINY_CALLS)

    thin = [
        best("matmul 65000 × 544 × 544", "gemm", "NN", 65000, 544, 544),
        best("matmul AᵀB, 544 × 544 × 65000", "gemm", "TN", 544, 544, 65000),
    ]
    flat = best("matmul 7900 × 7900 × 250", "gemm", "NN", 7900, 7900, 250)
    qr = best("QR 500000 × 120", "qr", "", 500_000, 120)
    return {
        "matmul": [matmul(1000), matmul(4000), flat, *thin],
        "thin": [case.on(Cyclic(wide, 64)) for case in thin],
        "cholesky": [cholesky(n) for n in (1000, 2000, 3000)],
        "large-cholesky": [cholesky(7900)],
        "lu": [lu(1500), lu(4000)],
        "triangular": [triangular(1000), triangular(4000)],
        "one-column": [best("Triangular solve 3000, one column", "trsm", "LLNN", 3000, 1)],
        "solves": [
            best("`cho_solve` 3000, one column", "potrs", "L", 3000, 1),
            best("`lu_solve` 3000, one column", "getrs", "N", 3000, 1),
        ],
        "inverses": [
            best("Inverse from Cholesky's factor 4000", "potri", "L", 4000),
            best("Inverse from LU's factors 4000", "getri", "", 4000),
        ],
        "tall-qr": [replace(qr, layouts=tuple(Cyclic(tall, block) for block in (64, 32, 16, 8)))],
        "redistribution": [
            redistribution(1000, Cyclic(tall, 1), Cyclic(wide, 64)),
            redistribution(7900, Cyclic(wide, 32), Cyclic(tall, 128)),
        ],
        "transposition": [transposition(7900)],
        "mixed": [
            best("General 7900", "gesv_mixed", "", 7900, 1),
            best("Positive definite 7900", "posv_mixed", "L", 7900, 1),
        ],
        "tiny": [
            repeated(matmul(16).on(Cyclic(wide, 8))),
            repeated(redistribution(16, Cyclic(wide, 8), Cyclic(tall, 4))),
            repeated(transposition(16).on(Cyclic(wide, 8))),
        ],
        "small-allreduce": [repeated(allreduce("8 B", 1)), repeated(allreduce("8 kB", 1000))],
        "all-reduce": [allreduce("8 MB", 1_000_000)],
        # A first call costs most beside little arithmetic, so these are the ones to watch.
        "first-call": [
            matmul(1000),
            cholesky(1000),
            lu(1000),
            triangular(1000),
            redistribution(1000, Cyclic(tall, 1), Cyclic(wide, 64)),
            transposition(1000),
        ],
    }


def by_size(ranks: int) -> list[Case]:
    grid, cases = grids(ranks)[0], []
    for (name, options), n in product(PLOTTED.items(), PLOTTED_ORDERS):
        operation = OPERATIONS[name]
        size = (n,) * len(operation.sizes)
        case = Case(operation, options, size, (Cyclic(grid, 64),), suite=SIZES)
        if name == "gemr2d":
            case = replace(case, destination=Cyclic((grid[1], grid[0]), 128))
        cases.append(case)
    return cases


def sweep(ranks: int, seed: int) -> list[Case]:
    """Every side, triangle and transposition of every operation, and a few very large cases."""
    random, cases = Random(seed), []
    for operation in OPERATIONS.values():
        if not operation.shapes:
            continue
        varied = [letters for name, letters in operation.options.items() if name != "diag"]
        choices = ["".join(letters) for letters in product(*varied)]
        dealer = _Dealer(operation, ranks, random)
        for number in range(max(LEAST_CASES, len(choices))):
            diag = random.choice("NU") if "diag" in operation.options else ""
            orders = SMALL_ORDERS if number % LEAST_CASES == 0 else LARGE_ORDERS
            cases.append(dealer.case(choices[number % len(choices)] + diag, orders))
    first, last = Cyclic(grids(ranks)[0], 64), Cyclic(grids(ranks)[-1], 256)
    return [
        *cases,
        Case(OPERATIONS["gemm"], "NT", (12000, 12000, 70), (first,), "s", suite=SWEEP),
        Case(OPERATIONS["trsm"], "LUNN", (12000, 1), (last,), "s", suite=SWEEP),
        Case(OPERATIONS["gemr2d"], "", (16000, 4200), (first,), "s", last, suite=SWEEP),
    ]


class _Dealer:
    """Deals an operation its dtypes, shapes and layouts: each once before any comes again."""

    def __init__(self, operation: Operation, ranks: int, random: Random) -> None:
        self._operation, self._random = operation, random
        self._prefixes, self._shapes = self._deck(operation.prefixes), self._deck(operation.shapes)
        self._grids, self._blocks = self._deck(grids(ranks)), self._deck(SWEPT_BLOCKS)
        self._memory_orders, self._offsets = self._deck("FFFC"), self._deck((0, 0, 0, 5))

    def case(self, options: str, orders: tuple[int, int]) -> Case:
        """At an order from that range, made smaller until the case can be afforded."""
        case = Case(self._operation, options, (), (self._layout(),), next(self._prefixes))
        case = replace(case, order=next(self._memory_orders), offset=next(self._offsets))
        if self._operation.name == "gemr2d":
            case = replace(case, destination=self._layout())
        shape, (low, high) = next(self._shapes), orders
        order = low * (high / low) ** self._random.random()
        while True:
            size = tuple(int(order * factor) or 1 for factor in shape)
            if _is_affordable(case := replace(case, size=size, suite=SWEEP)):
                return case
            order *= 0.9

    def _layout(self) -> Cyclic:
        return Cyclic(next(self._grids), next(self._blocks))

    def _deck(self, cards: Sequence[T]) -> Iterator[T]:
        while True:
            yield from self._random.sample(cards, len(cards))


def _is_affordable(case: Case) -> bool:
    dtype = case.problem.dtype
    flops = case.flops * np.finfo(dtype).bits / 64
    share = BLOCK_1_SHARE if case.layout.block == 1 else 1
    return flops <= MOST_FLOPS * share and case.entries * dtype.itemsize <= MOST_BYTES
