"""The memory that a call takes besides its results, and how a rank's limit is shared out."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from commla.backend import HOST, Array, Backend

MAX_CHUNK_BYTES = HOST.message_bytes
MIN_CHUNK_BYTES = 4 << 10
MAX_SLOTS = 32
MAX_KEPT_BYTES = 32 << 20  # of working copies, from one call to the next
MAX_GPU_SLOTS = 8
OBJECT_BYTES = 256 << 10  # the Python objects of a call, and its plan
TEMPORARIES = 3  # chunks for the strips that NumPy works on


class Budget(NamedTuple):
    """How a rank's memory limit is shared out."""

    chunk_bytes: int  # the size of a buffer, and so of the largest message
    slots: int  # buffers for each of sending and receiving
    algorithm_bytes: int

    @staticmethod
    @lru_cache(maxsize=16)
    def within(limit: int, backend: Backend = HOST) -> Budget:
        share = limit // 8
        chunk = max(
            MIN_CHUNK_BYTES, min(backend.message_bytes, 1 << (share // 16).bit_length() >> 1)
        )
        most = MAX_SLOTS if backend is HOST else MAX_GPU_SLOTS
        slots = max(1, min(most, (share // chunk - TEMPORARIES) // 2))
        buffers = (2 * slots + TEMPORARIES) * chunk
        rest = limit - share - buffers - min(share, OBJECT_BYTES)  # a share is for index runs
        return Budget(chunk, slots, rest)


class Workspace:
    """What the present call has taken of its limit. Each planner gets the rest."""

    def __init__(self) -> None:
        self.copies = 0  # of arguments; once the ranks have agreed, the most on any of them
        self._reserved = 0
        self._kept: list[Array] = []

    def recycled(self, nbytes: int) -> Array | None:
        """Host memory that an earlier call has used, if it can be kept: new pages are slow.

        It is free again when no array lies in it. Some slack lets it serve similar sizes too.
        """
        free = [i for i in range(len(self._kept)) if sys.getrefcount(self._kept[i]) == 2]
        for i in free:
            if nbytes <= len(self._kept[i]) <= 2 * nbytes:
                return self._kept[i]
        self._kept = [memory for i, memory in enumerate(self._kept) if i not in free]
        nbytes += nbytes // 8
        if nbytes + sum(map(len, self._kept)) > MAX_KEPT_BYTES:
            return None
        self._kept.append(HOST.buffer(nbytes))
        self._kept[-1].fill(0)  # the slack too, so that a later call finds its pages
        return self._kept[-1]

    def clear(self) -> None:
        self._kept.clear()

    @property
    def taken(self) -> int:
        return self.copies + self._reserved

    @contextmanager
    def reserve(self, nbytes: int) -> Iterator[None]:
        """A block in which an algorithm holds so much itself, while it calls others."""
        self._reserved += nbytes
        try:
            yield
        finally:
            self._reserved -= nbytes


class BufferPool:
    """Buffers are kept from call to call; the last one returned, still in cache, goes out first."""

    def __init__(self) -> None:
        self._free: list[Array] = []
        self._kind: tuple[Backend, int] | None = None

    def take(self, backend: Backend, nbytes: int) -> Array:
        if self._kind != (backend, nbytes):
            self._kind = backend, nbytes
            self.clear()
        return self._free.pop() if self._free else backend.buffer(nbytes)

    def give_back(self, buffer: Array) -> None:
        self._free.append(buffer)

    def clear(self) -> None:
        self._free.clear()
