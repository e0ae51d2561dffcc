"""cuBLAS and cuSOLVER, called in place on column-major views, on the current stream.

`cupy.cublas` and `cupy.linalg` copy views, so this calls the bindings beneath them.
"""

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas, cusolver

from commla.backend.base import Array
from commla.backend.blas import PREFIXES, leading_dimension

OPERATIONS = {b"N": cublas.CUBLAS_OP_N, b"T": cublas.CUBLAS_OP_T, b"C": cublas.CUBLAS_OP_C}
SIDES = {b"L": cublas.CUBLAS_SIDE_LEFT, b"R": cublas.CUBLAS_SIDE_RIGHT}
TRIANGLES = {b"L": cublas.CUBLAS_FILL_MODE_LOWER, b"U": cublas.CUBLAS_FILL_MODE_UPPER}
DIAGONALS = {False: cublas.CUBLAS_DIAG_NON_UNIT, True: cublas.CUBLAS_DIAG_UNIT}
DEFAULT_MATH, TF32_TENSOR_OP_MATH = 0, 3  # of cublasMath_t; CuPy has no name for the second


class Libraries:
    """Handles hold workspace, so streams that run at once each need their own.

    They are not CuPy's, whose pointer mode and precision the caller may have changed.
    """

    def __init__(self) -> None:
        self._blas, self._solver = cublas.create(), cusolver.create()

    def allow_tf32(self, allowed: bool) -> None:
        cublas.setMathMode(self._blas, TF32_TENSOR_OP_MATH if allowed else DEFAULT_MATH)

    def gemm(
        self, op_a: bytes, a: Array, op_b: bytes, b: Array, c: Array, alpha: complex, beta: complex
    ) -> None:
        k, scalars = a.shape[op_a == b"N"], np.array([alpha, beta], c.dtype)
        getattr(cublas, _named("gemm", c))(
            self._blas, OPERATIONS[op_a], OPERATIONS[op_b], *c.shape, k,
            scalars.ctypes.data, *_matrix(a), *_matrix(b), scalars[1:].ctypes.data, *_matrix(c),
        )  # fmt: skip

    def trsm(self, side: bytes, uplo: bytes, op: bytes, t: Array, b: Array, unit: bool) -> None:
        one = np.ones(1, b.dtype)
        getattr(cublas, _named("trsm", b))(
            self._blas, SIDES[side], TRIANGLES[uplo], OPERATIONS[op], DIAGONALS[bool(unit)],
            *b.shape, one.ctypes.data, *_matrix(t), *_matrix(b),
        )  # fmt: skip

    def potrf(self, a: Array) -> Array:
        """Of the lower triangle. Returns `info`, still on the device."""
        name, problem = _named("potrf", a), (self._solver, TRIANGLES[b"L"], len(a), *_matrix(a))
        work, info = _workspace(name, problem, a), cupy.zeros((), np.int32)
        getattr(cusolver, name)(*problem, work.data.ptr, work.size, info.data.ptr)
        return info

    def getrf(self, a: Array) -> Array:
        """Returns `info` and then the one-based swaps, still on the device."""
        name, problem = _named("getrf", a), (self._solver, *a.shape, *_matrix(a))
        work, outcome = _workspace(name, problem, a), cupy.zeros(1 + min(a.shape), np.int32)
        getattr(cusolver, name)(*problem, work.data.ptr, outcome[1:].data.ptr, outcome.data.ptr)
        return outcome


def _named(name: str, a: Array) -> str:
    return PREFIXES[a.dtype.char] + name


def _matrix(a: Array) -> tuple[int, int]:
    return a.data.ptr, leading_dimension(a)


def _workspace(name: str, problem: tuple[int, ...], a: Array) -> Array:
    return cupy.empty(max(1, getattr(cusolver, name + "_bufferSize")(*problem)), a.dtype)
