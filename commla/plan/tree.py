"""The tree in which a tournament's winners meet, and TSQR's triangles."""

from commla.layout.layout import Layout, Owners

FAN_IN = 4  # ranks whose rows meet on one of them


def next_level(layout: Layout) -> Layout:
    """For ranks that hold whole rows: the same rows, on one in FAN_IN of the ranks."""
    count = -(-layout.rows.count // FAN_IN)
    return Layout(layout.rows.regrouped(count), layout.cols, Owners(layout.ranks[:count]))
