"""What is timed: an operation with its sizes, options, dtype and layout."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

DTYPES = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
SMALLEST_SHRUNK = 64


class Cyclic(NamedTuple):
    """A block-cyclic layout with square blocks and row-major ranks."""

    grid: tuple[int, int]
    block: int

    def __str__(self) -> str:
        return f"{self.grid[0]}x{self.grid[1]}b{self.block}"


def grids(ranks: int) -> list[tuple[int, int]]:
    """Every grid of so many ranks: the squarest first, and wide before tall."""
    shapes = [(rows, ranks // rows) for rows in range(1, ranks + 1) if ranks % rows == 0]
    return sorted(shapes, key=lambda grid: (sum(grid), grid[0]))


@dataclass(frozen=True)
class Case:
    """One row of the report."""

    operation: str
    options: str  # a letter for each of the operation's options
    size: tuple[int, ...]
    layouts: tuple[Cyclic, ...]  # ScaLAPACK picks its fastest; without it, the first is used
    prefix: str = "d"
    destination: Cyclic | None = None  # the last operand's layout, where it differs
    order: str = "F"  # of the local arrays
    offset: int = 0  # if not zero, the operands are views that start inside a block
    calls: int = 1  # in a row, for each timing; only for a call that may be repeated
    group: str = ""  # its section of the report

    @property
    def layout(self) -> Cyclic:
        return self.layouts[0]

    @property
    def ranks(self) -> int:
        return math.prod(self.layout.grid)

    @property
    def name(self) -> str:
        words = [
            self.prefix + self.operation,
            self.options,
            "x".join(map(str, self.size)),
            "best" if len(self.layouts) > 1 else str(self.layout),
            self.destination and f"to-{self.destination}",
            self.order == "C" and "rowmajor",
            self.offset and f"offset{self.offset}",
            self.calls > 1 and "repeated",
        ]
        return "-".join(word for word in words if word)

    def on(self, layout: Cyclic) -> "Case":
        return replace(self, layouts=(layout,))

    def shrunk(self, divisor: int) -> "Case":
        size = tuple(max(n // divisor, min(n, SMALLEST_SHRUNK)) for n in self.size)
        return replace(self, size=size)
