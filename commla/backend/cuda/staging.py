"""Carrying matrices between ordinary host memory and the GPU.

They go in strips through pinned buffers: the host copies one strip while the GPU copies another.
"""

from __future__ import annotations

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from commla.backend.base import Array, strips
from commla.backend.cuda import streams
from commla.backend.host import HOST

STRIP_BYTES = 64 << 20
THREAD_BYTES = 4 << 20  # the least that is worth a thread
MAX_THREADS = 16  # one thread copies at a fraction of the bus's speed


class StagedCopy:
    def __init__(self) -> None:
        self._pinned = PinnedPool(STRIP_BYTES)
        self._threads = ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1))

    def upload(self, source: NDArray[Any]) -> Array:
        """A contiguous copy in the same order. `source` may change as soon as this returns."""
        if abs(source.strides[0]) > abs(source.strides[1]):
            return self.upload(source.T).T
        target = cupy.empty(source.shape, source.dtype, order="F")
        for strip in self._strips(target):
            buffer, part = self._pinned.take(), target[strip]
            self._copy(source[strip], _shaped_like(part, buffer), 0)
            start_upload(buffer, part, part.nbytes)
            self._pinned.give_back(buffer)
        return target

    def download(self, source: Array, target: NDArray[Any], beta: complex = 0) -> None:
        """target = source + beta target, complete when this returns."""
        if source.strides[0] > source.strides[1]:
            source, target = source.T, target.T
        under_way: deque[tuple[Any, ...]] = deque()

        def land() -> None:
            buffer, arrival, place = under_way.popleft()
            arrival.synchronize()
            self._copy(_shaped_like(place, buffer), place, beta)
            self._pinned.give_back(buffer)

        for strip in self._strips(source):
            buffer, part = self._pinned.take(), cupy.asfortranarray(source[strip])
            start_download(part, buffer, part.nbytes)
            under_way.append((buffer, streams.mark(), target[strip]))
            if len(under_way) > 1:
                land()
        while under_way:
            land()

    def _strips(self, a: Array) -> list[tuple[slice, slice]]:
        return [*strips(a, self._pinned.nbytes // a.itemsize)]

    def _copy(self, source: NDArray[Any], target: NDArray[Any], beta: complex) -> None:
        def copy(piece: tuple[slice, slice]) -> None:
            if beta:
                HOST.copy(source[piece], target[piece], 1, beta)
            else:  # of any dtype
                target[piece] = source[piece]

        pieces = [*strips(target, THREAD_BYTES // target.itemsize)]
        list((self._threads.map if len(pieces) > 1 else map)(copy, pieces))


def _shaped_like(a: Array, buffer: NDArray[np.uint8]) -> NDArray[Any]:
    return np.ndarray(a.shape, a.dtype, buffer, order="F")


Bytes = NDArray[np.uint8]

MAX_BUSY = 2  # buffers that the GPU may still be reading before the host waits for the oldest


class PinnedPool:
    """A buffer goes out again only when the GPU has finished with it."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self._returned: deque[tuple[Bytes, Any]] = deque()

    def take(self) -> Bytes:
        if self._returned and (len(self._returned) >= MAX_BUSY or self._returned[0][1].done):
            buffer, last_use = self._returned.popleft()
            last_use.synchronize()
            return buffer
        memory = cupy.cuda.alloc_pinned_memory(self.nbytes)
        return np.frombuffer(memory, np.uint8, self.nbytes)

    def give_back(self, buffer: Bytes) -> None:
        """Copies from it may still be on the current stream."""
        self._returned.append((buffer, streams.mark()))

    def clear(self) -> None:
        while self._returned:
            self._returned.pop()[1].synchronize()


def start_upload(source: NDArray[Any], target: Array, nbytes: int) -> None:
    """Queue a copy from a pinned buffer to contiguous device memory."""
    target.data.copy_from_host_async(source.ctypes.data, nbytes, cupy.cuda.get_current_stream())


def start_download(source: Array, target: NDArray[Any], nbytes: int) -> None:
    """Queue a copy from contiguous device memory to a pinned buffer."""
    source.data.copy_to_host_async(target.ctypes.data, nbytes, cupy.cuda.get_current_stream())
