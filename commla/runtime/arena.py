"""A bounded piece of memory that the ranks of a node share.

It is a mapped file that never has a name, so a job that is killed cannot leave it behind. An MPI
window would need a collective call to free it, which a dying rank cannot make, and would give a
SIGBUS where this gives an error when the space runs out.
"""

from __future__ import annotations

import mmap
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.runtime.mpi import MPI, Comm
from commla.runtime.workspace import MAX_CHUNK_BYTES

BACKING = Path("/dev/shm")
SHARE_OF_FREE = 0.25  # MPI and other communicators need room there too
MAX_SLOTS = 32
MIN_SLOTS = 4


class Arena:
    """Each rank has `slots` buffers, which it alone writes and its neighbours read."""

    def __init__(self, memory: mmap.mmap, ranks: tuple[int, ...], rank: int) -> None:
        parts = np.frombuffer(memory, np.uint8).reshape(len(ranks), -1, MAX_CHUNK_BYTES)
        self.slots_of: dict[int, NDArray[Any]] = dict(zip(ranks, parts, strict=True))
        self.mine = self.slots_of[rank]
        self.slots = len(self.mine)
        self.free = list(reversed(range(self.slots)))

    @staticmethod
    def create(comm: Comm, most_bytes: int) -> Arena | None:
        """Collective. None on a node with one rank, or too little room: messages serve there."""
        on_node = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED))
        room = min(most_bytes, int(SHARE_OF_FREE * _free_bytes() / on_node.size))
        ranks, rooms = zip(*on_node.allgather((comm.rank, room)), strict=True)
        slots = min(MAX_SLOTS, min(rooms) // MAX_CHUNK_BYTES)
        memory = None
        if len(ranks) > 1 and slots >= MIN_SLOTS:
            memory = _mapped(on_node, slots * MAX_CHUNK_BYTES)
        on_node.Free()
        return None if memory is None else Arena(memory, ranks, comm.rank)


def _mapped(on_node: Comm, nbytes: int) -> mmap.mmap | None:
    """One file with `nbytes` for each rank, if all of them can have it."""
    offer = memory = None
    with ExitStack() as files:
        if on_node.rank == 0:
            with suppress(OSError):
                original = os.open(BACKING, os.O_RDWR | os.O_TMPFILE, 0o600)
                files.callback(os.close, original)
                os.ftruncate(original, nbytes * on_node.size)
                offer = f"/proc/{os.getpid()}/fd/{original}", os.fstat(original)
        if offer := on_node.bcast(offer):
            link, identity = offer
            with suppress(OSError):
                # In a container of its own, a rank may find another process under that number.
                if os.path.samestat(os.stat(link), identity):
                    descriptor = files.enter_context(open(link, "r+b", buffering=0)).fileno()
                    os.posix_fallocate(descriptor, nbytes * on_node.rank, nbytes)
                    memory = mmap.mmap(descriptor, nbytes * on_node.size)
        return memory if all(on_node.allgather(memory is not None)) else None


def _free_bytes() -> int:
    if not (BACKING.is_dir() and hasattr(os, "O_TMPFILE")):
        return 0
    space = os.statvfs(BACKING)
    return space.f_bavail * space.f_frsize
