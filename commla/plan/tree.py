"""The tree in which a tournament's winners meet, and TSQR's triangles."""

from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.owners import Owners

FAN_IN = 4  # ranks whose rows meet on one of them


@memoized()
def next_level(layout: Layout) -> Layout:
    """For ranks that hold whole rows: the same rows, on one in FAN_IN of the ranks."""
    count = -(-layout.rows.count // FAN_IN)
    return Layout(layout.rows.regrouped(count), layout.cols, Owners(layout.ranks[:count]))
