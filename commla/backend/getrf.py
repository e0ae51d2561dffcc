"""LU by partial pivoting on the host, right also where a pivot is subnormal.

OpenBLAS's getrf reports the swap for such a pivot, but neither makes all of it nor divides by the
pivot. That cannot be foreseen or undone. So getrf gets a narrow panel at a time, of which a copy
is kept, and a panel with such a pivot is factored again in NumPy.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.backend import blas
from commla.backend.base import Backend
from commla.backend.blas import INTEGER

Array = NDArray[Any]

SAVED_BYTES = 256 << 10  # a copy that stays in cache
MIN_WIDTH = 32
SMALLEST_NORMAL = {char: float(np.finfo(char).tiny) for char in "fdFD"}


def factor(backend: Backend, a: Array) -> Array:
    """P a = L U, in place in a column-major array that isn't empty. Returns zero-based swaps."""
    m, n = a.shape
    if m >= n and (n <= MIN_WIDTH or a.nbytes <= SAVED_BYTES):
        return _factor_panel(a)
    k = min(m, -(-n // (2 * MIN_WIDTH)) * MIN_WIDTH)
    left, right = a[:, :k], a[:, k:]
    first = factor(backend, left)
    # U12 = L11^-1 A12
    backend.swap_rows(right, first)
    backend.solve_triangular(left[:k], right[:k], lower=True, unit=True)
    if k == m:
        return first
    # L22 U22 = A22 - L21 U12
    backend.gemm(left[k:], right[:k], right[k:], -1, 1)
    second = factor(backend, right[k:])
    backend.swap_rows(left[k:], second)
    return np.concatenate([first, second + k])


def _factor_panel(a: Array) -> Array:
    saved, swaps, info = a.copy("F"), np.zeros(a.shape[1], INTEGER), np.zeros(1, INTEGER)
    blas.call("getrf", a.dtype, *a.shape, a, swaps, info)
    # The entry that stands in a skipped pivot's place is no larger than it, and may be zero.
    sizes, least = abs(a.diagonal()), 2 * SMALLEST_NORMAL[a.dtype.char]
    suspects = () if min(sizes.tolist()) >= least else np.flatnonzero(sizes < least)
    if not any(a[j:, j].any() or swaps[j] != j + 1 for j in suspects):
        return swaps - 1
    a[...] = saved
    return _factor_by_columns(a)


@np.errstate(all="ignore")
def _factor_by_columns(a: Array) -> Array:
    swaps = np.zeros(a.shape[1], INTEGER)
    for j in range(a.shape[1]):
        swaps[j] = i = j + int(abs(a[j:, j]).argmax())
        a[[i, j]] = a[[j, i]]
        if a[j, j] != 0:
            a[j + 1 :, j] = quotient(a[j + 1 :, j], a[j, j])
            a[j + 1 :, j + 1 :] -= np.outer(a[j + 1 :, j], a[j, j + 1 :])
    return swaps


def quotient(column: Array, pivot: Any) -> Array:
    """column / pivot. A complex division takes a reciprocal, which a subnormal makes infinite."""
    limits = np.finfo(column.dtype)
    lift = 1 / float(limits.eps) if abs(pivot) < limits.tiny else 1
    quotients: Array = (column * lift) / (pivot * lift)
    return quotients
