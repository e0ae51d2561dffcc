"""A layout is a product: a row axis, a column axis and the owners of their cells.

Compiled, because each step of an algorithm makes a dozen of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, cclass, declare, p_Py_ssize_t
from cython.cimports import numpy as cnp
from numpy.typing import ArrayLike

from commla.layout.axis import Axis, Indices, digest_of

cnp.import_array()

Cell = tuple[int, int]


@cython.final
@cclass
class Owners:
    """`table[i, j]` lists the ranks that hold cell `(i, j)`.

    Several owners hold copies of the cell or, if `partial`, terms whose sum is the cell.
    """

    table: cnp.ndarray = declare(cnp.ndarray, visibility="readonly")
    depth: int = declare(Index, visibility="readonly")
    partial: bool = declare(bint, visibility="readonly")
    _transposed: Owners
    _digest: Any
    _is_one_each: Any
    _rank: Index  # whose cells were last asked for
    _cells: list

    def __init__(self, table: ArrayLike, *, partial: bint = False) -> None:
        ranks = np.array(table, np.int64, order="C")
        self.table = ranks if ranks.ndim == 3 else ranks[:, :, None]
        cnp.PyArray_CLEARFLAGS(self.table, cnp.NPY_ARRAY_WRITEABLE)
        self.depth = self.table.shape[2]
        self.partial = partial and self.depth > 1

    @property
    def T(self) -> Owners:
        if self._transposed is None:
            self._transposed = Owners(self.table.transpose(1, 0, 2), partial=self.partial)
            self._transposed._transposed = self
        return self._transposed

    @property
    def digest(self) -> int:
        if self._digest is None:
            sides = self.table.shape[0], self.table.shape[1], self.depth
            self._digest = hash((sides, self.partial, digest_of(self.table)))
        return self._digest

    @property
    def span(self) -> int:
        """The fewest ranks that a communicator needs to hold this table."""
        return int(self.table.max()) + 1

    @property
    def is_one_each(self) -> bool:
        """Whether no rank holds several cells."""
        if self._is_one_each is None:
            self._is_one_each = bool(np.bincount(self.table.ravel()).max(initial=0) <= 1)
        return self._is_one_each

    def cells(self, rank: Index) -> list[Cell]:
        """The cells that a rank holds, in row-major order."""
        if self._cells is None or self._rank != rank:
            ranks, cols = cast(p_Py_ssize_t, self.table.data), self.table.shape[1]
            cells = [
                (x // self.depth // cols, x // self.depth % cols)
                for x in range(cnp.PyArray_SIZE(self.table))
                if ranks[x] == rank
            ]
            self._rank, self._cells = rank, cells  # together, as another thread may ask too
        return self._cells

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Owners) and self.digest == other.digest)

    def __hash__(self) -> int:
        return self.digest

    def __reduce__(self) -> tuple[Any, ...]:
        return _owners, (self.table, self.partial)


def _owners(table: Indices, partial: bool) -> Owners:
    return Owners(table, partial=partial)


@cython.final
@cython.freelist(16)
@cython.no_gc
@cclass
class Layout:
    """Which rank holds which entries of a matrix. Made by `block_cyclic` and `blocked`.

    Cell `(i, j)` is part `i` of the rows by part `j` of the columns, and one dense local array.
    """

    rows: Axis = declare(object, visibility="readonly")
    cols: Axis = declare(object, visibility="readonly")
    owners: Owners = declare(Owners, visibility="readonly")
    shape: tuple[int, int] = declare(tuple, visibility="readonly")
    _signature: Any
    __weakref__: object

    def __init__(self, rows: Axis, cols: Axis, owners: Owners) -> None:
        if (rows.count, cols.count) != (owners.table.shape[0], owners.table.shape[1]):
            raise ValueError("a layout needs owners for each of its cells")
        self.rows, self.cols, self.owners = rows, cols, owners
        self.shape = rows.extent, cols.extent

    @property
    def signature(self) -> int:
        """Equal for equal layouts, and the same in every process."""
        if self._signature is None:
            self._signature = hash((self.rows.digest, self.cols.digest, self.owners.digest))
        return self._signature

    @property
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

    @property
    def largest_cell(self) -> int:
        return self.rows.longest * self.cols.longest

    def cell_shape(self, cell: Cell) -> tuple[int, int]:
        return self.rows.size(cell[0]), self.cols.size(cell[1])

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
        return self.owners.table.item(self.rows.part_at(i), self.cols.part_at(j), 0)

    def sliced(self, rows: slice, cols: slice) -> Layout:
        """The layout of a submatrix, for slices of step 1."""
        (top, bottom, _), (left, right, _) = (
            rows.indices(self.shape[0]),
            cols.indices(self.shape[1]),
        )
        return Layout(self.rows.sliced(top, bottom), self.cols.sliced(left, right), self.owners)

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Layout):
            return False
        return self.owners == other.owners and self.rows == other.rows and self.cols == other.cols

    def __hash__(self) -> int:
        return self.signature

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.rows, self.cols, self.owners)

    def __repr__(self) -> str:
        ranks = self.ranks.tolist() if self.ranks.size <= 32 else f"below {self.owners.span}"
        return f"Layout(rows: {self.rows}, columns: {self.cols}, ranks {ranks})"


def whole(shape: tuple[int, int], ranks: Sequence[int]) -> Layout:
    """A full copy on each of the ranks, which are a tuple or a range."""
    return Layout(Axis.even(shape[0], 1), Axis.even(shape[1], 1), _copies(ranks))


@lru_cache(maxsize=64)
def _copies(ranks: Sequence[int]) -> Owners:
    return Owners([[ranks]])
