"""The small buffers that messages pass through, and their share of the memory limit."""

from functools import lru_cache
from typing import NamedTuple

from commla.backend import HOST, Array, Backend

MAX_CHUNK_BYTES = HOST.message_bytes
MIN_CHUNK_BYTES = 4 << 10
MAX_SLOTS = 32
MAX_GPU_SLOTS = 8
OBJECT_BYTES = 256 << 10  # the Python objects of a call, and the plans that it is using
TEMPORARIES = 3  # chunks that scaling, conjugating and indexing a box may take


class Budget(NamedTuple):
    """How a rank's memory limit is shared out."""

    chunk_bytes: int  # the size of a buffer, and so of the largest message
    slots: int  # buffers for each of sending and receiving
    algorithm_bytes: int

    @staticmethod
    @lru_cache(maxsize=16)
    def within(limit: int, backend: Backend = HOST) -> "Budget":
        share = limit // 8
        chunk = max(
            MIN_CHUNK_BYTES, min(backend.message_bytes, 1 << (share // 16).bit_length() >> 1)
        )
        most = MAX_SLOTS if backend is HOST else MAX_GPU_SLOTS
        slots = max(1, min(most, (share // chunk - TEMPORARIES) // 2))
        buffers = (2 * slots + TEMPORARIES) * chunk
        rest = limit - share - buffers - min(share, OBJECT_BYTES)  # a share is for index runs
        return Budget(chunk, slots, rest)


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
