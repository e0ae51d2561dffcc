"""A rank's share of a lower triangle, as a few large rectangles and the diagonal blocks."""

from collections.abc import Iterator
from typing import NamedTuple

from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.owners import Cell


class Patch(NamedTuple):
    rows: slice
    cols: slice
    diagonal: bool


@memoized(lambda patches: 250 * len(patches))
def lower_patches(layout: Layout, cell: Cell, block: int) -> list[Patch]:
    """Cover a cell's entries on and below the diagonal, in a layout of square blocks."""
    rows, cols = layout.rows.indices(cell[0]), layout.cols.indices(cell[1])
    firsts = cols[::block]
    tops = rows.searchsorted(firsts).tolist()
    below = rows.searchsorted(firsts + block).tolist()

    def cover(start: int, stop: int, bottom: int) -> Iterator[Patch]:
        """Block columns `start:stop`, down to the local row `bottom`."""
        middle = start + max(1, (stop - start) // 2)
        left = slice(start * block, min(middle * block, len(cols)))
        if middle == start + 1:
            yield Patch(slice(tops[start], below[start]), left, diagonal=True)
            yield Patch(slice(below[start], bottom), left, diagonal=False)
        else:
            yield Patch(slice(tops[middle], bottom), left, diagonal=False)
            yield from cover(start, middle, tops[middle])
        if middle < stop:
            yield from cover(middle, stop, bottom)

    patches = cover(0, len(firsts), len(rows)) if len(firsts) else ()
    return [patch for patch in patches if patch.rows.start < patch.rows.stop]
