"""Masking one triangle of a matrix in any layout. Nothing here communicates."""

from commla.comm.shards import Shards

STRIP_COLUMNS = 64


def zero_above(A: Shards, offset: int = 0) -> None:
    """Clear the entries with `j > i + offset`."""
    for rows, cols, array in A.blocks():
        heights = rows.searchsorted(cols - offset)  # how many to clear at the top of each column
        for left in range(0, len(cols), STRIP_COLUMNS):
            strip = slice(left, left + STRIP_COLUMNS)
            low, high = heights[strip][[0, -1]].tolist()
            array[:low, strip] = 0
            above = rows[low:high, None] + offset < cols[strip]
            array[low:high, strip][A.backend.from_host(above)] = 0


def keep_band(A: Shards, below: int | None, above: int | None) -> None:
    """Clear all but so many diagonals below and above the main one; None keeps that side."""
    for side, diagonals in (A.T, below), (A, above):
        if diagonals is not None:
            zero_above(side, diagonals)
