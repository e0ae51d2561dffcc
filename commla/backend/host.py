"""NumPy arrays, with SciPy's BLAS and LAPACK as their kernels."""

import math
import mmap
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from commla.backend import blas, copy, gemm, getrf, swaps, triangles
from commla.backend.base import Backend, DType
from commla.backend.blas import INTEGER, is_column_major, operand

Array = NDArray[Any]

ALIASING_STRIDE, CACHE_LINE = 512, 64  # bytes
RECYCLED_BYTES = 31 << 20


def _syrk(
    a: Array, c: Array, alpha: complex, beta: complex, *, hermitian: bool, conj: bool
) -> None:
    """c = alpha a a^H + beta c, or with a^T, in the lower triangle alone, with a conjugated."""
    (n, k), uplo = a.shape, b"L"
    if n == 0:
        return
    if k == 0:  # BLAS takes no leading dimension of zero
        a, k = np.zeros((n, 1), c.dtype), 1
    if not is_column_major(c):  # (a a^H)^T is the same product of a's conjugate
        uplo, c, conj = b"U", c.T, conj != hermitian
    is_herk = hermitian and c.dtype.kind == "c"
    op, x = operand(a, conj)
    if c.dtype.kind == "c" and op == (b"T" if hermitian else b"C"):  # BLAS has no such form
        op, x = b"N", np.asfortranarray(a.conj() if conj else a)
    name = "herk" if is_herk else "syrk"  # herk reads only the real parts of its scalars
    blas.call(name, c.dtype, uplo, op, n, k, complex(alpha), x, complex(beta), c)


class HostBackend(Backend):
    device = "cpu"
    xp = np
    strip_entries = 1 << 15  # small enough for a few temporaries to stay in cache
    message_bytes = 512 << 10  # stays in cache between packing and sending
    is_asynchronous = walks_by_rows = False

    def __init__(self) -> None:
        # glibc returns every large block to the system, and faults its pages in again for the
        # next panel, until it has seen a block of that size freed (mallopt(3), M_MMAP_THRESHOLD).
        np.empty(RECYCLED_BYTES, np.uint8)

    axpby = staticmethod(copy.axpby)
    flat = staticmethod(copy.flat)
    gemm_lower = staticmethod(gemm.gemm_lower)
    syrk = staticmethod(_syrk)
    gemm = staticmethod(gemm.gemm)
    solve_triangular = staticmethod(triangles.solve)
    lu = staticmethod(getrf.lu)
    is_bounded = staticmethod(getrf.is_bounded)
    packed = staticmethod(copy.packed)
    swap_rows = staticmethod(swaps.swap_rows)
    copy = staticmethod(copy.copy)

    def _columns(self, shape: tuple[int, int], dtype: DType, zeroed: bool, padded: bool) -> Array:
        m, n = shape
        make = np.zeros if zeroed else np.empty
        if padded:
            return make((self.padded_height(m, dtype), n), dtype, order="F")[:m]
        return make(shape, dtype, order="F")

    def padded_height(self, m: int, dtype: DType) -> int:
        """Columns that are a power of two apart compete for the same few cache sets."""
        is_aliased = m and m * dtype.itemsize % ALIASING_STRIDE == 0
        return m + CACHE_LINE // dtype.itemsize if is_aliased else m

    def try_out(self, nbytes: int) -> None:
        mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE).close()  # which leaves malloc's heap as it is

    def asarray(self, value: Any) -> Array:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        return np.from_dlpack(value) if only_dlpack else np.asarray(value)

    def _outline(self, a: Array) -> Array:
        return a

    def read_only(self, a: Array) -> Array:
        a.flags.writeable = False
        return a

    def is_writable(self, a: Array) -> bool:
        return a.flags.writeable

    def to_host(self, a: Array) -> Array:
        return a

    def from_host(self, a: Array) -> Array:
        return a

    def frobenius_norm(self, a: Array) -> float:
        return math.hypot(*(_vector_norm(a[strip].ravel("K")) for strip in self.strips(a)))

    def multiply_triangular(
        self, t: Array, b: Array, *, lower: bool, unit: bool = False, conj: bool = False
    ) -> None:
        if b.size:
            triangles.apply_triangle("trmm", t, b, lower, unit, conj)

    def cholesky(self, a: Array) -> int:
        uplo, a = (b"L", a) if is_column_major(a) else (b"U", a.T)
        info = np.zeros(1, INTEGER)
        blas.call("potrf", a.dtype, uplo, len(a), a, info)
        return int(info[0])

    def permute_rows(self, a: Array, order: Array) -> None:
        if is_column_major(a):
            swaps.permute_rows(a, order)
        else:
            swaps.swap_rows(a, swaps.swaps_to_front(order))


@np.errstate(all="ignore")
def _vector_norm(x: Array) -> float:
    """BLAS's own, which cannot overflow or underflow, takes three times as long as a product."""
    squares, limits = float(np.vdot(x, x).real), np.finfo(x.dtype)
    if float(limits.tiny / limits.eps) * x.size < squares < math.inf:
        return math.sqrt(squares)
    return float(scipy.linalg.norm(x, check_finite=False))


HOST = HostBackend()
