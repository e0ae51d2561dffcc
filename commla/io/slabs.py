"""A column-major file, as a series of slabs that follow each other in it."""

from collections.abc import Iterator


def file_slabs(shape: tuple[int, int], entries: int) -> Iterator[tuple[slice, slice]]:
    """Runs of whole columns, or parts of one column, of at most `entries` entries."""
    m, n = shape
    height = max(1, min(m, entries))
    width = max(1, entries // height)
    for left in range(0, n if m else 0, width):
        for top in range(0, m, height):
            yield slice(top, min(top + height, m)), slice(left, min(left + width, n))
