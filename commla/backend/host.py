"""NumPy arrays and their kernels. Every kernel works in place, on views of either order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from commla.backend import regions
from commla.backend.blas import INTEGER, integer, is_column_major, matrix, operand, routine, scalar
from commla.backend.triangles import apply_triangle, safe_inverse

Array = NDArray[Any]

SOLVE_LEAF = 32  # OpenBLAS's trsm is much slower than its GEMM, so triangles are halved to this
INVERSE_LEAF = 64  # its trmm is nearly as fast as GEMM, so these are inverted where that is safe
MANY_COLUMNS = 384  # which repay the inversion
RECYCLED_BYTES = 31 << 20
CACHE_LINE = 64


class HostBackend:
    device = "cpu"
    xp: Any = np  # the array module, for what needs no kernel of its own

    def __init__(self) -> None:
        # glibc returns every large block to the system, and faults its pages in again for the
        # next panel, until it has seen a block of that size freed (mallopt(3), M_MMAP_THRESHOLD).
        np.empty(RECYCLED_BYTES, np.uint8)

    region = staticmethod(regions.region)
    combine = staticmethod(regions.combine)
    strips = staticmethod(regions.strips)

    def allocate(
        self,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        *,
        row_major: bool = False,
        zeroed: bool = False,
        padded: bool = False,
    ) -> Array:
        """A new array; if `padded`, with a leading dimension that suits the caches."""
        if row_major:
            return self.allocate(shape[::-1], dtype, zeroed=zeroed, padded=padded).T
        m, n = shape
        make = np.zeros if zeroed else np.empty
        if padded and m and m * dtype.itemsize % regions.ALIASING_STRIDE == 0:
            return make((m + CACHE_LINE // dtype.itemsize, n), dtype, order="F")[:m]
        return make(shape, dtype, order="F")

    def buffer(self, nbytes: int) -> Array:
        """Raw memory for messages."""
        return np.empty(nbytes, np.uint8)

    def packed(
        self,
        buffer: Array,
        offset: int,
        dtype: np.dtype[Any],
        rows: tuple[int, ...],
        cols: tuple[int, ...],
        row_major: bool,
    ) -> Array:
        """The stretch of a message that holds one box."""
        if row_major:
            return np.ndarray(rows + cols, dtype, buffer, offset)
        # Within a lattice, a run's entries are neighbours in either order.
        columns_first: Array = np.ndarray(cols + rows, dtype, buffer, offset)
        dims = range(columns_first.ndim)
        return columns_first.transpose(*dims[len(cols) :], *dims[: len(cols)])

    def flat(self, box: Array, row_major: bool) -> Array | None:
        """A box as raw bytes, if it lies in memory just as a message would hold it."""
        box = box if row_major else box.T
        if box.ndim == 2 and box.flags.c_contiguous:
            return box.reshape(-1).view(np.uint8)
        return None

    def adopt(self, a: Array, dtype: np.dtype[Any]) -> Array:
        """A caller's array itself if the kernels can work on it where it lies, or else a copy."""
        usable = a.flags.aligned and (is_column_major(a) or is_column_major(a.T))
        return a if usable and a.dtype == dtype else np.array(a, dtype, order="F")

    def overlap(self, a: Array, b: Array) -> bool:
        """Whether two arrays share memory; a case that is too hard to decide counts as yes."""
        return bool(np.may_share_memory(a, b) and np.may_share_memory(a, b, max_work=10_000))  # type: ignore[arg-type]

    def same(self, a: Array, b: Array) -> bool:
        """Whether two arrays are the same view of the same memory."""
        return a is b or a.__array_interface__ == b.__array_interface__

    def is_writable(self, a: Array) -> bool:
        return a.flags.writeable

    def to_host(self, a: Array) -> Array:
        return a

    def from_host(self, a: Array) -> Array:
        return a

    def scale(self, a: Array, factor: complex) -> None:
        """a *= factor, where zero clears NaNs too."""
        if factor == 0:
            a[...] = 0
        elif factor != 1:
            with np.errstate(all="ignore"):
                a *= factor

    def is_finite(self, a: Array) -> bool:
        return all(np.isfinite(a[strip]).all() for strip in self.strips(a))

    def largest(self, a: Array) -> float:
        """The largest magnitude; NaN if there is one."""
        return float(np.max([abs(a[strip]).max() for strip in self.strips(a)], initial=0))

    def frobenius_norm(self, a: Array) -> float:
        norms = (
            scipy.linalg.norm(a[strip].ravel("K"), check_finite=False) for strip in self.strips(a)
        )
        return math.hypot(*norms)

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
        """c = alpha a b + beta c, with a or b conjugated."""
        (m, n), k, dtype = c.shape, a.shape[1], c.dtype
        if m == 0 or n == 0 or k == 0:
            self.scale(c, beta)
        elif not is_column_major(c) or (m == 1 and n > 1 and is_column_major(c.T)):
            self.gemm(b.T, a.T, c.T, alpha, beta, conj_b, conj_a)
        elif n == 1:  # GEMM would first copy all of a
            op, a = operand(a, conj_a)
            x = np.conjugate(b) if conj_b else np.ascontiguousarray(b)
            routine("gemv", dtype)(
                op, *map(integer, a.shape), scalar(alpha, dtype), *matrix(a),
                x.ctypes.data, integer(1), scalar(beta, dtype), c.ctypes.data, integer(1),
            )  # fmt: skip
        else:
            (op_a, a), (op_b, b) = operand(a, conj_a), operand(b, conj_b)
            routine("gemm", dtype)(
                op_a, op_b, integer(m), integer(n), integer(k), scalar(alpha, dtype),
                *matrix(a), *matrix(b), scalar(beta, dtype), *matrix(c),
            )  # fmt: skip

    def subtract_gram(self, a: Array, a_adjoint: Array, c: Array) -> None:
        """c -= a a^H, in the lower triangle alone. `a` is row-major and a^H column-major."""
        n, k = a.shape
        if n == 0 or k == 0:
            return
        # Either c -= (a^H)^H a^H, or c^T -= (a^T)^H a^T.
        uplo, x, c = (b"L", a_adjoint, c) if is_column_major(c) else (b"U", a.T, c.T)
        real = c.real.dtype
        routine("syrk" if real == c.dtype else "herk", c.dtype)(
            uplo, b"C", integer(n), integer(k),
            scalar(-1, real), *matrix(x), scalar(1, real), *matrix(c),
        )  # fmt: skip

    def solve_triangular(
        self, t: Array, b: Array, *, lower: bool, unit: bool = False, conj: bool = False
    ) -> None:
        """b = t^-1 b, with t conjugated. Transposed views solve from the right."""
        n, many = len(t), b.shape[1] >= MANY_COLUMNS
        if b.size == 0:
            return
        if many and n <= INVERSE_LEAF and (inverse := safe_inverse(t, lower, unit)) is not None:
            apply_triangle("trmm", inverse, b, lower, False, conj)
        elif n > SOLVE_LEAF and b.shape[1] > 1:
            half = -(-n // (2 * SOLVE_LEAF)) * SOLVE_LEAF
            first, second = (slice(half), slice(half, n))[:: 1 if lower else -1]
            self.solve_triangular(t[first, first], b[first], lower=lower, unit=unit, conj=conj)
            self.gemm(t[second, first], b[first], b[second], -1, 1, conj)
            self.solve_triangular(t[second, second], b[second], lower=lower, unit=unit, conj=conj)
        else:
            apply_triangle("trsm", t, b, lower, unit, conj)

    def cholesky(self, a: Array) -> int:
        """a = L L^H, in the lower triangle alone. Returns LAPACK's `info`."""
        uplo, a = (b"L", a) if is_column_major(a) else (b"U", a.T)
        info = np.zeros(1, INTEGER)
        routine("potrf", a.dtype)(uplo, integer(len(a)), *matrix(a), info.ctypes.data)
        return int(info[0])

    def lu(self, a: Array) -> tuple[list[int], int]:
        """P a = L U by partial pivoting. Returns the zero-based swaps and LAPACK's `info`."""
        swaps, info = np.zeros(min(a.shape), INTEGER), np.zeros(1, INTEGER)
        if a.size:
            columns = a if is_column_major(a) else np.asfortranarray(a)
            routine("getrf", a.dtype)(
                *map(integer, a.shape), *matrix(columns), swaps.ctypes.data, info.ctypes.data
            )
            a[...] = columns
        return (swaps - 1).tolist(), int(info[0])

    def swap_rows(self, a: Array, swaps: Sequence[int] | Array, *, undo: bool = False) -> None:
        """Swap row `i` with row `swaps[i]`, for each `i` in turn."""
        if a.size == 0 or len(swaps) == 0:
            return
        if is_column_major(a):
            pivots = np.add(swaps, 1, dtype=INTEGER)
            routine("laswp", a.dtype)(
                integer(a.shape[1]), *matrix(a), integer(1), integer(len(swaps)),
                pivots.ctypes.data, integer(-1 if undo else 1),
            )  # fmt: skip
        else:
            order = np.arange(len(a), dtype=np.float64)[:, None]
            self.swap_rows(order, swaps, undo=undo)
            self.permute_rows(a, order[:, 0].astype(np.int64))

    def permute_rows(self, a: Array, order: Array) -> None:
        """a = a[order]."""
        moved = np.flatnonzero(order != np.arange(len(a)))
        width = max(1, regions.STRIP_ENTRIES // max(1, len(moved)))
        for left in range(0, a.shape[1] if len(moved) else 0, width):
            a[moved, left : left + width] = a[order[moved], left : left + width]
