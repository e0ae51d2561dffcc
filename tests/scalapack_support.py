"""Matrices stored as a ScaLAPACK caller stores them, dealt out without commla's help."""

import numpy as np

from commla.scalapack import blacs_gridinfo

from . import device
from .support import WORLD

GUARD = -77


class Stored:
    """`a` inside a larger, padded matrix of guards. It unpacks as `array, ia, ja, desc`."""

    def __init__(self, a, ictxt, block, source, offset, first=None, flat=False):
        self.shape = tuple(np.add(a.shape, offset) + 2)
        self.inside = tuple(slice(at, at + size) for at, size in zip(offset, a.shape, strict=True))
        self.offset, self.flat = offset, flat
        whole = np.full(self.shape, GUARD, a.dtype)
        whole[self.inside] = a
        nprow, npcol, *place = blacs_gridinfo(ictxt)
        sides = self.shape, first or block, block, source, (nprow, npcol), place
        self.rows, self.cols = map(_held, *sides)
        self.array = np.full((len(self.rows) + 3, len(self.cols)), GUARD, a.dtype, order="F")
        self.array[: len(self.rows)] = whole[np.ix_(self.rows, self.cols)]
        self.array = device.put(self.array)
        blocks = (*first, *block) if first else block
        self.desc = [2 if first else 1, ictxt, *self.shape, *blocks, *source, len(self.array)]

    def __iter__(self):
        array = self.array.T.reshape(-1) if self.flat else self.array
        return iter((array, self.offset[0] + 1, self.offset[1] + 1, self.desc))

    def gather(self):
        """The submatrix, once it is clear that nothing around it has changed."""
        whole = np.zeros(self.shape, self.array.dtype)
        for rows, cols, array in WORLD.allgather((self.rows, self.cols, device.get(self.array))):
            assert (array[len(rows) :] == GUARD).all()
            whole[np.ix_(rows, cols)] = array[: len(rows)]
        inside = whole[self.inside].copy()
        whole[self.inside] = GUARD
        assert (whole == GUARD).all()
        return inside


def _held(extent, first, block, source, processes, process):
    indices = np.arange(extent)
    blocks = np.where(indices < first, 0, 1 + (indices - first) // block)
    return indices[((source + blocks) % processes == process) & (process >= 0)]
