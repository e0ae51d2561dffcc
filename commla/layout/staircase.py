"""A cell's share of a lower trapezoid, in any layout, as a few large rectangles.

Compiled, because each step of a Cholesky factorization covers the trailing triangle anew.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import cast, cclass, cfunc, p_Py_ssize_t
from cython.cimports import numpy as cnp
from numpy.typing import NDArray

from commla.layout.axis import Indices
from commla.layout.layout import Cell, Layout

cnp.import_array()

SIDE = 128  # of a stair; smaller ones waste less above the diagonal, and take more calls

Patch = tuple[slice, slice, Indices | None]
"""Rows and columns. If the diagonal crosses them, also each column's first row that belongs."""


def stair_side(n: int, grain: int) -> int:
    """For products into a triangle of order n: 1.5 side / n more flops, against n / side calls."""
    return min(SIDE * grain, 1 << math.isqrt(6 * n * grain + 1).bit_length() >> 1)


@cython.final
@cclass
class Staircase:
    """The entries with `j <= i + offset`, in stairs of at most `side` local rows and columns."""

    height: Index
    side: Index
    tops: cnp.ndarray  # each column's first row that belongs

    def __init__(self, layout: Layout, cell: Cell, offset: Index, side: Index) -> None:
        rows, cols = layout.rows.indices(cell[0]), layout.cols.indices(cell[1])
        self.height, self.side = len(rows), side
        self.tops = rows.searchsorted(cols - offset).astype(np.int64, copy=False)

    def patches(self, rows: slice = slice(None), cols: slice = slice(None)) -> list[Patch]:
        """Cover a local window that no column's top is above. Patches count from its corner."""
        top, bottom, _ = rows.indices(self.height)
        left, right, _ = cols.indices(self.tops.shape[0])
        tops, edges = cast(p_Py_ssize_t, self.tops.data), [left]
        patches: list[Patch] = []
        first: Index = left
        for j in range(first + 1, cast(Index, right)):
            is_far = tops[j] >= tops[first] + self.side or j >= first + self.side
            if is_far and tops[j] > tops[first]:
                edges.append(first := j)
        if left < right:
            self.cover([*edges, right], bottom, top, left, patches)
        return patches

    @cfunc
    def cover(self, edges: list, end: Index, top: Index, left: Index, patches: list) -> cython.void:
        """The stairs between these edges, down to a row. Halving them keeps most patches wide."""
        tops = cast(p_Py_ssize_t, self.tops.data)
        first, last, half = cast(Index, edges[0]), cast(Index, edges[-1]), (len(edges) - 1) // 2
        if tops[first] >= end:
            return
        middle = cast(Index, edges[half]) if half else last
        full = min(end, tops[middle] if half else tops[last - 1])
        across = slice(first - left, middle - left)
        if full < end:
            patches.append((slice(full - top, end - top), across, None))
        if half:
            self.cover(edges[: half + 1], full, top, left, patches)
            self.cover(edges[half:], end, top, left, patches)
        elif full > tops[first]:
            crossing = self.tops[first:last] - tops[first]
            patches.append((slice(tops[first] - top, full - top), across, crossing))

    def masked_patches(self) -> Iterator[tuple[slice, slice, NDArray[np.bool_] | None]]:
        """Rows and columns, and the mask of the entries that belong, unless all do."""
        for rows, cols, tops in self.patches():
            if tops is None:
                yield rows, cols, None
            else:
                yield rows, cols, (np.arange(rows.stop - rows.start) >= tops[:, None]).T
