"""SciPy's BLAS and LAPACK, called in place on strided views.

Compiled. `scipy.linalg.blas` has no leading dimensions and copies views, so this calls the function
pointers that SciPy exports for Cython. They are looked up as it runs, for either integer width.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, ccall, declare, p_char, p_double, p_float, p_int, p_longlong
from cython.cimports import numpy as cnp
from cython.cimports.cpython.pycapsule import PyCapsule_GetName, PyCapsule_GetPointer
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


def call(name: str, dtype: np.dtype[Any], *arguments: Any) -> None:
    """The routine for a dtype, such as zgemm for "gemm". It releases the GIL while it runs.

    Bytes are letters, a float or a complex is a scalar of the dtype, and an array is its address.
    A column-major matrix stands for its address and its leading dimension, as routines want both.
    """
    capsule = _CAPSULES[PREFIXES[dtype.char] + name]
    is_single: bint = dtype.char in ("f", "F")
    # Fortran takes everything by reference. Each value has two doubles of room.
    p, values, count = declare("void*[16]"), declare("double[32]"), declare(Index, 0)
    for argument in arguments:
        if count > 13:
            raise ValueError(f"too many arguments for {name}")
        if isinstance(argument, cnp.ndarray):
            p[count] = cast(cnp.ndarray, argument).data
            count += 1
            if cast(cnp.ndarray, argument).ndim == 1:
                continue
            argument = max(1, leading_dimension(argument))
        p[count] = value = values + 2 * count
        count += 1
        if isinstance(argument, bytes):
            p[count - 1] = cast(p_char, argument)
        elif isinstance(argument, int) and _HAS_LONG_INTEGERS:
            cast(p_longlong, value)[0] = argument
        elif isinstance(argument, int):
            cast(p_int, value)[0] = argument  # raises OverflowError from 2^31 on
        elif is_single:
            cast(p_float, value)[0], cast(p_float, value)[1] = argument.real, argument.imag
        else:
            cast(p_double, value)[0], cast(p_double, value)[1] = argument.real, argument.imag
    # In C's calling conventions a routine with fewer arguments ignores the rest.
    routine = cast(
        "void (*)(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*) noexcept nogil",  # noqa: E501
        PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)),
    )
    with cython.nogil:
        routine(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10], p[11], p[12])


@ccall
def is_column_major(a: Any) -> bint:
    """Whether BLAS can take any backend's array as it lies, with a leading dimension."""
    m, n, down, across = declare(Index), declare(Index), declare(Index), declare(Index)
    (m, n), (down, across), size = a.shape, a.strides, cast(Index, a.itemsize)
    return (m <= 1 or down == size) and (n <= 1 or (across >= m * size and across % size == 0))


@ccall
def leading_dimension(a: Any) -> Index:
    return a.strides[1] // a.itemsize if a.shape[1] > 1 else a.shape[0]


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
