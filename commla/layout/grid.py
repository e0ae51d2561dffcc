"""Three-dimensional grids of ranks, and the layouts that they give their operands."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from commla.layout.axis import Indices
from commla.layout.owners import Owners

GridShape = tuple[int, int, int]


class Grid:
    """`ranks[i, j, l]` works on row part `i`, column part `j` and layer `l` of C += A B."""

    def __init__(self, ranks: Indices) -> None:
        self.ranks = ranks
        self.shape: GridShape = (ranks.shape[0], ranks.shape[1], ranks.shape[2])

    @cached_property
    def left(self) -> Owners:
        """A: rows by layers, copied along the grid's rows."""
        return Owners(self.ranks.transpose(0, 2, 1))

    @cached_property
    def right(self) -> Owners:
        """B: layers by columns, copied along the grid's columns."""
        return Owners(self.ranks.transpose(2, 1, 0))

    @cached_property
    def sums(self) -> Owners:
        """C: rows by columns, as partial sums over the layers."""
        return Owners(self.ranks, partial=True)


def numbered(shape: GridShape) -> Grid:
    """The grid with its ranks in order."""
    return Grid(np.arange(np.prod(shape)).reshape(shape))


def grid_shapes(ranks: int) -> Iterator[GridShape]:
    """Every grid of at most `ranks` ranks whose last side cannot grow."""
    for first in range(1, ranks + 1):
        for second in range(1, ranks // first + 1):
            yield first, second, ranks // (first * second)
