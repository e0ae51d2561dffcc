"""Page-locked host buffers, which the GPU can read and write while the host does other work."""

from collections import deque
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from commla.backend.base import Array
from commla.backend.cuda import streams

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
