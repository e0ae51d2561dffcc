"""LU's rows never leave their grid row: a pivot row only moves to the front of its local array.

Compiled, since every rank follows every pivot.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import cast, cclass, cfunc, declare, p_char, p_double, p_Py_ssize_t
from cython.cimports import numpy as cnp
from numpy.typing import NDArray

from commla.backend import Array, Backend
from commla.backend.swaps import order_after, swaps_to_front
from commla.layout.axis import Axis, Indices, Runs
from commla.transfer.view import MatrixView

cnp.import_array()


@cython.final
@cython.no_gc
@cclass
class PivotRows:
    """Where a step's pivot rows lie. This rank has some as its local rows `first:last`."""

    first: int = declare(Index, visibility="readonly")
    last: int = declare(Index, visibility="readonly")
    edges: list[int] = declare(
        list, visibility="readonly"
    )  # of each grid row's, if all are stacked
    parts: Indices = declare(object, visibility="readonly")  # each pivot's grid row
    order: Indices = declare(object, visibility="readonly")  # each pivot's place in that stack
    mine: Runs = declare(bytes, visibility="readonly")  # from the pivots to this rank's


@cclass
class RowMask:
    """Which rows have been pivots, and where the others of one grid row lie."""

    outcome: Indices = declare(cnp.ndarray, visibility="readonly")  # the pivots' rows, and `info`
    counts: list[int] = declare(list, visibility="readonly")  # of the live rows in each grid row
    front: int = declare(Index, visibility="readonly")  # how many local rows have been pivots
    rows: Any
    part: Index
    steps: Index
    held: cnp.ndarray  # the row of A in each local place
    origins: cnp.ndarray  # the local place in which that row began
    places: cnp.ndarray  # the inverse of that
    swaps: cnp.ndarray  # the local place that each local pivot came from

    def __init__(self, rows: Axis, part: Index, pivot_count: Index) -> None:
        self.rows, self.part, self.counts = rows, part, list(rows.sizes)
        self.outcome, self.held = np.zeros(pivot_count + 1, np.int64), rows.indices(part)
        self.origins, self.swaps = np.arange(len(self.held)), np.empty_like(self.held)
        self.places = self.origins.copy()

    @property
    def live(self) -> Indices:
        """The rows of A that this rank has from its `front` on."""
        return self.held[self.front :]

    @property
    def info(self) -> int:
        return int(self.outcome[-1])

    def retire(self, numbers: cnp.ndarray) -> PivotRows:
        """Record a step's pivots, from a column of their rows in A and the panel's `info`."""
        width, start = numbers.shape[0] - 1, self.steps
        if cnp.PyArray_TYPE(numbers) != cnp.NPY_DOUBLE or start + width >= self.outcome.shape[0]:
            raise ValueError("expected a column of no more pivots than are left")
        outcome, info = _data(self.outcome), _number(numbers, width)
        for x in range(width):
            outcome[start + x] = _number(numbers, x)
        if info and not outcome[self.outcome.shape[0] - 1]:
            outcome[self.outcome.shape[0] - 1] = start + info
        self.steps += width
        parts, origins = self.rows.locate(self.outcome[start : self.steps])
        pivots: PivotRows = PivotRows.__new__(PivotRows)
        pivots.first, pivots.parts = self.front, parts
        runs = bytearray(24 * (width + 1))
        run = cast(p_Py_ssize_t, cast(p_char, runs))
        for x in range(width):
            if _data(parts)[x] == self.part:
                run[0], run[1], run[2] = x, self.front - pivots.first, self.front - pivots.first
                run += 3
                self.bring_forward(_data(origins)[x])
        pivots.last, run[2] = self.front, self.front - pivots.first
        pivots.mine = bytes(runs[: 24 * (run[2] + 1)])
        self.stack(parts, pivots)
        return pivots

    @cfunc
    def bring_forward(self, origin: Index) -> cython.void:
        held, places, front = _data(self.held), _data(self.places), self.front
        place = places[origin]
        if place < front:
            raise ValueError(f"row {held[place]} cannot be a pivot twice")
        origins = _data(self.origins)
        held[place], held[front] = held[front], held[place]
        origins[place], origins[front] = origins[front], origin
        places[origins[place]], places[origin] = place, front
        _data(self.swaps)[front] = place
        self.front += 1

    @cfunc
    def stack(self, parts: cnp.ndarray, pivots: PivotRows) -> cython.void:
        """A counting sort of the pivots by their grid rows."""
        tally: cnp.ndarray = np.zeros(len(self.counts) + 1, np.int64)
        pivots.order = np.empty(parts.shape[0], np.int64)
        edges = _data(tally)
        for x in range(parts.shape[0]):
            edges[_data(parts)[x] + 1] += 1
        for part in range(len(self.counts)):
            self.counts[part] -= edges[part + 1]
            edges[part + 1] += edges[part]
        pivots.edges = tally.tolist()
        for x in range(parts.shape[0]):
            _data(pivots.order)[x] = edges[_data(parts)[x]]
            edges[_data(parts)[x]] += 1

    def swap(self, backend: Backend, array: Array, first: Index) -> None:
        """Make the swaps from the local row `first` on, in an array that starts with that row."""
        if first < self.front:
            swaps: cnp.ndarray = np.empty(self.front - first, np.int64)
            for x in range(first, self.front):
                _data(swaps)[x - first] = _data(self.swaps)[x] - first
            backend.swap_rows(array, swaps)

    def assemble(self, factors: MatrixView, batches: list[slice]) -> tuple[MatrixView, Indices]:
        """Bring each batch's rows into their final local order, and number them as in P A.

        Returns the factors and the swaps that LAPACK would report for P.
        """
        swaps = swaps_to_front(self.outcome[:-1])
        order = order_after(swaps, self.rows.extent)
        parts, origins = self.rows.locate(order)
        backend, cols, is_mine = factors.backend, factors.layout.cols, parts == self.part
        for (_, j), array in factors.cells.items():
            # Each batch needs the swaps of all later steps. A call takes long columns or rows.
            fronts = is_mine.cumsum()
            for K, following in pairwise(batches):
                front, end = fronts[K.stop - 1], fronts[following.stop - 1]
                if factors.row_major:
                    left = array[front:, : cols.below(j, K.stop)]
                    backend.swap_rows(left, self.swaps[front:end] - front)
                elif (own := cols.local_slice(j, K.start, K.stop)).start < own.stop:
                    self.swap(backend, array[front:, own], front)
            # The rows of a tall matrix that were never pivots are still out of order.
            if self.front < len(array):
                wanted = self.places[origins[is_mine][self.front :]] - self.front
                backend.permute_rows(array[self.front :], wanted)
        if self.rows.count == 1:
            return factors, swaps
        return factors.with_rows(Axis(np.ones_like(parts), parts, self.rows.count)), swaps


def pivot_numbers(rows: cnp.ndarray, places: cnp.ndarray, info: Index) -> NDArray[np.float64]:
    """What `retire` takes, for the rows at some places."""
    column: cnp.ndarray = np.empty((places.shape[0] + 1, 1))
    for x in range(places.shape[0]):
        cast(p_double, column.data)[x] = _data(rows)[_data(places)[x]]
    cast(p_double, column.data)[places.shape[0]] = info
    return column


@cfunc
def _number(column: cnp.ndarray, x: Index) -> Index:
    return cast(Index, cast(p_double, column.data + x * column.strides[0])[0])


@cfunc
def _data(words: cnp.ndarray) -> p_Py_ssize_t:
    return cast(p_Py_ssize_t, words.data)
