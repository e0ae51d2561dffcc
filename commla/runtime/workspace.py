"""The memory that a call takes besides its results, and how a rank's limit is shared out.

Compiled, as each step takes its panels and its buffers from here.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import cython
from cython import Py_ssize_t as Index
from cython import bint, cclass, cfunc, declare
from cython.cimports.cpython.list import PyList_GET_ITEM
from cython.cimports.cpython.ref import _Py_REFCNT

from commla.backend import HOST, Array, Backend

MAX_CHUNK_BYTES = HOST.message_bytes
MIN_CHUNK_BYTES = 4 << 10
MAX_SLOTS = 32
MAX_KEPT_BYTES = 32 << 20  # of panels and working copies, from one call to the next
MIN_KEPT_BYTES = declare(Index, 64 << 10)  # malloc has less at hand
MAX_GPU_SLOTS = 8
OBJECT_BYTES = 256 << 10  # the Python objects of a call, and its plan
TEMPORARIES = 3  # chunks for the strips that NumPy works on


class Budget(NamedTuple):
    """How a rank's memory limit is shared out."""

    chunk_bytes: int  # the size of a buffer, and so of the largest message
    slots: int  # buffers for each of sending and receiving
    algorithm_bytes: int
    kept_bytes: int  # set aside for what `Workspace` keeps, if the limit is ample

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
        kept = MAX_KEPT_BYTES if backend is HOST and rest > 8 * MAX_KEPT_BYTES else 0
        return Budget(chunk, slots, rest - kept, kept)


@cython.final
@cclass
class Workspace:
    """What the present call has taken of its limit. Each planner gets the rest."""

    copies: int = declare(Index, visibility="public")  # of arguments; the most on any rank
    may_keep: bool = declare(bint, visibility="public")  # whether the limit is ample
    _reserved: Index
    _kept: list

    def __init__(self) -> None:
        self._kept = []

    def temporary(
        self, backend: Backend, shape: tuple[int, int], dtype: Any, row_major: bint
    ) -> Array:
        """An array for the present call, if possible in used memory: new pages are slow."""
        nbytes: Index = shape[0] * shape[1] * dtype.itemsize
        is_kept = self.may_keep and backend is HOST and nbytes >= MIN_KEPT_BYTES
        if is_kept and (memory := self.recycled(nbytes)) is not None:
            return HOST.packed(memory, 0, dtype, shape, row_major)
        return backend.allocate(shape, dtype, row_major=row_major)

    @cfunc
    def recycled(self, nbytes: Index) -> Array:
        """The smallest free memory that is enough. Some slack lets it serve similar sizes too."""
        for place in range(len(self._kept)):
            if self.is_free(place) and nbytes <= len(self._kept[place]):
                return self._kept[place]
        nbytes += nbytes // 8
        self._kept = [self._kept[x] for x in range(len(self._kept)) if not self.is_free(x)]
        if nbytes + sum(map(len, self._kept)) > MAX_KEPT_BYTES:
            return None
        memory = HOST.buffer(nbytes)
        memory[::4096] = 0  # the slack too, so that a later call finds its pages
        self._kept = sorted([*self._kept, memory], key=len)
        return memory

    @cfunc
    def is_free(self, place: Index) -> bint:
        """Whether no array lies in it."""
        return _Py_REFCNT(PyList_GET_ITEM(self._kept, place)) == 1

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


@cython.final
@cclass
class BufferPool:
    """Buffers are kept from call to call; the last one returned, still in cache, goes out first."""

    _free: list
    _backend: Any
    _nbytes: Index

    def __init__(self) -> None:
        self._free = []

    def take(self, backend: Backend, nbytes: Index) -> Array:
        if self._backend is not backend or self._nbytes != nbytes:
            self._backend, self._nbytes = backend, nbytes
            self.clear()
        return self._free.pop() if self._free else backend.buffer(nbytes)

    def give_back(self, buffer: Array) -> None:
        self._free.append(buffer)

    def clear(self) -> None:
        self._free.clear()
