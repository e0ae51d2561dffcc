"""LU by partial pivoting on the host, right also where a pivot is subnormal.

OpenBLAS's getrf reports the swap for such a pivot, but neither makes all of it nor divides by the
pivot. That cannot be foreseen or undone. So getrf gets a narrow panel at a time, of which a copy
is kept, and a panel with such a pivot is factored again in NumPy.

Compiled, as a tournament waits for two of these in each step.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, cfunc, declare, p_double, p_float, p_int, p_Py_ssize_t
from cython.cimports import numpy as cnp
from cython.cimports.libc.float import DBL_MIN, FLT_MIN
from cython.cimports.libc.math import fabs, hypot
from numpy.typing import NDArray

from commla.backend import blas
from commla.backend.blas import INTEGER, is_column_major
from commla.backend.copy import copy
from commla.backend.gemm import gemm
from commla.backend.swaps import swap_rows
from commla.backend.triangles import solve

cnp.import_array()

Array = NDArray[Any]

SAVED_BYTES = declare(Index, 512 << 10)  # a copy that stays in cache
MIN_WIDTH = declare(Index, 32)


def lu(a: cnp.ndarray) -> tuple[Array, int]:
    """`Backend.lu`."""
    swaps: cnp.ndarray = np.empty(min(a.shape[0], a.shape[1]), np.int64)
    if not swaps.shape[0]:
        return swaps, 0
    if is_column_major(a):
        _factor(a, swaps)
    else:
        copy(a, columns := np.empty_like(a, order="F"))
        _factor(columns, swaps)
        copy(columns, a)
    for j in range(swaps.shape[0]):
        if _size_on_diagonal(a, j) == 0:
            return swaps, j + 1
    return swaps, 0


@cfunc
def _factor(a: cnp.ndarray, swaps: cnp.ndarray) -> cython.void:
    """P a = L U, in place in a column-major array that isn't empty."""
    m, n = a.shape[0], a.shape[1]
    if m >= n and (n <= MIN_WIDTH or cnp.PyArray_NBYTES(a) <= SAVED_BYTES):
        _factor_panel(a, swaps)
        return
    k = min(m, (n + 2 * MIN_WIDTH - 1) // (2 * MIN_WIDTH) * MIN_WIDTH)
    left, right, first, second = a[:, :k], a[:, k:], swaps[:k], swaps[k:]
    _factor(left, first)
    # U12 = L11^-1 A12
    swap_rows(right, first)
    solve(left[:k], right[:k], lower=True, unit=True)
    if k == m:
        return
    # L22 U22 = A22 - L21 U12
    gemm(left[k:], right[:k], right[k:], -1, 1)
    _factor(right[k:], second)
    swap_rows(left[k:], second)
    for j in range(k, swaps.shape[0]):
        cast(p_Py_ssize_t, swaps.data)[j] += k


@cfunc
def _factor_panel(a: cnp.ndarray, swaps: cnp.ndarray) -> cython.void:
    m, n = a.shape[0], a.shape[1]
    saved, found = np.empty((n, m), a.dtype).T, cast(cnp.ndarray, np.empty(n + 1, INTEGER))
    copy(a, saved)
    blas.call("getrf", a.dtype, m, n, a, found, found[n:])
    places, is_wide = cast(p_Py_ssize_t, swaps.data), cast(bint, cnp.PyArray_ITEMSIZE(found) == 8)
    for j in range(n):
        places[j] = (
            cast(p_Py_ssize_t, found.data)[j] if is_wide else cast(p_int, found.data)[j]
        ) - 1
    # The entry that stands in a skipped pivot's place is no larger than it, and may be zero.
    least = 2 * (FLT_MIN if _is_single(a) else DBL_MIN)
    for j in range(n):
        if _size_on_diagonal(a, j) < least and (places[j] != j or a[j:, j].any()):
            copy(saved, a)
            _factor_by_columns(a, swaps)
            return


@cfunc
@cython.exceptval(check=False)
def _is_single(a: cnp.ndarray) -> bint:
    return cnp.PyArray_TYPE(a) in (cnp.NPY_FLOAT, cnp.NPY_CFLOAT)


@cfunc
@cython.exceptval(check=False)
def _size_on_diagonal(a: cnp.ndarray, j: Index) -> cython.double:
    entry = a.data + j * (a.strides[0] + a.strides[1])
    singles, doubles = cast(p_float, entry), cast(p_double, entry)
    if cnp.PyArray_ISCOMPLEX(a):
        return hypot(singles[0], singles[1]) if _is_single(a) else hypot(doubles[0], doubles[1])
    return fabs(singles[0] if _is_single(a) else doubles[0])


@np.errstate(all="ignore")
def _factor_by_columns(a: Array, swaps: Array) -> None:
    for j in range(a.shape[1]):
        swaps[j] = i = j + int(abs(a[j:, j]).argmax())
        a[[i, j]] = a[[j, i]]
        if a[j, j] != 0:
            a[j + 1 :, j] = quotient(a[j + 1 :, j], a[j, j])
            a[j + 1 :, j + 1 :] -= np.outer(a[j + 1 :, j], a[j, j + 1 :])


def quotient(column: Array, pivot: Any) -> Array:
    """column / pivot. A complex division takes a reciprocal, which a subnormal makes infinite."""
    limits = np.finfo(column.dtype)
    lift = 1 / float(limits.eps) if abs(pivot) < limits.tiny else 1
    quotients: Array = (column * lift) / (pivot * lift)
    return quotients


def is_bounded(a: cnp.ndarray, bound: cython.double) -> bool:
    """`Backend.is_bounded`."""
    count: Index = a.shape[0] * (2 if cnp.PyArray_ISCOMPLEX(a) else 1)
    within, single_bound = declare(Index, 0), cast(cython.float, bound)
    if not is_column_major(a):
        raise ValueError("expected a column-major array")
    for j in range(a.shape[1]):
        singles, doubles = (
            cast(p_float, a.data + j * a.strides[1]),
            cast(p_double, a.data + j * a.strides[1]),
        )
        if _is_single(a):
            for i in range(count):
                within += fabs(singles[i]) <= single_bound
        else:
            for i in range(count):
                within += fabs(doubles[i]) <= bound
    return within == count * a.shape[1]
