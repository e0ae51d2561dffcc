"""Moving a lower triangle, and hardly anything above it."""

from collections.abc import Iterator

from commla.algorithms.trapezoid import halves
from commla.comm.shards import Shards
from commla.comm.transfer import Move


def lower_moves(source: Shards, target: Shards, width: int) -> Iterator[Move]:
    """The whole diagonal blocks of this width and all below them, in a few large rectangles."""
    n = min(source.shape)
    if n <= width:
        yield Move(source[:, :n], target[:, :n])
        return
    first = halves(n, width)[0]
    second = slice(first.stop, None)  # to the last row, which in a tall matrix is beyond n
    yield Move(source[second, first], target[second, first])
    for corner in first, second:
        yield from lower_moves(source[corner, corner], target[corner, corner], width)
