"""Between a choice of rows and LAPACK's swaps, where step `i` swaps row `i` with `swaps[i]`."""

from collections.abc import Sequence

import numpy as np

from commla.backend import HOST
from commla.layout.axis import Indices


def swaps_to_front(rows: Indices) -> list[int]:
    """The swaps that bring these rows to the front, in this order."""
    place_of: dict[int, int] = {}
    row_at: dict[int, int] = {}
    swaps = []
    for front, row in enumerate(rows.tolist()):
        place, displaced = place_of.get(row, row), row_at.get(front, front)
        place_of[displaced], row_at[place] = place, displaced
        swaps.append(place)
    return swaps


def swap(rows: Indices, swaps: Sequence[int] | Indices) -> Indices:
    """Apply swaps to a vector of indices, in place."""
    HOST.swap_rows(rows.view(np.float64)[:, None], swaps)  # LAPACK only moves the bits
    return rows


def order_after(swaps: Sequence[int] | Indices, count: int) -> Indices:
    """Which of `count` rows ends up in each place."""
    return swap(np.arange(count), swaps)
