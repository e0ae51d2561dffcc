"""A cell's share of a lower trapezoid, in any layout, as a few large rectangles."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.owners import Cell

SIDE = 128  # of a stair; smaller ones waste less above the diagonal, and take more calls


def stair_side(n: int, grain: int) -> int:
    """For products into a triangle of order n: 1.5 side / n more flops, against n / side calls."""
    return min(SIDE * grain, 1 << math.isqrt(6 * n * grain + 1).bit_length() >> 1)


class Patch(NamedTuple):
    rows: slice
    cols: slice
    crossed: int  # how many of its first rows reach over the diagonal


class Staircase:
    """The entries with `j <= i + offset`, in stairs of at most `side` local rows and columns."""

    def __init__(self, layout: Layout, cell: Cell, offset: int, side: int) -> None:
        rows, cols = layout.rows.indices(cell[0]), layout.cols.indices(cell[1])
        self.height, self.width = len(rows), len(cols)
        self._tops = rows.searchsorted(cols - offset)  # each column's first row that belongs
        self._edges = [0]
        while (left := self._edges[-1]) < self.width:
            top = self._tops[left]
            level, near = self._tops.searchsorted([top + 1, top + side]).tolist()
            self._edges.append(max(level, min(near, left + side)))

    def patches(self, cols: slice = slice(None), bottom: int | None = None) -> Iterator[Patch]:
        """Cover some local columns down to a local row. Halving them keeps most patches wide."""
        left, right, _ = cols.indices(self.width)
        if left >= right:
            return
        inner = self._edges[bisect_right(self._edges, left) : bisect_left(self._edges, right)]
        edges = [left, *inner, right]
        tops = self._tops[edges[:-1]].tolist()
        uncovered = [(0, len(tops), self.height if bottom is None else bottom)]
        while uncovered:
            first, last, end = uncovered.pop()
            if tops[first] >= end:
                continue
            if last - first == 1:
                crossed = min(end, int(self._tops[edges[last] - 1])) - tops[first]
                yield Patch(slice(tops[first], end), slice(edges[first], edges[last]), crossed)
                continue
            middle = (first + last) // 2
            if tops[middle] < end:
                yield Patch(slice(tops[middle], end), slice(edges[first], edges[middle]), 0)
            uncovered += (middle, last, end), (first, middle, min(end, tops[middle]))

    def exact_patches(self) -> Iterator[tuple[slice, slice, NDArray[np.bool_] | None]]:
        """Rows and columns, and the mask of the entries that belong, unless all do."""
        for rows, cols, crossed in self.patches():
            full = rows.start + crossed
            if crossed:
                yield slice(rows.start, full), cols, self.mask(slice(rows.start, full), cols)
            if full < rows.stop:
                yield slice(full, rows.stop), cols, None

    def mask(self, rows: slice, cols: slice) -> NDArray[np.bool_]:
        """Which entries of a stair belong to the trapezoid."""
        return _mask((self._tops[cols] - rows.start).tobytes(), rows.stop - rows.start)


@memoized(lambda mask: mask.nbytes + 8 * mask.shape[1])
def _mask(tops: bytes, height: int) -> NDArray[np.bool_]:
    """Most stairs of a layout are alike."""
    return (np.arange(height) >= np.frombuffer(tops, np.int64)[:, None]).T


@memoized(lambda stairs: 10 * stairs.width)
def staircase(layout: Layout, cell: Cell, offset: int, side: int) -> Staircase:
    return Staircase(layout, cell, offset, side)
