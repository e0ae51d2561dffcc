"""A cell's share of a lower trapezoid, in any layout, as a few large rectangles.

Compiled, because each step of a Cholesky factorization covers the trailing triangle anew.
"""

from __future__ import annotations

import math

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import cast, cclass, cfunc, p_Py_ssize_t
from cython.cimports import numpy as cnp

from commla.layout.axis import Indices
from commla.layout.layout import Cell, Layout

cnp.import_array()

SIDE = 128  # of a stair; smaller ones waste less above the diagonal, and take more calls

Patches = Indices
"""A row for each rectangle: its top, bottom, left and right, and how many of its first rows the
diagonal crosses."""


def stair_side(n: int, grain: int) -> int:
    """For products into a triangle of order n: 1.5 side / n more flops, against n / side calls."""
    return min(SIDE * grain, 1 << math.isqrt(6 * n * grain + 1).bit_length() >> 1)


def column_tops(layout: Layout, cell: Cell, offset: Index) -> Indices:
    """For each of a cell's columns j, the local place of its first row i with `j <= i + offset`."""
    rows, cols = layout.rows.indices(cell[0]), layout.cols.indices(cell[1])
    return rows.searchsorted(cols - offset).astype(np.int64, copy=False)


@cython.final
@cclass
class Staircase:
    """The entries with `j <= i + offset`, in stairs of at most `side` local rows and columns."""

    height: Index
    side: Index
    tops: cnp.ndarray

    def __init__(self, layout: Layout, cell: Cell, offset: Index, side: Index) -> None:
        self.height, self.side = layout.rows.size(cell[0]), side
        self.tops = column_tops(layout, cell, offset)

    def patches(self, rows: slice, cols: slice) -> tuple[Patches, Indices]:
        """Cover a local window that no column's top is above. Also gives those columns' tops.

        Both count from the window's corner.
        """
        top, bottom, _ = rows.indices(self.height)
        window: cnp.ndarray = self.tops[cols] - top
        tops, width = _words(window), window.shape[0]
        edges, stairs = cast(cnp.ndarray, np.zeros(width + 1, np.int64)), cast(Index, 0)
        for j in range(1, width + 1):
            first = _words(edges)[stairs]
            if j == width or (
                tops[j] > tops[first] and max(tops[j] - tops[first], j - first) >= self.side
            ):
                stairs += 1
                _words(edges)[stairs] = j
        patches: cnp.ndarray = np.empty((2 * stairs, 5), np.int64)
        count = _cover(tops, _words(edges), stairs, bottom - top, _words(patches)) if stairs else 0
        return patches[:count], window


@cfunc
def _cover(
    tops: p_Py_ssize_t, edges: p_Py_ssize_t, stairs: Index, end: Index, patch: p_Py_ssize_t
) -> Index:
    """Some stairs, down to a row. Halving them keeps most patches wide. Returns their number."""
    left, middle, right = edges[0], edges[stairs // 2], edges[stairs]
    if tops[left] >= end:
        return 0
    if stairs == 1:
        patch[0], patch[1], patch[2], patch[3] = tops[left], end, left, right
        patch[4] = min(end, tops[right - 1]) - tops[left]
        return 1
    count = _cover(tops, edges, stairs // 2, min(end, tops[middle]), patch)
    if tops[middle] < end:
        below = patch + 5 * count
        below[0], below[1], below[2], below[3], below[4] = tops[middle], end, left, middle, 0
        count += 1
    return count + _cover(tops, edges + stairs // 2, stairs - stairs // 2, end, patch + 5 * count)


@cfunc
@cython.exceptval(check=False)
def _words(array: cnp.ndarray) -> p_Py_ssize_t:
    return cast(p_Py_ssize_t, array.data)
