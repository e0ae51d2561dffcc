"""The caller's memory: operands inside larger matrices, and a watch on all that must not change."""

from typing import NamedTuple

import numpy as np

from .. import device
from ..scalapack_support import Stored
from ..support import OPS


class Window(NamedTuple):
    """A view of a frame: a slice of it, transposed and conjugated as `op` says."""

    op: str
    top: int
    left: int
    shape: tuple[int, int]

    @property
    def slices(self):
        m, n = self.shape[::-1] if self.op in "TH" else self.shape
        return slice(self.top, self.top + m), slice(self.left, self.left + n)

    def of(self, frame):
        return OPS[self.op](frame[self.slices])

    def fill(self, frame, values):
        frame[self.slices] = OPS[self.op](values)


class Watch:
    """This rank's buffers of a frame, as `(rows, cols, buffer)`; padding follows the entries."""

    def __init__(self, shape, pieces):
        self.pieces = pieces
        self.writable = {refused: np.zeros(shape, bool) for refused in (False, True)}
        self.before = [device.get(buffer).copy() for *_, buffer in pieces]

    def allow_writes(self, window, where, refused):
        """By a call that succeeds, or by one that is `refused`."""
        where = np.broadcast_to(where, window.shape)
        self.writable[refused][window.slices] |= where.T if window.op in "TH" else where

    def count_changes(self, *, refused):
        count = 0
        for (rows, cols, buffer), before in zip(self.pieces, self.before, strict=True):
            now = device.get(buffer)
            changed = (now != before) & ~(np.isnan(now) & np.isnan(before))
            changed[: len(rows), : len(cols)] &= ~self.writable[refused][np.ix_(rows, cols)]
            count += int(changed.sum())
        return count


def dealt_out(frame, layout, rank, order, padding):
    """A rank's pieces of `frame`, as `Watch` takes them."""
    pieces = []
    for rows, cols in layout.pieces(rank):
        buffer = np.full(np.add((len(rows), len(cols)), padding), np.nan, frame.dtype, order)
        buffer[: len(rows), : len(cols)] = frame[np.ix_(rows, cols)]
        pieces.append((rows, cols, device.put(buffer)))
    return pieces


class ScalapackMatrix:
    """A submatrix that unpacks as `array, ia, ja, desc`, and otherwise looks like a DistMatrix."""

    def __init__(self, a, ictxt, **style):
        self.stored = stored = Stored(a, ictxt, **style)
        self.shape, self.dtype = a.shape, a.dtype
        self.window = Window("N", *stored.offset, a.shape)
        self.watch = Watch(stored.shape, [(stored.rows, stored.cols, stored.array)])
        self.rows, self.cols = stored.rows - self.window.top, stored.cols - self.window.left

    def __iter__(self):
        return iter(self.stored)

    def blocks(self):
        i, j = map(_within, (self.rows, self.cols), self.shape)
        return [(self.rows[i], self.cols[j], self.stored.array[i, j])]

    def ipiv(self, swaps):
        """ScaLAPACK's form of SciPy's `piv`; zero beside the rows that it does not cover."""
        ipiv, mine = np.zeros(len(self.stored.array), np.intc), _within(self.rows, len(swaps))
        ipiv[mine] = swaps[self.rows[mine]] + self.window.top + 1
        return ipiv

    def swaps(self, ipiv, comm):
        """Collective. SciPy's form of `ipiv`."""
        swaps = np.full(min(self.shape), -1)
        mine = _within(self.rows, len(swaps))
        for rows, theirs in comm.allgather((self.rows[mine], ipiv[mine])):
            swaps[rows] = theirs - self.window.top - 1
        assert np.array_equal(self.ipiv(swaps), ipiv)
        return swaps


def _within(indices, extent):
    return slice(*np.searchsorted(indices, [0, extent]))


class LocalPart(NamedTuple):
    shape: tuple[int, int]
    dtype: np.dtype
    blocks: list


def assembled(parts):
    ((shape, dtype),) = {(part.shape, part.dtype) for part in parts}
    whole, held = np.full(shape, np.nan, dtype), 0
    for rows, cols, array in (block for part in parts for block in part.blocks):
        whole[np.ix_(rows, cols)] = array
        held += array.size
    assert held == whole.size, "each entry must have one owner"
    return whole
