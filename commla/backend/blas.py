"""SciPy's BLAS and LAPACK, called in place on strided views.

Compiled. `scipy.linalg.blas` has no leading dimensions and copies views, so this calls the function
pointers that SciPy exports for Cython. They are looked up as it runs, for either integer width.
"""

from __future__ import annotations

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
)
from cython.cimports import numpy as cnp
from cython.cimports.cpython.pycapsule import PyCapsule_GetName, PyCapsule_GetPointer
from cython.cimports.cpython.time import perf_counter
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
TOO_LARGE = "this BLAS takes sizes below 2^31, got {:,}"

SECONDS = np.zeros(1)  # that this process has spent in the routines
_seconds = declare(p_double, cast(p_double, cast(cnp.ndarray, SECONDS).data))


def call(name: str, dtype: np.dtype[Any], *arguments: Any) -> None:
    """The routine for a dtype, such as zgemm for "gemm". It releases the GIL while it runs.

    Bytes are letters, a float or a complex is a scalar of the dtype, and an array is its address.
    A column-major matrix stands for its address and its leading dimension, as routines want both.
    """
    is_single: bint = cast(cnp.dtype, dtype).type_num in (cnp.NPY_FLOAT, cnp.NPY_CFLOAT)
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
    _run(address(PREFIXES[dtype.char] + name), p)


@ccall
def address(name: str) -> cython.size_t:
    """Of a routine such as "dgemm"."""
    capsule = _CAPSULES[name]
    return cast(cython.size_t, PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)))


@cfunc
def _run(routine_address: cython.size_t, p: cython.pp_void) -> cython.void:
    """In C's calling conventions, a routine with fewer than 13 arguments ignores the rest."""
    routine = cast(
        "void (*)(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*) noexcept nogil",  # noqa: E501
        routine_address,
    )
    start = perf_counter()
    with cython.nogil:
        routine(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10], p[11], p[12])
    _seconds[0] += perf_counter() - start


@cfunc
def _integer(room: p_double, value: Index) -> cython.p_void:
    if _HAS_LONG_INTEGERS:
        cast(p_longlong, room)[0] = value
    elif value < 2147483648:
        cast(p_int, room)[0] = value
    else:
        raise OverflowError(TOO_LARGE.format(value))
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
        size: Index = cnp.PyArray_ITEMSIZE(host)
    else:
        (m, n), (down, across), size = a.shape, a.strides, a.itemsize
    return (m <= 1 or down == size) and (n <= 1 or (across >= m * size and across % size == 0))


@ccall
def leading_dimension(a: Any) -> Index:
    if isinstance(a, cnp.ndarray):
        host: cnp.ndarray = a
        return host.strides[1] // cnp.PyArray_ITEMSIZE(host) if host.shape[1] > 1 else host.shape[0]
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
