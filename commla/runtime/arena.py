"""A bounded piece of memory that the ranks of a node share.

It is a mapped file that never has a name, so a job that is killed cannot leave it behind. An MPI
window would need a collective call to free it, which a dying rank cannot make, and would give a
SIGBUS where this gives an error when the space runs out.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.runtime.workspace import MAX_CHUNK_BYTES

BACKING = Path("/dev/shm")
SHARE_OF_FREE = 0.25  # MPI and other communicators need room there too
MAX_SLOTS = 32
MIN_SLOTS = 4

FromAll = Callable[[Any], list[Any]]  # every rank's object


class Arena:
    """Each rank has `slots` buffers, which it fills and its neighbours read."""

    def __init__(self, memory: mmap.mmap, ranks: tuple[int, ...], rank: int) -> None:
        parts = np.frombuffer(memory, np.uint8).reshape(len(ranks), -1, MAX_CHUNK_BYTES)
        self.slots_of: dict[int, NDArray[Any]] = dict(zip(ranks, parts, strict=True))
        self.mine = self.slots_of[rank]
        self.slots = len(self.mine)
        self.free = list(reversed(range(self.slots)))

    @staticmethod
    def create(rank: int, node_leader: int, most_bytes: int, from_all: FromAll) -> Arena | None:
        """Collective. None on a node with one rank, or too little room: messages serve there.

        All ranks talk, since splitting off a node's would block, and so miss a partner's end.
        """
        reports = from_all((node_leader, most_bytes, _free_bytes()))
        ranks = tuple(r for r, report in enumerate(reports) if report[0] == node_leader)
        room = min(min(reports[r][1], SHARE_OF_FREE * reports[r][2] / len(ranks)) for r in ranks)
        slots = min(MAX_SLOTS, int(room) // MAX_CHUNK_BYTES)
        is_useful = len(ranks) > 1 and slots >= MIN_SLOTS
        memory = _mapped(ranks, rank, slots * MAX_CHUNK_BYTES if is_useful else 0, from_all)
        return None if memory is None else Arena(memory, ranks, rank)


def _mapped(ranks: tuple[int, ...], rank: int, nbytes: int, from_all: FromAll) -> mmap.mmap | None:
    """One file with `nbytes` for each of a node's ranks, if that is any and all can have it."""
    offer = memory = None
    with ExitStack() as files:
        if nbytes and rank == ranks[0]:
            with suppress(OSError):
                original = os.open(BACKING, os.O_RDWR | os.O_TMPFILE, 0o600)
                files.callback(os.close, original)
                os.ftruncate(original, nbytes * len(ranks))
                offer = f"/proc/{os.getpid()}/fd/{original}", os.fstat(original)
        if offer := from_all(offer)[ranks[0]]:
            link, identity = offer
            with suppress(OSError):
                # In a container of its own, a rank may find another process under that number.
                if os.path.samestat(os.stat(link), identity):
                    descriptor = files.enter_context(open(link, "r+b", buffering=0)).fileno()
                    os.posix_fallocate(descriptor, nbytes * ranks.index(rank), nbytes)
                    memory = mmap.mmap(descriptor, nbytes * len(ranks))
        have_it = from_all(memory is not None)
        return memory if all(have_it[r] for r in ranks) else None


def _free_bytes() -> int:
    if not (BACKING.is_dir() and hasattr(os, "O_TMPFILE")):
        return 0
    space = os.statvfs(BACKING)
    return space.f_bavail * space.f_frsize
