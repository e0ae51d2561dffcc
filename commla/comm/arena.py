"""A bounded piece of memory that the ranks of a node share."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.comm.buffers import MAX_CHUNK_BYTES
from commla.comm.mpi import MPI, Comm

BACKING = Path("/dev/shm")
SHARE_OF_FREE = 0.25  # MPI and other communicators need room there too
MAX_SLOTS = 32
MIN_SLOTS = 4


class Arena:
    """Each rank has `slots` buffers, which it alone writes and its neighbours read."""

    def __init__(self, on_node: Comm, ranks: list[int], slots: int) -> None:
        self.slots = slots
        self._window = MPI.Win.Allocate_shared(slots * MAX_CHUNK_BYTES, comm=on_node)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        self.synchronize = self._window.Sync  # a memory barrier
        self.slots_of: dict[int, NDArray[Any]] = {
            rank: np.asarray(self._window.Shared_query(i)[0], np.uint8).reshape(slots, -1)
            for i, rank in enumerate(ranks)
        }
        self.mine = self.slots_of[ranks[on_node.rank]]
        # The file behind it is sparse. Claim its pages now, so the next arena sees what is left.
        self.mine[:, :: os.sysconf("SC_PAGE_SIZE")] = 0
        self.free = list(reversed(range(slots)))

    @staticmethod
    def create(comm: Comm, most_bytes: int) -> Arena | None:
        """Collective. None on a node with one rank, or too little room: messages serve there."""
        on_node = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED))
        room = min(most_bytes, int(SHARE_OF_FREE * _free_bytes() / on_node.size))
        ranks, rooms = zip(*on_node.allgather((comm.rank, room)), strict=True)
        slots = min(MAX_SLOTS, min(rooms) // MAX_CHUNK_BYTES)
        arena = (
            Arena(on_node, list(ranks), slots) if len(ranks) > 1 and slots >= MIN_SLOTS else None
        )
        on_node.Free()
        return arena

    def close(self) -> None:
        self.slots_of.clear()
        del self.mine
        self._window.Unlock_all()
        self._window.Free()


def _free_bytes() -> int:
    """Writing past the end of the backing file system would be a SIGBUS, not an error."""
    if not BACKING.is_dir():
        return 0
    space = os.statvfs(BACKING)
    return space.f_bavail * space.f_frsize
