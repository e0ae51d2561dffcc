"""Three-dimensional grids of ranks, and the layouts that they give their operands."""

import math
from functools import cached_property, lru_cache
from itertools import permutations

import numpy as np

from commla.layout.axis import Indices
from commla.layout.layout import Owners

GridShape = tuple[int, int, int]


class Grid:
    """`ranks[i, j, l]` works on row part `i`, column part `j` and layer `l` of C += A B."""

    def __init__(self, ranks: Indices) -> None:
        self.ranks = ranks
        self.shape: GridShape = (ranks.shape[0], ranks.shape[1], ranks.shape[2])

    def place_of(self, rank: int) -> GridShape:
        line, layer = divmod(int((self.ranks == rank).argmax()), self.shape[2])
        return *divmod(line, self.shape[1]), layer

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
    return Grid(np.arange(math.prod(shape)).reshape(shape))


@lru_cache(maxsize=16)
def stationary(owners: Owners) -> Grid:
    """The grid on which A stays with these owners: its grid columns are the layers."""
    return Grid(owners.table.transpose(0, 2, 1)[:, :1])


@lru_cache(maxsize=16)
def grid_shapes(ranks: int) -> Indices:
    """Every grid of at most `ranks` ranks whose longest side cannot grow, one in each row."""
    ascending = [
        (short, middle, ranks // (short * middle))
        for short in range(1, round(ranks ** (1 / 3)) + 1)
        for middle in range(short, math.isqrt(ranks // short) + 1)
    ]
    return np.array(sorted({shape for sides in ascending for shape in permutations(sides)}))
