"""Kernels run on CuPy's current stream, but for one block at a time on an urgent stream."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy

HIGH_PRIORITY = -1
NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING


def mark() -> Any:
    """An event that is `done` when all that is now on the current stream has run."""
    return cupy.cuda.get_current_stream().record(cupy.cuda.Event(disable_timing=True))


def synchronize() -> None:
    cupy.cuda.get_current_stream().synchronize()


def _urgent_stream() -> Any:
    """Without priority, a panel's kernels would queue behind all the blocks of a large GEMM."""
    try:
        return cupy.cuda.Stream(non_blocking=True, priority=HIGH_PRIORITY)
    except TypeError:  # CuPy 13 knows no priorities, so ask the driver
        handle = ctypes.c_void_p()
        create = ctypes.CDLL("libcuda.so.1").cuStreamCreateWithPriority
        if create(ctypes.byref(handle), NON_BLOCKING, HIGH_PRIORITY):
            return cupy.cuda.Stream(non_blocking=True)
        return cupy.cuda.ExternalStream(handle.value, cupy.cuda.runtime.getDevice())


class Streams:
    def __init__(self) -> None:
        self._urgent = _urgent_stream()
        self._callers = cupy.cuda.get_current_stream().ptr
        self.forked = False

    def follow_caller(self) -> None:
        """Buffers pass from call to call in stream order, so a change of stream must drain them."""
        current = cupy.cuda.get_current_stream().ptr
        if current != self._callers and not self.forked:
            cupy.cuda.runtime.deviceSynchronize()
            self._callers = current

    @contextmanager
    def beside(self, work: Iterable[Callable[[], object]]) -> Iterator[None]:
        """Queue `work`, and run the block alongside it. Both follow all that came before, and all
        that comes later follows both. Neither may write what the other touches.

        CuPy hands freed memory out again at once, but only on the stream that allocated it. That
        is safe across the two streams, because the caller's allocates nothing while the block
        runs, and the pieces keep their arrays alive until the streams have joined.
        """
        callers, start = cupy.cuda.get_current_stream(), mark()
        pieces = list(work)
        for piece in pieces:
            piece()
        if self.forked or not pieces:
            yield
            return
        self._urgent.wait_event(start)
        # Leaving `with stream` would return to the last `with`, and forget the caller's `use()`.
        try:
            self._urgent.use()
            self.forked = True
            yield
        finally:
            self.forked, end = False, mark()
            callers.use()
            callers.wait_event(end)
