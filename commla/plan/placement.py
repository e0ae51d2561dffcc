"""Which rank takes which place in a grid."""

from collections.abc import Callable

from commla.layout.grid import Grid, GridShape, numbered
from commla.layout.layout import Layout
from commla.plan.relabel import best_labels, meetings, shared_entries

MAX_MEETINGS = 1 << 19  # where that many cells meet, no rank holds much of any place's data


def place(
    shape: GridShape, transfers: Callable[[Grid], list[tuple[Layout, Layout]]], ranks: int
) -> Grid:
    """The grid that moves the least, given a grid's pairs of a caller's and a working layout."""
    grid = numbered(shape)
    pairs = [pair for pair in transfers(grid) if meetings(*pair) <= MAX_MEETINGS]
    if not pairs:
        return grid
    return Grid(best_labels(shared_entries(pairs, ranks))[grid.ranks])
