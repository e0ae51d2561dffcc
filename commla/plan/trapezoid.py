"""A cell's share of a lower trapezoid, in any layout, as a few large and some masked patches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.layout.axis import Indices


class Patch(NamedTuple):
    rows: slice
    cols: slice
    mask: NDArray[np.bool_] | None  # the entries that belong, unless all do


def trapezoid_patches(rows: Indices, cols: Indices, offset: int, leaf: int) -> Iterator[Patch]:
    """Cover the entries with `j <= i + offset`. A masked patch is at most `leaf` on a side."""
    tops = rows.searchsorted(cols - offset).tolist()  # each column's first row that belongs

    def cover(left: int, right: int, bottom: int) -> Iterator[Patch]:
        top, full, span = tops[left], tops[right - 1], slice(left, right)
        if full < bottom:
            yield Patch(slice(full, bottom), span, None)
        if top == full:
            return
        if max(full - top, right - left) <= leaf:
            yield Patch(slice(top, full), span, (cols[span, None] <= rows[top:full] + offset).T)
        else:
            middle = (left + right) // 2
            yield from cover(left, middle, full)
            yield from cover(middle, right, full)

    if len(cols):
        yield from cover(0, len(cols), len(rows))
