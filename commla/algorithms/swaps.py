"""Between a choice of rows and LAPACK's swaps, where step `i` swaps row `i` with `swaps[i]`."""

import numpy as np

from commla.backend import HOST
from commla.layout.axis import Indices


def swaps_to_front(rows: Indices) -> list[int]:
    """The swaps that bring these rows to the front, in this order."""
    swaps: list[int] = rows.tolist()
    # A row has left its place only if it was at the front before its turn.
    for front in np.flatnonzero(rows < np.arange(len(rows))).tolist():
        place = swaps[front]
        while place < front:
            place = swaps[place]
        swaps[front] = place
    return swaps


order_after = HOST.order_after
