"""The table that says which ranks hold each cell of a layout."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from commla.layout.axis import Indices, fingerprint

Cell = tuple[int, int]


class Owners:
    """`table[i, j]` lists the ranks that hold cell `(i, j)`.

    Several owners hold copies of the cell or, if `partial`, terms whose sum is the cell.
    """

    def __init__(self, table: ArrayLike, *, partial: bool = False) -> None:
        self.table: Indices = np.atleast_3d(np.array(table, np.int64))
        self.table.flags.writeable = False
        self.depth = self.table.shape[2]
        self.partial = partial and self.depth > 1
        self.digest = fingerprint(np.array([*self.table.shape, self.partial]), self.table)
        self._cells: dict[int, list[Cell]] = {}

    @cached_property
    def T(self) -> Owners:
        return Owners(self.table.transpose(1, 0, 2), partial=self.partial)

    @cached_property
    def span(self) -> int:
        """The fewest ranks that a communicator needs to hold this table."""
        return int(self.table.max()) + 1

    @cached_property
    def is_one_each(self) -> bool:
        """Whether no rank holds several cells."""
        return bool(np.bincount(self.table.ravel()).max(initial=0) <= 1)

    def cells(self, rank: int) -> list[Cell]:
        """The cells that a rank holds, in row-major order."""
        if (cells := self._cells.get(rank)) is None:
            rows, cols, _ = (self.table == rank).nonzero() if rank >= 0 else np.empty((3, 0))
            cells = self._cells[rank] = list(zip(rows.tolist(), cols.tolist(), strict=True))
        return cells
