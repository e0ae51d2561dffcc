"""cuBLAS and cuSOLVER as CuPy binds them: by pointer, with leading dimensions."""

import itertools
from functools import partial

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from . import streams
from .runtime import at

DTYPES = {"s": np.dtype("f"), "d": np.dtype("d"), "c": np.dtype("F"), "z": np.dtype("D")}
LOWER, LEFT = 0, 0
WORKSPACE = 7
TF32 = 3


class _Library:
    create = staticmethod(itertools.count(1).__next__)

    def __init__(self):
        self.math_modes = {}

    def __getattr__(self, name):
        """dgemm is _gemm for doubles. It checks its arguments now, and returns what runs later."""
        if name.endswith("_bufferSize"):
            return lambda *_: WORKSPACE
        prepare = partial(object.__getattribute__(self, "_" + name[1:]), DTYPES[name[0]])

        def call(handle, *args):
            self.rounds = self.math_modes.get(handle) == TF32 and name[0] in "sc"
            streams.current().submit(np.errstate(all="ignore")(prepare(*args)))

        return call

    def setMathMode(self, handle, mode):
        assert mode in (0, TF32)
        self.math_modes[handle] = mode


class Cublas(_Library):
    CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C = range(3)
    CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT = range(2)
    CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER = range(2)
    CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT = range(2)

    def _gemm(self, dtype, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        a = _matrix(a, (k, m) if op_a else (m, k), lda, dtype)
        b = _matrix(b, (n, k) if op_b else (k, n), ldb, dtype)
        c, scalars = _matrix(c, (m, n), ldc, dtype), (_scalar(alpha, dtype), _scalar(beta, dtype))
        gemm = get_blas_funcs("gemm", dtype=dtype)
        read = _as_tf32 if self.rounds else np.asarray
        return lambda: np.copyto(c, gemm(scalars[0], read(a), read(b), scalars[1], c, op_a, op_b))

    def _trsm(self, dtype, side, uplo, op, diag, m, n, alpha, t, ldt, b, ldb):
        t = _matrix(t, (m, m) if side == LEFT else (n, n), ldt, dtype)
        b, alpha = _matrix(b, (m, n), ldb, dtype), _scalar(alpha, dtype)
        trsm = get_blas_funcs("trsm", dtype=dtype)
        return lambda: np.copyto(b, trsm(alpha, t, b, side, uplo == LOWER, op, diag))


class Cusolver(_Library):
    def _potrf(self, dtype, uplo, n, a, lda, work, lwork, info):
        assert lwork == WORKSPACE
        a, info = _matrix(a, (n, n), lda, dtype), at(info, (1,), np.int32)

        def run():
            a[...], info[0] = get_lapack_funcs("potrf", dtype=dtype)(a, uplo == LOWER)

        return run

    def _getrf(self, dtype, m, n, a, lda, work, pivots, info):
        a, info = _matrix(a, (m, n), lda, dtype), at(info, (1,), np.int32)
        pivots = at(pivots, (min(m, n),), np.int32)

        def run():
            a[...], swaps, info[0] = get_lapack_funcs("getrf", dtype=dtype)(a)
            pivots[:] = swaps + 1

        return run


def _matrix(address, shape, leading, dtype):
    assert leading >= max(1, shape[0])
    return at(address, shape, dtype, (dtype.itemsize, leading * dtype.itemsize))


def _as_tf32(a):
    """With ten bits after the point."""
    bits = np.ascontiguousarray(a).view(np.uint32)
    return ((bits + 0x1000) & np.uint32(0xFFFFE000)).view(a.dtype)


def _scalar(address, dtype):
    return at(address, (1,), dtype)[0]
