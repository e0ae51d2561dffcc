"""SciPy's BLAS and LAPACK, called in place on strided views.

`scipy.linalg.blas` has no leading dimensions and copies views, so this calls the function
pointers that SciPy exports for Cython.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cython_blas, cython_lapack

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CAPSULES = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
_pointer_at, _HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__
PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}

# A capsule's name is its C signature, which tells an ILP64 build from the usual one.
INTEGER = np.dtype(np.int32 if b" int *" in _capsule_name(_CAPSULES["dgemm"]) else np.int64)

integer = struct.Struct(INTEGER.char).pack
"""An integer argument. Fortran takes everything by reference, and ctypes passes bytes so."""


@lru_cache(maxsize=64)
def scalar(value: complex, dtype: np.dtype[Any]) -> bytes:
    return np.array(value, dtype).tobytes()


@cache
def routine(name: str, dtype: np.dtype[Any]) -> Callable[..., None]:
    """The routine for a dtype, such as zgemm for "gemm". It releases the GIL while it runs."""
    capsule = _CAPSULES[PREFIXES[dtype.char] + name]
    signature = _capsule_name(capsule)
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * signature.count(b"*"))
    return prototype(_capsule_pointer(capsule, signature))


def is_column_major(a: NDArray[Any]) -> bool:
    """Whether BLAS can take `a` as it lies, with a leading dimension."""
    (m, n), (down, across), size = a.shape, a.strides, a.itemsize
    return (m <= 1 or down == size) and (n <= 1 or (across >= m * size and across % size == 0))


def leading_dimension(a: NDArray[Any]) -> int:
    return a.strides[1] // a.itemsize if a.shape[1] > 1 else a.shape[0]


def address(a: NDArray[Any]) -> int:
    """`a.ctypes.data`, ten times as fast: NumPy's C ABI has it right after the object's header."""
    return _pointer_at(id(a) + _HEADER_BYTES).value


def matrix(a: NDArray[Any]) -> tuple[int, bytes]:
    """The address and the leading dimension of a column-major array."""
    return address(a), integer(leading_dimension(a))


def operand(a: NDArray[Any], conj: bool) -> tuple[bytes, NDArray[Any]]:
    """The BLAS operation, and the column-major array that it turns into `a` or its conjugate."""
    if conj and a.dtype.kind == "c":
        if is_column_major(a.T):
            return b"C", a.T
        return b"N", a.T.conj().T  # BLAS cannot conjugate without transposing
    return (b"N", a) if is_column_major(a) else (b"T", a.T)


def triangular_operands(
    t: NDArray[Any], b: NDArray[Any], lower: bool, conj: bool
) -> tuple[bytes, bytes, bytes, NDArray[Any], NDArray[Any]]:
    """The side, triangle, operation and column-major arrays with which BLAS applies `t` to `b`."""
    side = b"L"
    if not is_column_major(b):  # b^T = b^T t^T
        side, t, b, lower = b"R", t.T, b.T, not lower
    op, t = operand(t, conj)
    return side, b"L" if lower == (op == b"N") else b"U", op, t, b
