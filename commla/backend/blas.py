"""SciPy's BLAS and LAPACK, called in place on strided views.

Compiled. `scipy.linalg.blas` has no leading dimensions and copies views, so this calls the function
pointers that SciPy exports for Cython. They are looked up as it runs, for either integer width.
"""

from __future__ import annotations

from time import perf_counter
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import (
    bint,
    cast,
    ccall,
    cfunc,
    declare,
    p_char,
    p_double,
    p_float,
    p_int,
    p_longlong,
    p_Py_ssize_t,
)
from cython.cimports import numpy as cnp
from cython.cimports.cpython.pycapsule import PyCapsule_GetName, PyCapsule_GetPointer
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray
from scipy.linalg import cython_blas, cython_lapack

cnp.import_array()

_CAPSULES = declare(dict, cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)
PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}

# A capsule's name is its C signature, which tells an ILP64 build from the usual one.
_HAS_LONG_INTEGERS = declare(
    bint, b" int *" not in cast(bytes, PyCapsule_GetName(_CAPSULES["dgemm"]))
)
INTEGER = np.dtype(np.int64 if _HAS_LONG_INTEGERS else np.int32)
_seconds = declare(cython.double, 0)


def call(name: str, dtype: np.dtype[Any], *arguments: Any) -> None:
    """The routine for a dtype, such as zgemm for "gemm". It releases the GIL while it runs.

    Bytes are letters, a float or a complex is a scalar of the dtype, and an array is its address.
    A column-major matrix stands for its address and its leading dimension, as routines want both.
    """
    is_single: bint = dtype.char in ("f", "F")
    # Fortran takes everything by reference. Each value has two doubles of room.
    p = declare("void*[16]")
    values, count = declare("double[32]"), declare(Index, 0)
    for argument in arguments:
        if count > 12:
            raise ValueError(f"too many arguments for {name}")
        if isinstance(argument, cnp.ndarray):
            p[count] = cast(cnp.ndarray, argument).data
            if cast(cnp.ndarray, argument).ndim == 2:
                count += 1
                p[count] = _integer(values + 2 * count, max(1, leading_dimension(argument)))
        elif isinstance(argument, bytes):
            p[count] = cast(p_char, argument)
        elif isinstance(argument, int):
            p[count] = _integer(values + 2 * count, argument)
        else:
            p[count] = _scalar(values + 2 * count, argument, is_single)
        count += 1
    _run(_routine(name, dtype), p)


def gemm_lower(
    a: cnp.ndarray,
    b: cnp.ndarray,
    c: cnp.ndarray,
    alpha: complex,
    beta: complex,
    conj_a: bint,
    conj_b: bint,
    tops: cnp.ndarray,
    patches: cnp.ndarray,
) -> None:
    """`Backend.gemm_lower`, with one GEMM for each patch.

    What that overwrites above the diagonal is put back before any signal handler can run.
    """
    if not patches.shape[0]:
        return
    is_flipped: bint = not is_column_major(c)  # c^T = b^T a^T
    depth, size, dtype = a.shape[1], cast(Index, cnp.PyArray_ITEMSIZE(c)), c.dtype
    (op_a, a), (op_b, b) = (
        (operand(b.T, conj_b), operand(a.T, conj_a))
        if is_flipped
        else (operand(a, conj_a), operand(b, conj_b))
    )
    z: cnp.ndarray = c.T if is_flipped else c
    a_step, b_step = a.strides[0 if op_a == b"N" else 1], b.strides[1 if op_b == b"N" else 0]
    p = declare("void*[13]")
    routine, values = _routine("gemm", dtype), declare("double[26]")
    p[0], p[1], p[4] = cast(p_char, op_a), cast(p_char, op_b), _integer(values + 8, depth)
    p[5] = _scalar(values + 10, alpha, dtype.char in ("f", "F"))
    p[10] = _scalar(values + 20, beta, dtype.char in ("f", "F"))
    p[7] = _integer(values + 14, max(1, leading_dimension(a)))
    p[9] = _integer(values + 18, max(1, leading_dimension(b)))
    p[12] = _integer(values + 24, max(1, leading_dimension(z)))
    most: Index = 0
    for x in range(patches.shape[0]):
        patch = cast(p_Py_ssize_t, patches.data) + 5 * x
        most = max(most, patch[4] * (patch[3] - patch[2]))
    saved = bytearray(most * size)
    for x in range(patches.shape[0]):
        patch = cast(p_Py_ssize_t, patches.data) + 5 * x
        rows, cols = (patch + 2, patch) if is_flipped else (patch, patch + 2)
        p[2], p[3] = (
            _integer(values + 4, rows[1] - rows[0]),
            _integer(values + 6, cols[1] - cols[0]),
        )
        p[6], p[8] = a.data + rows[0] * a_step, b.data + cols[0] * b_step
        p[11] = z.data + rows[0] * z.strides[0] + cols[0] * z.strides[1]
        _keep_above(c, is_flipped, cast(p_Py_ssize_t, tops.data), patch, saved, False)
        _run(routine, p)
        _keep_above(c, is_flipped, cast(p_Py_ssize_t, tops.data), patch, saved, True)


@cfunc
def _keep_above(
    c: cnp.ndarray,
    by_rows: bint,
    tops: p_Py_ssize_t,
    patch: p_Py_ssize_t,
    saved: p_char,
    back: bint,
) -> cython.void:
    """Save a patch's entries above the tops, or put them back."""
    top, left, right, crossed = patch[0], patch[2], patch[3], patch[4]
    size, j = cast(Index, cnp.PyArray_ITEMSIZE(c)), left
    for line in range(crossed if by_rows else right - left if crossed else 0):
        if by_rows:
            while j < right and tops[j] <= top + line:
                j += 1
            i, count = top + line, right - j
        else:
            i, j, count = top, left + line, min(crossed, tops[left + line] - top)
        entries = c.data + i * c.strides[0] + j * c.strides[1]
        memcpy(entries if back else saved, saved if back else entries, count * size)
        saved += count * size


@cfunc
def _routine(name: str, dtype: np.dtype[Any]) -> cython.p_void:
    capsule = _CAPSULES[PREFIXES[dtype.char] + name]
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


@cfunc
def _run(address: cython.p_void, p: cython.pp_void) -> cython.void:
    """In C's calling conventions, a routine with fewer than 13 arguments ignores the rest."""
    global _seconds
    routine = cast(
        "void (*)(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*) noexcept nogil",  # noqa: E501
        address,
    )
    start = cast(cython.double, perf_counter())
    with cython.nogil:
        routine(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10], p[11], p[12])
    _seconds += cast(cython.double, perf_counter()) - start


def seconds_so_far() -> float:
    """That this process has spent in the routines."""
    return _seconds


@cfunc
def _integer(room: p_double, value: Index) -> cython.p_void:
    if _HAS_LONG_INTEGERS:
        cast(p_longlong, room)[0] = value
    elif value < 2147483648:
        cast(p_int, room)[0] = value
    else:
        raise OverflowError(f"this BLAS takes sizes below 2^31, got {value:,}")
    return room


@cfunc
def _scalar(room: p_double, value: complex, is_single: bint) -> cython.p_void:
    if is_single:
        cast(p_float, room)[0], cast(p_float, room)[1] = value.real, value.imag
    else:
        room[0], room[1] = value.real, value.imag
    return room


@ccall
def is_column_major(a: Any) -> bint:
    """Whether BLAS can take any backend's array as it lies, with a leading dimension."""
    m, n, down, across = declare(Index), declare(Index), declare(Index), declare(Index)
    if isinstance(a, cnp.ndarray) and cast(cnp.ndarray, a).ndim == 2:
        host: cnp.ndarray = a
        m, n, down, across = host.shape[0], host.shape[1], host.strides[0], host.strides[1]
    else:
        (m, n), (down, across) = a.shape, a.strides
    size: Index = a.itemsize
    return (m <= 1 or down == size) and (n <= 1 or (across >= m * size and across % size == 0))


@ccall
def leading_dimension(a: Any) -> Index:
    return a.strides[1] // a.itemsize if a.shape[1] > 1 else a.shape[0]


@ccall
def operand(a: NDArray[Any], conj: bint) -> tuple[bytes, NDArray[Any]]:
    """The BLAS operation, and the column-major array that it turns into `a` or its conjugate."""
    if conj and a.dtype.kind == "c":
        if is_column_major(a.T):
            return b"C", a.T
        return b"N", a.T.conj().T  # BLAS cannot conjugate without transposing
    return (b"N", a) if is_column_major(a) else (b"T", a.T)


def triangular_operands(
    t: NDArray[Any], b: NDArray[Any], lower: bint, conj: bint
) -> tuple[bytes, bytes, bytes, NDArray[Any], NDArray[Any]]:
    """The side, triangle, operation and column-major arrays with which BLAS applies `t` to `b`."""
    side = b"L"
    if not is_column_major(b):  # b^T = b^T t^T
        side, t, b, lower = b"R", t.T, b.T, not lower
    op, t = operand(t, conj)
    return side, b"L" if lower == (op == b"N") else b"U", op, t, b
