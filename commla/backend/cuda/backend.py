"""CuPy arrays, with cuBLAS, cuSOLVER and one copy kernel. Kernels are queued, and not awaited."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, SupportsInt

import cupy
import numpy as np
from numpy.typing import NDArray

from commla.backend.base import Array, Backend, Copy, DType
from commla.backend.blas import is_column_major, operand, triangular_operands
from commla.backend.copy import span
from commla.backend.cuda import nccl, offload, staging, streams
from commla.backend.cuda.axpby import axpby
from commla.backend.cuda.libraries import Libraries
from commla.backend.cuda.staging import StagedCopy
from commla.backend.swaps import order_after
from commla.layout.axis import Indices, paired

OFFLOAD_SHARE = 0.75  # of the memory that a rank may use; the libraries need some too


def as_cupy(value: Any) -> Array:
    """Without a copy. Both protocols put the producer's pending work before the current stream."""
    if isinstance(value, cupy.ndarray):
        return value
    if hasattr(value, "__dlpack__"):
        return cupy.from_dlpack(value)
    runtime, address = cupy.cuda.runtime, value.__cuda_array_interface__["data"][0]
    # CuPy would silently copy an array that is not on the current device.
    with cupy.cuda.Device(runtime.pointerGetAttributes(address).device if address else None):
        return cupy.asarray(value)


class CudaBackend(Backend):
    device = "cuda"
    xp = cupy
    strip_entries = 1 << 23
    message_bytes = 16 << 20  # takes far longer to cross a bus than Python takes to send it
    is_asynchronous = walks_by_rows = True

    nccl = nccl
    PinnedPool = staging.PinnedPool
    start_upload = staticmethod(staging.start_upload)
    start_download = staticmethod(staging.start_download)
    synchronize = staticmethod(streams.synchronize)

    def __init__(self, number: int) -> None:
        self.number = number
        runtime = cupy.cuda.runtime
        runtime.setDevice(number)
        properties = runtime.getDeviceProperties(number)
        self.name: str = properties["name"].decode()
        self.bus_id: str = runtime.deviceGetPCIBusId(number)
        self.memory_bytes: int = runtime.memGetInfo()[1]
        self.sharers = 1  # the most ranks that have been seen to use this GPU
        self._streams = streams.Streams()
        self._handles = Libraries(), Libraries()
        self.beside = self._streams.beside

    def activate(self) -> None:
        """Start a public call: the caller may have changed the current device or stream."""
        cupy.cuda.runtime.setDevice(self.number)
        self._streams.follow_caller()

    @cached_property
    def staging(self) -> StagedCopy:
        return StagedCopy()

    @property
    def _libraries(self) -> Libraries:
        return self._handles[self._streams.forked]

    def _columns(self, shape: tuple[int, int], dtype: DType, zeroed: bool, padded: bool) -> Array:
        try:
            return (cupy.zeros if zeroed else cupy.empty)(shape, dtype, order="F")
        except MemoryError:
            raise MemoryError(
                f"a local {dtype} array of shape {shape} takes "
                f"{math.prod(shape) * dtype.itemsize / 1e9:,.1f} GB, and GPU {self.number} has "
                f"{self._free_bytes() / 1e9:,.1f} of {self.memory_bytes / 1e9:,.1f} GB free"
            ) from None

    def _free_bytes(self) -> int:
        return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()

    def asarray(self, value: Any) -> Array:
        array = as_cupy(value)
        if array.size and array.device.id != self.number:
            raise ValueError(
                f"the array is on GPU {array.device.id}, but its rank uses GPU {self.number}"
            )
        return array

    def _is_aligned(self, a: Array) -> bool:
        return a.data.ptr % a.itemsize == 0

    def to_host(self, a: Array) -> NDArray[Any]:
        if a.ndim != 2 or a.size == 0:
            return a.get()
        values = np.empty(a.shape, a.dtype, "F" if is_column_major(a) else "C")
        self.staging.download(a, values)
        return values

    def from_host(self, a: NDArray[Any]) -> Array:
        if a.ndim != 2 or a.size == 0:
            return cupy.asarray(a.copy())  # the upload may still be reading when this returns
        distinct = a[tuple(slice(None if stride else 1) for stride in a.strides)]
        values = self.staging.upload(distinct)
        return values if values.shape == a.shape else cupy.broadcast_to(values, a.shape)

    def _outline(self, a: Array) -> NDArray[Any]:
        if a.size == 0:
            return _NOTHING
        interface = {"shape": a.shape, "strides": a.strides, "typestr": a.dtype.str, "version": 3}
        return np.asarray(
            SimpleNamespace(__array_interface__=interface | {"data": (a.data.ptr, True)})
        )

    def packed(
        self, buffer: Array, offset: int, dtype: DType, shape: tuple[int, int], row_major: bool
    ) -> Array:
        return cupy.ndarray(shape, dtype, buffer.data + offset, order="C" if row_major else "F")

    def flat(self, box: Array, row_major: bool) -> Array | None:
        is_flat = (box if row_major else box.T).flags.c_contiguous
        return cupy.ndarray((box.nbytes,), np.uint8, box.data) if is_flat else None

    def axpby(self, copies: list[Copy]) -> None:
        for _, batch in groupby(copies, itemgetter(0)):
            axpby(list(batch))

    def _in_columns(self, a: Array) -> Array:
        """A column-major copy."""
        copy = self.allocate(a.shape, a.dtype)
        self.copy(a, copy)
        return copy

    def frobenius_norm(self, a: Array) -> float:
        return math.hypot(*map(_norm, self._pieces(a)))

    @contextmanager
    def reduced_precision(self) -> Iterator[None]:
        try:
            for libraries in self._handles:
                libraries.allow_tf32(True)
            yield
        finally:
            for libraries in self._handles:
                libraries.allow_tf32(False)

    def gemm(
        self,
        a: Array,
        b: Array,
        c: Array,
        alpha: complex,
        beta: complex,
        conj_a: bool = False,
        conj_b: bool = False,
    ) -> None:
        if 0 in (c.size, a.shape[1]):
            self.scale(c, beta)
        elif not is_column_major(c):
            self.gemm(b.T, a.T, c.T, alpha, beta, conj_b, conj_a)
        else:
            self._libraries.gemm(*operand(a, conj_a), *operand(b, conj_b), c, alpha, beta)

    def offloaded_gemm(self, limit: int | None, *arguments: Any) -> None:
        """`gemm` on host arrays, in at most `limit` bytes of this GPU's memory."""
        room = min(self.memory_bytes, self._free_bytes()) // self.sharers
        offload.gemm(self, min(int(OFFLOAD_SHARE * room), limit or room), *arguments)

    def solve_triangular(
        self, t: Array, b: Array, *, lower: bool, unit: bool = False, conj: bool = False
    ) -> None:
        if b.size:
            self._libraries.trsm(*triangular_operands(t, b, lower, conj), unit)

    def cholesky(self, a: Array) -> SupportsInt:
        if a.size == 0:
            return 0
        # A copy has the order that cuSOLVER is fast in, and keeps it out of the other triangle.
        block = self._in_columns(a)
        if a.dtype.kind == "c":  # as in LAPACK, the diagonal's imaginary parts are not read
            block.diagonal().imag = 0
        info = self._libraries.potrf(block)
        self.copy(block, a, tops=np.arange(len(a)))
        return info

    def lu(self, a: Array) -> tuple[Indices, int]:
        if a.size == 0:
            return np.empty(0, np.int64), 0
        columns = a if is_column_major(a) else self._in_columns(a)
        outcome = self._libraries.getrf(columns)
        if columns is not a:
            self.copy(columns, a)
        outcome = outcome.get()
        # A column of NaNs has no largest entry, and its pivot must still be a row of the panel.
        swaps = np.clip(outcome[1:] - 1, np.arange(min(a.shape)), len(a) - 1)
        return swaps, int(outcome[0])

    def swap_rows(self, a: Array, swaps: Indices) -> None:
        if a.size:
            self.permute_rows(a, order_after(swaps, len(a)))

    def permute_rows(self, a: Array, order: Indices) -> None:
        moved = np.flatnonzero(order != np.arange(len(a)))
        sources, width = order[moved], max(1, self.strip_entries // max(1, len(moved)))
        for left in range(0, a.shape[1] if len(moved) else 0, width):
            self._move_rows(a[:, left : left + width], sources, moved)

    def _move_rows(self, a: Array, sources: Indices, targets: Indices) -> None:
        rows = self.allocate((len(sources), a.shape[1]), a.dtype, row_major=not is_column_major(a))
        places, cols = np.arange(len(sources)), span(a.shape[1])
        axpby([(0, a, rows, paired(sources, places), cols, 1, 0, False, None)])
        axpby([(0, rows, a, paired(places, targets), cols, 1, 0, False, None)])


def _norm(piece: Array) -> float:
    """Scaled by the largest magnitude, so that no square overflows or all of them vanish."""
    sizes = abs(piece).astype(np.float64, copy=False)
    largest = float(sizes.max())
    if not 0 < largest < math.inf:
        return largest
    sizes /= largest
    sizes *= sizes
    return largest * math.sqrt(float(sizes.sum()))


_NOTHING = np.empty((0, 0))
