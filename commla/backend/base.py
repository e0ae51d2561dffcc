"""What every backend offers, and the logic that all share.

Every kernel works in place, on views of either order.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, SupportsInt

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from commla.backend.blas import is_column_major
from commla.backend.copy import size_of, span
from commla.layout.axis import Indices, Runs
from commla.layout.staircase import Patches

Array = Any
"""A two-dimensional array of some backend, with unit stride along one dimension."""

DType = np.dtype[Any]

Copy = tuple[int, Array, Array, Runs, Runs, complex, complex, bool, Indices | None]
"""`(batch, source, target, rows, cols, alpha, beta, conj, tops)`.

It makes target = alpha source + beta target. With beta = 0 the target's values don't matter, nor
the source's if alpha is 0 too. With `tops`, which never fall, column `j` of the target changes only
from row `tops[j]` down. Copies of one batch differ only in arrays, runs and tops, and write
different entries, so they may run at once.
"""


class Backend(ABC):
    device: str
    xp: Any  # the array module, for what needs no kernel of its own
    strip_entries: int  # of the pieces in which a large array is given to `xp`
    message_bytes: int  # the best size for a message
    is_asynchronous: bool  # whether its kernels run while Python goes on, and polls MPI
    walks_by_rows: bool  # whether `xp` takes an array row by row, whatever its order

    def allocate(
        self,
        shape: tuple[int, int],
        dtype: DType,
        *,
        row_major: bool = False,
        zeroed: bool = False,
        padded: bool = False,
    ) -> Array:
        """A new array; if `padded`, with a leading dimension that suits the caches."""
        if row_major:
            return self._columns(shape[::-1], dtype, zeroed, padded).T
        return self._columns(shape, dtype, zeroed, padded)

    @abstractmethod
    def _columns(self, shape: tuple[int, int], dtype: DType, zeroed: bool, padded: bool) -> Array:
        """A new column-major array."""

    def padded_height(self, m: int, dtype: DType) -> int:
        """The leading dimension that suits the caches."""
        return m

    def buffer(self, nbytes: int) -> Array:
        """Raw memory for messages."""
        return self.xp.empty(nbytes, np.uint8)

    def try_out(self, nbytes: int) -> None:
        """Take so much memory, and give it back unused."""
        self.buffer(nbytes)

    @abstractmethod
    def asarray(self, value: Any) -> Array:
        """Any library's array on this device, as this backend's, without a copy."""

    def adopt(self, a: Array, dtype: DType) -> Array:
        """A caller's array itself if the kernels can work on it where it lies, or else a copy."""
        usable = self._is_aligned(a) and (is_column_major(a) or is_column_major(a.T))
        return a if usable and a.dtype == dtype else a.astype(dtype, order="F")

    def _is_aligned(self, a: Array) -> bool:
        return self._outline(a).flags.aligned

    @abstractmethod
    def to_host(self, a: Array) -> NDArray[Any]:
        """The values as a NumPy array, which may be `a` itself."""

    @abstractmethod
    def from_host(self, a: NDArray[Any]) -> Array:
        """The values as this backend's array, which may be `a` itself."""

    @abstractmethod
    def _outline(self, a: Array) -> NDArray[Any]:
        """A NumPy array with the same address, shape and strides. Its entries must not be read."""

    def address_range(self, a: Array) -> tuple[int, int]:
        return byte_bounds(self._outline(a))

    def aliases(self, a: Array, b: Array) -> bool:
        """Whether two arrays share memory; a case that is too hard to decide counts as yes."""
        a, b = self._outline(a), self._outline(b)
        return bool(np.may_share_memory(a, b) and np.may_share_memory(a, b, max_work=10_000))  # type: ignore[arg-type]

    def same(self, a: Array, b: Array) -> bool:
        """Whether two arrays are the same view of the same memory."""
        return (
            a is b or self._outline(a).__array_interface__ == self._outline(b).__array_interface__
        )

    def is_writable(self, a: Array) -> bool:
        return True

    def read_only(self, a: Array) -> Array:
        """`a`, protected from writing if its kind of array can be."""
        return a

    @abstractmethod
    def packed(
        self, buffer: Array, offset: int, dtype: DType, shape: tuple[int, int], row_major: bool
    ) -> Array:
        """The stretch of a message that holds one box."""

    @abstractmethod
    def flat(self, box: Array, row_major: bool) -> Array | None:
        """A box as raw bytes, if it lies in memory just as a message would hold it."""

    @abstractmethod
    def axpby(self, copies: list[Copy]) -> None:
        """Carry out copies, batch after batch."""

    def copy(
        self,
        source: Array,
        target: Array,
        alpha: complex = 1,
        beta: complex = 0,
        conj: bool = False,
        tops: Indices | None = None,
    ) -> None:
        """A `Copy` between whole arrays of any size."""
        m, n = target.shape
        if m and n:
            self.axpby([(0, source, target, span(m), span(n), alpha, beta, conj, tops)])

    def copy_rows(self, source: Array, target: Array, rows: Runs) -> None:
        """Some rows of one array become some of another."""
        if size_of(rows) and target.shape[1]:
            self.axpby([(0, source, target, rows, span(target.shape[1]), 1, 0, False, None)])

    def strips(self, a: Array) -> Iterator[tuple[slice, slice]]:
        """Cut an array into pieces whose temporaries are small, in the order of memory."""
        return strips(a, self.strip_entries)

    def _pieces(self, a: Array) -> Iterator[Array]:
        """The strips' entries, transposed if need be to lie in rows as CuPy's results do."""
        a = a if a.strides[0] > a.strides[1] else a.T
        return (a[strip] for strip in self.strips(a))

    def scale(self, a: Array, factor: complex) -> None:
        """a *= factor, where zero clears NaNs too."""
        a = a if a.strides[0] > a.strides[1] else a.T
        if factor == 0:
            a[...] = 0
        elif factor != 1:
            with np.errstate(all="ignore"):
                a *= factor

    def is_finite(self, a: Array) -> bool:
        return all(self.xp.isfinite(piece).all() for piece in self._pieces(a))

    def largest(self, a: Array) -> float:
        """The largest magnitude; NaN if there is one."""
        return float(np.max([float(abs(piece).max()) for piece in self._pieces(a)], initial=0))

    def is_bounded(self, a: Array, bound: float) -> bool:
        """Whether no real or imaginary part of a column-major array is larger, or a NaN."""
        parts = (a.real, a.imag) if a.dtype.kind == "c" else (a,)
        return all(self.largest(part) <= bound for part in parts)

    @abstractmethod
    def frobenius_norm(self, a: Array) -> float:
        """Without overflow or underflow on the way."""

    def reduced_precision(self) -> AbstractContextManager[object]:
        """A block whose single-precision products may round their operands, if that is faster."""
        return nullcontext()

    @abstractmethod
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

    def gemm_lower(
        self,
        a: Array,
        b: Array,
        c: Array,
        alpha: complex,
        beta: complex,
        conj_a: bool,
        conj_b: bool,
        tops: Indices,
        patches: Patches,
    ) -> None:
        """`gemm` in some patches of c, and in column `j` only from row `tops[j]` down."""
        for top, bottom, left, right, crossed in patches.tolist():
            rows, cols = slice(top + crossed, bottom), slice(left, right)
            self.gemm(a[rows], b[:, cols], c[rows, cols], alpha, beta, conj_a, conj_b)
            if crossed:
                rows = slice(top, top + crossed)
                total = self.allocate((crossed, right - left), c.dtype)
                self.gemm(a[rows], b[:, cols], total, alpha, 0, conj_a, conj_b)
                self.copy(total, c[rows, cols], 1, beta, False, tops[cols] - top)

    syrk: Callable[..., None] | None = None
    """c = alpha a a^H + beta c in the lower triangle, if the backend has a kernel for that."""

    @abstractmethod
    def solve_triangular(
        self, t: Array, b: Array, *, lower: bool, unit: bool = False, conj: bool = False
    ) -> None:
        """b = t^-1 b, with t conjugated. Transposed views solve from the right."""

    def multiply_triangular(
        self, t: Array, b: Array, *, lower: bool, unit: bool = False, conj: bool = False
    ) -> None:
        """b = t b, with t conjugated. CuPy has no trmm, so this fills the other triangle."""
        n, old = len(t), self.allocate(b.shape, b.dtype)
        kept = self.allocate((n, n), t.dtype, zeroed=True)
        self.copy(t if lower else t.T, kept, tops=np.arange(n) + unit)
        self.copy(b, old)
        self.gemm(kept if lower else kept.T, old, b, 1, int(unit), conj)

    @abstractmethod
    def cholesky(self, a: Array) -> SupportsInt:
        """a = L L^H, in the lower triangle alone. Returns LAPACK's `info`; reading it may wait."""

    @abstractmethod
    def lu(self, a: Array) -> tuple[Indices, int]:
        """P a = L U by partial pivoting. Returns the zero-based swaps and LAPACK's `info`."""

    @abstractmethod
    def swap_rows(self, a: Array, swaps: Indices) -> None:
        """Swap row `i` with row `swaps[i]`, for each `i` in turn."""

    @abstractmethod
    def permute_rows(self, a: Array, order: Indices) -> None:
        """a = a[order]."""


def strips(array: Array, entries: int) -> Iterator[tuple[slice, slice]]:
    """Cut an array into pieces of at most so many entries, in the order of memory."""
    if array.strides[0] > array.strides[1]:
        yield from ((rows, cols) for cols, rows in strips(array.T, entries))
        return
    m, n = array.shape
    height = max(1, min(m, entries))
    width = entries // height
    for left in range(0, n, width):
        for top in range(0, m, height):
            yield slice(top, top + height), slice(left, left + width)
