"""A layout is a product: a row axis, a column axis and the owners of their cells."""

from __future__ import annotations

from collections.abc import Sequence
from threading import Lock
from weakref import WeakValueDictionary

import numpy as np

from commla.layout.axis import Axis, Indices
from commla.layout.memo import memoized
from commla.layout.owners import Cell, Owners

_in_use: WeakValueDictionary[tuple[int, int, int], Layout] = WeakValueDictionary()
_lock = Lock()


class Layout:
    """Which rank holds which entries of a matrix. Made by `block_cyclic` and `blocked`.

    Cell `(i, j)` is part `i` of the rows by part `j` of the columns, and one dense local array.
    Equal layouts are one object, so that looking up a plan by its layouts runs no Python code.
    """

    __slots__ = ("__weakref__", "cols", "largest_cell", "owners", "rows", "shape", "signature")
    rows: Axis
    cols: Axis
    owners: Owners
    shape: tuple[int, int]
    largest_cell: int
    signature: int  # the same in every process

    def __new__(cls, rows: Axis, cols: Axis, owners: Owners) -> Layout:
        digests = rows.digest, cols.digest, owners.digest
        if self := _in_use.get(digests):
            return self
        self = super().__new__(cls)
        self.rows, self.cols, self.owners = rows, cols, owners
        self.shape = rows.extent, cols.extent
        self.largest_cell = max(rows.sizes) * max(cols.sizes)
        self.signature = hash(digests)
        with _lock:
            return _in_use.setdefault(digests, self)

    def __reduce__(self) -> tuple[type[Layout], tuple[Axis, Axis, Owners]]:
        return Layout, (self.rows, self.cols, self.owners)

    @property
    @memoized()
    def T(self) -> Layout:
        """The layout of the transposed matrix, with every entry where it is."""
        return Layout(self.cols, self.rows, self.owners.T)

    @property
    def grid(self) -> tuple[int, int]:
        """The number of row parts and of column parts."""
        return self.rows.count, self.cols.count

    @property
    def ranks(self) -> Indices:
        """The `grid`-shaped table of the ranks that own the cells."""
        return self.owners.table[:, :, 0]

    def cell_shape(self, cell: Cell) -> tuple[int, int]:
        return self.rows.sizes[cell[0]], self.cols.sizes[cell[1]]

    def filled_cells(self, rank: int) -> list[Cell]:
        return [cell for cell in self.owners.cells(rank) if all(self.cell_shape(cell))]

    def only_cell(self, rank: int) -> Cell | None:
        """The cell behind a rank's one local array; None if it has none."""
        cells = self.filled_cells(rank) or self.owners.cells(rank)[:1]
        if len(cells) > 1:
            raise ValueError(
                f"rank {rank} owns {len(cells)} pieces, not one local array: "
                "use the matrix's blocks() or the layout's pieces()"
            )
        return cells[0] if cells else None

    def local_shape(self, rank: int) -> tuple[int, int]:
        """The shape of a rank's local array."""
        cell = self.only_cell(rank)
        return (0, 0) if cell is None else self.cell_shape(cell)

    def pieces(self, rank: int) -> list[tuple[Indices, Indices]]:
        """The global rows and columns of each piece that a rank owns, in row-major order."""
        return [(self.rows.indices(i), self.cols.indices(j)) for i, j in self.filled_cells(rank)]

    def owner(self, i: int, j: int) -> int:
        """The rank that owns entry `(i, j)`."""
        if not (0 <= i < self.shape[0] and 0 <= j < self.shape[1]):
            raise IndexError(f"entry ({i}, {j}) is outside a matrix of shape {self.shape}")
        row_part, col_part = self.rows.locate(np.array([i]))[0], self.cols.locate(np.array([j]))[0]
        return int(self.ranks[row_part[0], col_part[0]])

    @memoized()
    def sliced(
        self, top: int, bottom: int, left: int, right: int
    ) -> tuple[Layout, Sequence[slice], Sequence[slice]]:
        """The layout of a submatrix, and the local slices of each row and column part."""
        rows, row_slices = self.rows.sliced(top, max(top, bottom))
        cols, col_slices = self.cols.sliced(left, max(left, right))
        return Layout(rows, cols, self.owners), row_slices, col_slices

    def __repr__(self) -> str:
        ranks = self.ranks.tolist() if self.ranks.size <= 32 else f"below {self.owners.span}"
        return f"Layout(rows: {self.rows}, columns: {self.cols}, ranks {ranks})"


@memoized()
def whole(shape: tuple[int, int], ranks: Sequence[int]) -> Layout:
    """A full copy on each of the ranks."""
    return Layout(Axis.even(shape[0], 1), Axis.even(shape[1], 1), Owners([[ranks]]))
