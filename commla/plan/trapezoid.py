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
    uncovered = [(0, len(cols), len(rows))] if len(cols) else []  # columns, down to a local row
    while uncovered:
        left, right, bottom = uncovered.pop()
        top, full, span = tops[left], tops[right - 1], slice(left, right)
        if full < bottom:
            yield Patch(slice(full, bottom), span, None)
        if top == full:
            continue
        if max(full - top, right - left) <= leaf:
            yield Patch(slice(top, full), span, (cols[span, None] <= rows[top:full] + offset).T)
        else:
            middle = (left + right) // 2
            uncovered += [(middle, right, full), (left, middle, full)]
