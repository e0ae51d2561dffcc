"""Carrying matrices between ordinary host memory and the GPU.

They go in strips through pinned buffers: the host copies one strip while the GPU copies another.
"""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from commla.backend.base import Array, strips
from commla.backend.cuda import streams
from commla.backend.cuda.pinned import PinnedPool, start_download, start_upload
from commla.backend.host import HOST

STRIP_BYTES = 64 << 20
THREAD_BYTES = 4 << 20  # the least that is worth a thread
MAX_THREADS = 16  # one thread copies at a fraction of the bus's speed


class Ferry:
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
