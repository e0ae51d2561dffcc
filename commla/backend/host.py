"""NumPy arrays, with SciPy's BLAS and LAPACK as their kernels."""

import math
import mmap
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from commla.backend import getrf, regions
from commla.backend.base import Backend, Copy, DType
from commla.backend.blas import (
    INTEGER,
    address,
    integer,
    is_column_major,
    matrix,
    operand,
    routine,
    scalar,
)
from commla.backend.triangles import apply_triangle, safe_inverse

Array = NDArray[Any]

SOLVE_LEAF = 32  # OpenBLAS's trsm is much slower than its GEMM, so triangles are halved to this
INVERSE_LEAF = 64  # its trmm is nearly as fast as GEMM, so these are inverted where that is safe
MANY_COLUMNS = 384  # which repay the inversion
FEW_COLUMNS, UNPACKED_ENTRIES = 8, 120_000  # OpenBLAS calls m n k <= 10^6 a small product
LONG_ROW = 256  # repays a call of its own
RECYCLED_BYTES = 31 << 20
_ROWS_FIRST = {(1, 2): (2, 0, 1), (2, 1): (1, 2, 0), (2, 2): (2, 3, 0, 1)}


class HostBackend(Backend):
    device = "cpu"
    xp = np
    strip_entries = regions.STRIP_ENTRIES
    threads = 1  # of BLAS
    message_bytes = 512 << 10  # stays in cache between packing and sending

    def __init__(self) -> None:
        # glibc returns every large block to the system, and faults its pages in again for the
        # next panel, until it has seen a block of that size freed (mallopt(3), M_MMAP_THRESHOLD).
        np.empty(RECYCLED_BYTES, np.uint8)

    region = staticmethod(regions.region)

    def combine(self, copies: list[Copy]) -> None:
        for _, source, target, alpha, beta, conj in copies:
            regions.combine(source, target, alpha, beta, conj)

    def _copied_pieces(self, source: Array, target: Array, is_plain: bool) -> Iterable[Any]:
        if target.size <= regions.TILE_SIDE**2:
            return [...]
        if is_column_major(source) != is_column_major(target):
            return regions.tiles(target.shape)
        return [...] if is_plain else self.strips(target)

    def _columns(self, shape: tuple[int, int], dtype: DType, zeroed: bool, padded: bool) -> Array:
        m, n = shape
        make = np.zeros if zeroed else np.empty
        if padded and m and m * dtype.itemsize % regions.ALIASING_STRIDE == 0:
            return make((m + regions.CACHE_LINE // dtype.itemsize, n), dtype, order="F")[:m]
        return make(shape, dtype, order="F")

    def try_out(self, nbytes: int) -> None:
        mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE).close()  # which leaves malloc's heap as it is

    def packed(
        self,
        buffer: Array,
        offset: int,
        dtype: DType,
        rows: tuple[int, ...],
        cols: tuple[int, ...],
        row_major: bool,
    ) -> Array:
        if row_major or len(rows) == len(cols) == 1:
            return np.ndarray(rows + cols, dtype, buffer, offset, None, "C" if row_major else "F")
        # Within a lattice, a run's entries are neighbours in either order.
        columns_first: Array = np.ndarray(cols + rows, dtype, buffer, offset)
        return columns_first.transpose(_ROWS_FIRST[len(rows), len(cols)])

    def as_bytes(self, a: Array) -> Array:
        return a.reshape(-1).view(np.uint8)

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

    def _gemm(
        self,
        a: Array,
        b: Array,
        c: Array,
        alpha: complex,
        beta: complex,
        conj_a: bool,
        conj_b: bool,
    ) -> None:
        (m, n), k, dtype = c.shape, a.shape[1], c.dtype
        if n == 1:  # GEMM would first copy all of a
            op, a = operand(a, conj_a)
            x = np.conjugate(b) if conj_b else np.ascontiguousarray(b)
            routine("gemv", dtype)(
                op, *map(integer, a.shape), scalar(alpha, dtype), *matrix(a),
                address(x), integer(1), scalar(beta, dtype), address(c), integer(1),
            )  # fmt: skip
        elif (
            n <= FEW_COLUMNS
            and a.size > 2 * UNPACKED_ENTRIES
            and self.threads == 1  # OpenBLAS's kernels for small products are serial, and real
            and dtype.kind == "f"
        ):
            self._gemm_in_slices(a, b, c, alpha, beta, conj_a, conj_b)
        else:
            (op_a, a), (op_b, b) = operand(a, conj_a), operand(b, conj_b)
            routine("gemm", dtype)(
                op_a, op_b, integer(m), integer(n), integer(k), scalar(alpha, dtype),
                *matrix(a), *matrix(b), scalar(beta, dtype), *matrix(c),
            )  # fmt: skip

    def _gemm_in_slices(
        self, a: Array, b: Array, c: Array, alpha: complex, beta: complex, *conjugates: bool
    ) -> None:
        """Packing a would take longer than the product, and OpenBLAS skips it for small ones."""
        (m, k), by_columns = a.shape, is_column_major(a)
        length = min(m if by_columns else k, UNPACKED_ENTRIES // 8)
        down, across = (length, UNPACKED_ENTRIES // length)[:: 1 if by_columns else -1]
        for top, left in product(range(0, m, down), range(0, k, across)):
            i, j = slice(top, top + down), slice(left, left + across)
            self._gemm(a[i, j], b[j], c[i], alpha, 1 if left else beta, *conjugates)

    def gram(
        self, a: Array, c: Array, alpha: complex, beta: complex, *, hermitian: bool, conj: bool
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
        kind = c.real.dtype if is_herk else c.dtype
        routine("herk" if is_herk else "syrk", c.dtype)(
            uplo, op, integer(n), integer(k), scalar(alpha.real if is_herk else alpha, kind),
            *matrix(x), scalar(beta.real if is_herk else beta, kind), *matrix(c),
        )  # fmt: skip

    def solve_triangular(
        self, t: Array, b: Array, *, lower: bool, unit: bool = False, conj: bool = False
    ) -> None:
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

    def multiply_triangular(
        self, t: Array, b: Array, *, lower: bool, unit: bool = False, conj: bool = False
    ) -> None:
        if b.size:
            apply_triangle("trmm", t, b, lower, unit, conj)

    def cholesky(self, a: Array) -> int:
        uplo, a = (b"L", a) if is_column_major(a) else (b"U", a.T)
        info = np.zeros(1, INTEGER)
        routine("potrf", a.dtype)(uplo, integer(len(a)), *matrix(a), address(info))
        return int(info[0])

    def lu(self, a: Array) -> tuple[list[int], int]:
        if a.size == 0:
            return [], 0
        columns = a if is_column_major(a) else self.allocate(a.shape, a.dtype)
        if columns is not a:
            self.copy(a, columns)
        swaps = getrf.factor(self, columns)
        if columns is not a:
            self.copy(columns, a)
        zeros = np.flatnonzero(a.diagonal() == 0)
        return swaps.tolist(), int(zeros[0]) + 1 if zeros.size else 0

    def swap_rows(self, a: Array, swaps: Sequence[int] | Array) -> None:
        if a.size == 0 or len(swaps) == 0:
            return
        if is_column_major(a):
            pivots = np.add(swaps, 1, dtype=INTEGER)
            routine("laswp", a.dtype)(
                integer(a.shape[1]), *matrix(a), integer(1), integer(len(swaps)),
                address(pivots), integer(1),
            )  # fmt: skip
        elif a.shape[1] >= LONG_ROW:
            swap, first, stride = routine("swap", a.dtype), address(a), a.strides[0]
            length, one = integer(a.shape[1]), integer(1)
            for i, j in enumerate(map(int, swaps)):
                swap(length, first + i * stride, one, first + j * stride, one)
        else:
            self.permute_rows(a, self.order_after(swaps, len(a)))

    def order_after(self, swaps: Sequence[int] | Array, count: int) -> Array:
        """Which of `count` rows ends up in each place."""
        order = np.arange(count, dtype=np.int64)
        self.swap_rows(order.view(np.float64)[:, None], swaps)  # LAPACK only moves the bits
        return order

    def _move_rows(self, a: Array, sources: Array, targets: Array) -> None:
        a[targets] = a[sources]


@np.errstate(all="ignore")
def _vector_norm(x: Array) -> float:
    """BLAS's own, which cannot overflow or underflow, takes three times as long as a product."""
    squares, limits = float(np.vdot(x, x).real), np.finfo(x.dtype)
    if float(limits.tiny / limits.eps) * x.size < squares < math.inf:
        return math.sqrt(squares)
    return float(scipy.linalg.norm(x, check_finite=False))


HOST = HostBackend()
