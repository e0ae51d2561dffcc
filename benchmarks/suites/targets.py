"""What commla aims for, in float64 on two ranks, and the cases that show it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchmarks.cases import Case, Cyclic, grids
from benchmarks.records import INTERFACES, LIMIT, SCALAPACK, SCIPY, Row
from benchmarks.suites import sweep

RANKS = 2
HEADLINE, MIXED, ONE_RANK, TINY = "headline", "mixed", "one-rank", "tiny"
SEARCHED_BLOCKS = (64, 128, 256, 32)
THIN_PRODUCTS = [("NN", (8192, 8192, 256)), ("NN", (65536, 544, 544)), ("TN", (544, 544, 65536))]
LARGE_ENTRIES = 1024**2
TINY_CALLS = 200


class Score(NamedTuple):
    margin: float  # the target is met from 1 up
    text: str


class Target(NamedTuple):
    title: str
    goal: str
    score: Callable[[Row], Score | None]
    cases: list[Case] | None  # None stands for the sweep's large cases

    def covers(self, row: Row) -> bool:
        if self.cases is None:
            return row.group in sweep.GROUPS and row.entries >= LARGE_ENTRIES
        return any((case.group, case.name) == (row.group, row.name) for case in self.cases)


def share_of_limit(goal: float, row: Row) -> Score | None:
    share = row.speed(LIMIT)
    return Score(share / goal, f"{share:.1%}") if share else None


def speed(goal: float, rivals: list[str], row: Row, interface: str | None = None) -> Score | None:
    """Against the fastest of the rivals."""
    speeds = [row.speed(rival, interface) for rival in rivals]
    return Score(min(speeds) / goal, f"{min(speeds):.2f}×") if all(speeds) else None


def close_to_scipy(row: Row) -> Score | None:
    if not (row.ours and (theirs := row.seconds(SCIPY))):
        return None
    ours = row.ours.seconds
    text = f"{ours / theirs - 1:+.1%}, {(ours - theirs) * 1e6:+,.0f} µs"
    return Score(max(1.03 * theirs, theirs + 50e-6) / ours, text)


def brief(row: Row) -> Score | None:
    return row.ours and Score(60e-6 / row.ours.seconds, f"{row.ours.seconds * 1e6:.0f} µs")


def frugal(row: Row) -> Score | None:
    if not (row.workspace and row.local_bytes):
        return None
    share = row.workspace / row.local_bytes
    return Score(0.15 / share, f"{share:.1%}")


def targets(ranks: int) -> list[Target]:
    best, (wide, tall) = partial(_on_best_layout, ranks), _extreme_grids(ranks)
    cholesky, lu = best("potrf", "L", 8192), best("getrf", "", 8192, 8192)
    large = [cholesky, lu, best("trsm", "LLNN", 8192, 8192)]
    large += best("potri", "L", 8192), best("getri", "", 8192)
    thin = [
        best("gemm", options, *size).on(Cyclic(grid, 64))
        for options, size in THIN_PRODUCTS
        for grid in dict.fromkeys([wide, tall])
    ]
    mixed = [best("gesv_mixed", "", 8192, 1), best("posv_mixed", "L", 8192, 1)]
    copy = replace(
        best("gemr2d", "", 8192, 8192).on(Cyclic(wide, 32)), destination=Cyclic(tall, 128)
    )
    transpose = best("tran", "", 8192, 8192)
    transpose = replace(transpose, layouts=tuple(Cyclic(grid, 32) for grid in grids(ranks)))
    tiny = partial(Case, layouts=(Cyclic(wide, 8),), calls=TINY_CALLS, group=TINY)
    return [
        Target(
            "matmul 4096³",
            "95% of the limit",
            partial(share_of_limit, 0.95),
            [best("gemm", "NN", 4096, 4096, 4096)],
        ),
        Target(
            "matmul: flat, tall and long-k, at block 64",
            "88% of the limit",
            partial(share_of_limit, 0.88),
            thin,
        ),
        Target(
            "Cholesky, LU, trsm, potri and getri at 8192",
            "90% of the limit",
            partial(share_of_limit, 0.9),
            large,
        ),
        Target(
            "LU at 1024 and 2048",
            "2× ScaLAPACK",
            partial(speed, 2, [SCALAPACK]),
            [best("getrf", "", n, n) for n in (1024, 2048)],
        ),
        Target(
            "Mixed-precision solve at 8192",
            "2× the faster of ScaLAPACK and SciPy",
            partial(speed, 2, [SCALAPACK, SCIPY]),
            [replace(case, group=MIXED) for case in mixed],
        ),
        Target("Redistribute 8192²", "6× ScaLAPACK", partial(speed, 6, [SCALAPACK]), [copy]),
        Target("Transpose 8192²", "5× ScaLAPACK", partial(speed, 5, [SCALAPACK]), [transpose]),
        *(
            Target(
                f"The sweep from 1024² entries up: {interface}",
                "no slower than ScaLAPACK",
                partial(speed, 1, [SCALAPACK], interface=interface),
                None,
            )
            for interface in INTERFACES
        ),
        Target("One rank", "within 3% or 50 µs of SciPy", close_to_scipy, _one_rank_cases()),
        Target(
            "A repeated tiny call",
            "under 60 µs",
            brief,
            [
                tiny("gemm", "NN", (16, 16, 16)),
                tiny("gemr2d", "", (16, 16), destination=Cyclic(tall, 4)),
                tiny("tran", "", (16, 16)),
            ],
        ),
        Target(
            "Workspace of an in-place factorization at 8192",
            "15% of the local matrix",
            frugal,
            [cholesky, lu],
        ),
    ]


def cases(ranks: int) -> list[Case]:
    """Those of the targets, and the other headline figures."""
    best, (wide, tall) = partial(_on_best_layout, ranks), _extreme_grids(ranks)
    solvers = [("trsm", "LLNN"), ("potrs", "L"), ("getrs", "N")]
    copy = best("gemr2d", "", 1024, 1024).on(Cyclic(tall, 1))
    return [
        *dict.fromkeys(case for target in targets(ranks) for case in target.cases or []),
        *(best("gemm", options, *size) for options, size in THIN_PRODUCTS),
        best("potrf", "L", 1024),
        best("getrf", "", 4096, 4096),
        *(best(name, options, 4096, k) for k in (4096, 1) for name, options in solvers),
        best("gesv", "", 4096, 1),
        replace(copy, destination=Cyclic(wide, 64)),
    ]


def _on_best_layout(ranks: int, operation: str, options: str, *size: int) -> Case:
    layouts = tuple(Cyclic(grid, block) for block in SEARCHED_BLOCKS for grid in grids(ranks))
    return Case(operation, options, size, layouts, group=HEADLINE)


def _extreme_grids(ranks: int) -> tuple[tuple[int, int], tuple[int, int]]:
    return (1, ranks), (ranks, 1)


def _one_rank_cases() -> list[Case]:
    alone = partial(Case, layouts=(Cyclic((1, 1), 64),), group=ONE_RANK)
    return [
        case
        for n in (64, 512, 2048)
        for case in (
            alone("gemm", "NN", (n, n, n)),
            alone("potrf", "L", (n,)),
            alone("getrf", "", (n, n)),
            alone("trsm", "LLNN", (n, n)),
            alone("getrs", "N", (n, 1)),
            alone("gesv", "", (n, 1)),
            alone("inv", "", (n,)),
        )
    ]
