"""LU's rows never leave their grid row: a pivot row only moves to the front of its local array.

Compiled, since every rank follows every pivot.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from cython import Py_ssize_t as Index
from cython import cast, cfunc, p_Py_ssize_t
from cython.cimports import numpy as cnp

from commla.backend.swaps import order_after, swaps_to_front
from commla.layout.axis import Axis, Indices
from commla.transfer.view import MatrixView

cnp.import_array()


class RowMask:
    """Which rows have been pivots, and where the others lie. All ranks keep the same record.

    The local arrays of all parts are laid end to end, and a place is an index into them.
    """

    def __init__(self, rows: Axis, pivot_count: int) -> None:
        self._initial = rows
        self._live = rows  # numbers the rows of the trailing matrix
        self._sizes = np.array(rows.sizes, np.int64)
        self._starts = self._sizes.cumsum() - self._sizes
        self._fronts = np.zeros(rows.count, np.int64)  # how many rows of each part have retired
        self._held = np.concatenate([rows.indices(part) for part in range(rows.count)])
        self._places = np.empty_like(self._held)
        self._places[self._held] = np.arange(rows.extent)
        # For each pivot: its row of A, its part, and the local row that it was swapped with.
        self._rows, self._parts, self._swaps = np.empty((3, pivot_count), np.int64)
        self._step = slice(0, 0)

    def retire(self, pivots: Indices) -> Axis:
        """Record a step's pivots, which are different rows of the trailing matrix.

        Returns the trailing rows numbered anew, pivots first.
        """
        step = self._step = slice(self._step.stop, self._step.stop + len(pivots))
        parts, local = self._live.locate(pivots)
        self._parts[step] = parts
        self._rows[step] = self._held[(self._starts + self._fronts)[parts] + local]
        held, places, fronts = _data(self._held), _data(self._places), _data(self._fronts)
        for pivot in range(cast(Index, step.start), cast(Index, step.stop)):
            row, part = _data(self._rows)[pivot], _data(self._parts)[pivot]
            start = _data(self._starts)[part]
            place, front = places[row], start + fronts[part]
            if place < front:
                raise ValueError(f"row {row} cannot be a pivot twice")
            held[place], held[front] = held[front], row
            places[held[place]], places[row] = place, front
            _data(self._swaps)[pivot] = place - start
            fronts[part] += 1
        before, rest = self._live, self._sizes - self._fronts
        self._live = Axis.consecutive(rest.tolist())
        if before.count == 1:
            return before
        lengths = np.concatenate([np.ones_like(parts), rest])
        return Axis(lengths, np.concatenate([parts, np.arange(before.count)]), before.count)

    def swap(self, M: MatrixView) -> None:
        """Bring the last step's pivots to the front of a matrix that has its trailing rows."""
        for (part, _), array in M.cells.items():
            swaps = self._swaps[self._step][self._parts[self._step] == part]
            M.backend.swap_rows(array, swaps - (self._fronts[part] - len(swaps)))

    def assemble(self, factors: MatrixView, panels: list[slice]) -> tuple[MatrixView, Indices]:
        """Bring each panel's rows into their final local order, and number them as in P A.

        Returns the factors and the swaps that LAPACK would report for P.
        """
        swaps = swaps_to_front(self._rows)
        order = order_after(swaps, self._initial.extent)
        parts, _ = self._initial.locate(order)
        backend, cols = factors.backend, factors.layout.cols
        for (part, j), array in factors.cells.items():
            is_mine = self._parts == part
            local_swaps, fronts = self._swaps[is_mine], is_mine.cumsum()
            # Each panel needs the swaps of all later steps. A call takes long columns or rows.
            for k, following in pairwise(panels):
                front, end = fronts[k.stop - 1], fronts[following.stop - 1]
                left = cols.local_slice(j, 0 if factors.row_major else k.start, k.stop)
                later = local_swaps[front:end] if factors.row_major else local_swaps[front:]
                backend.swap_rows(array[front:, left], later - front)
            # The rows of a tall matrix that were never pivots are still out of order.
            front = len(local_swaps)
            wanted = self._places[order[parts == part][front:]] - self._starts[part] - front
            backend.permute_rows(array[front:], wanted)
        if self._initial.count == 1:
            return factors, swaps
        return factors.with_rows(Axis(np.ones_like(parts), parts, self._initial.count)), swaps


@cfunc
def _data(words: cnp.ndarray) -> p_Py_ssize_t:
    return cast(p_Py_ssize_t, words.data)
