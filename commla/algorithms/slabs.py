"""Cutting a matrix into slabs, so that a copy of one at a time fits in the memory limit."""

from collections.abc import Iterator

from commla.algorithms.planning import room
from commla.backend import HOST
from commla.comm.shards import Shards
from commla.plan.flow import held_entries

SLAB_BYTES = 8 << 20  # on one rank; larger slabs gain nothing


def slab_bytes(M: Shards, copies: int = 1) -> int:
    """The size of a slab on one rank, if `copies` of it exist at once."""
    most = SLAB_BYTES * (M.backend.message_bytes // HOST.message_bytes)  # a GPU wants more
    return max(M.dtype.itemsize, min(most, room(M.context) // copies))


def column_slabs(M: Shards, nbytes: int, left: int = 0) -> Iterator[slice]:
    """Runs of columns of which no rank holds more than `nbytes`, or else single columns."""
    n = M.shape[1]
    if n <= 1 or held_entries(M.layout, M.context.size).max() * M.dtype.itemsize <= nbytes:
        yield slice(left, left + n)
    else:
        yield from column_slabs(M[:, : n // 2], nbytes, left)
        yield from column_slabs(M[:, n // 2 :], nbytes, left + n // 2)


def slabs(M: Shards, nbytes: int) -> Iterator[tuple[slice, slice]]:
    """Submatrices of which no rank holds more than `nbytes`, in the order of memory."""
    if M.row_major:
        yield from ((rows, cols) for cols, rows in slabs(M.T, nbytes))
    else:
        for cols in column_slabs(M, nbytes):
            yield from ((rows, cols) for rows in column_slabs(M[:, cols].T, nbytes))
