"""What is timed: the operations, their sizes and their layouts."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

Operation = Literal[
    "matmul",
    "matmul_t",
    "cholesky",
    "lu",
    "solve_triangular",
    "cho_solve",
    "lu_solve",
    "solve",
    "redistribute",
    "transpose",
]

QUICK_DIVISOR = 8


class Cyclic(NamedTuple):
    """A block-cyclic layout with square blocks and row-major ranks."""

    grid: tuple[int, int]
    block: int

    def __str__(self) -> str:
        return f"{self.grid[0]}x{self.grid[1]}/{self.block}"


@dataclass(frozen=True)
class Case:
    """One row of the table. `size` is (m, n, k), (n,) or (n, right-hand sides)."""

    operation: Operation
    size: tuple[int, ...]
    layouts: tuple[Cyclic, ...]
    """ScaLAPACK's choices; the first is the one to use without ScaLAPACK."""
    target: Cyclic | None = None
    """The result's layout, where it differs from the inputs'."""

    @property
    def name(self) -> str:
        return f"{self.operation}-{'x'.join(map(str, self.size))}"

    @property
    def flops(self) -> float:
        match self.operation, self.size:
            case "matmul" | "matmul_t", (m, n, k):
                return 2 * m * n * k
            case "cholesky", (n,):
                return n**3 / 3
            case "lu", (n,):
                return 2 * n**3 / 3
            case "solve_triangular", (n, k):
                return n**2 * k
            case "cho_solve" | "lu_solve", (n, k):
                return 2 * n**2 * k
            case "solve", (n, k):
                return 2 * n**3 / 3 + 2 * n**2 * k
        return 0


def all_cases(ranks: int, quick: bool) -> list[Case]:
    grids = [(rows, ranks // rows) for rows in range(1, ranks + 1) if ranks % rows == 0]
    grids.sort(key=lambda grid: (sum(grid), grid[0]))
    sweep = tuple(Cyclic(grid, block) for block in (128, 64, 256, 32) for grid in grids)
    wide, tall = (1, ranks), (ranks, 1)

    def size(*extents: int) -> tuple[int, ...]:
        return tuple(max(1, n // QUICK_DIVISOR) for n in extents) if quick else extents

    return [
        Case("matmul", size(4096, 4096, 4096), sweep),
        Case("matmul_t", size(544, 544, 65536), sweep),
        Case("matmul", size(65536, 544, 544), sweep),
        Case("matmul", size(8192, 8192, 256), sweep),
        Case("cholesky", size(1024), sweep),
        Case("cholesky", size(8192), sweep),
        Case("lu", size(1024), sweep),
        Case("lu", size(4096), sweep),
        Case("lu", size(8192), sweep),
        Case("solve_triangular", size(4096, 1), sweep),
        Case("solve_triangular", size(4096, 4096), sweep),
        Case("cho_solve", size(4096, 1), sweep),
        Case("cho_solve", size(4096, 4096), sweep),
        Case("lu_solve", size(4096, 1), sweep),
        Case("lu_solve", size(4096, 4096), sweep),
        Case("solve", size(4096, 1), sweep),
        Case("redistribute", size(8192), (Cyclic(wide, 32),), Cyclic(tall, 128)),
        Case("redistribute", size(1024), (Cyclic(tall, 1),), Cyclic(wide, 64)),
        Case("transpose", size(8192), tuple(Cyclic(grid, 32) for grid in grids)),
    ]


def select(ranks: int, quick: bool, only: list[str]) -> list[Case]:
    """The cases whose operation or name matches one of the globs in `only`; all if it is empty."""
    cases = all_cases(ranks, quick)

    def matches(case: Case, pattern: str) -> bool:
        return pattern == case.operation or fnmatchcase(case.name, pattern)

    for pattern in only:
        if not any(matches(case, pattern) for case in cases):
            names = ", ".join(case.name for case in cases)
            raise ValueError(f"no case matches {pattern!r}; the cases are {names}")
    return [case for case in cases if not only or any(matches(case, p) for p in only)]
