"""Small triangular blocks on the host: applying them, and inverting them where that is safe.

Compiled, since each panel of a factorization has several.
"""

from __future__ import annotations

from typing import Any, Literal

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, cfunc, declare, p_double, p_float
from cython.cimports import numpy as cnp
from numpy.typing import NDArray

from commla.backend import blas
from commla.backend.blas import INTEGER, triangular_operands
from commla.backend.gemm import gemm

cnp.import_array()

# OpenBLAS's trsm is much slower than its GEMM, so triangles are halved down to SOLVE_LEAF. Its trmm
# is nearly as fast as GEMM, so for many columns larger leaves are inverted, where that is safe.
SOLVE_LEAF, INVERSE_LEAF = declare(Index, 32), declare(Index, 64)
MANY_COLUMNS = declare(Index, 384)
MAX_AMPLIFICATION = declare(cython.double, 12)


def solve(
    t: cnp.ndarray, b: cnp.ndarray, *, lower: bint, unit: bint = False, conj: bint = False
) -> None:
    """b = t^-1 b, with t conjugated."""
    n, columns = t.shape[0], b.shape[1]
    if not n or not columns:
        return
    is_invertible: bint = columns >= MANY_COLUMNS and n <= INVERSE_LEAF
    if is_invertible and (inverse := safe_inverse(t, lower, unit)) is not None:
        apply_triangle("trmm", inverse, b, lower, False, conj)
    elif n > SOLVE_LEAF and columns > 1:
        half = (n + 2 * SOLVE_LEAF - 1) // (2 * SOLVE_LEAF) * SOLVE_LEAF
        first, second = slice(half), slice(half, n)
        if not lower:
            first, second = second, first
        solve(t[first, first], b[first], lower=lower, unit=unit, conj=conj)
        gemm(t[second, first], b[first], b[second], -1, 1, conj)
        solve(t[second, second], b[second], lower=lower, unit=unit, conj=conj)
    else:
        apply_triangle("trsm", t, b, lower, unit, conj)


def apply_triangle(
    name: Literal["trmm", "trsm"],
    t: NDArray[Any],
    b: NDArray[Any],
    lower: bool,
    unit: bool,
    conj: bool,
) -> None:
    """b = t b, or t^-1 b."""
    side, uplo, op, t, b = triangular_operands(t, b, lower, conj)
    diag = b"U" if unit else b"N"
    if side == b"L" and b.shape[1] == 1:
        blas.call(name[:-1] + "v", b.dtype, uplo, op, diag, len(t), t, b[:, 0], 1)
    else:
        blas.call(name, b.dtype, side, uplo, op, diag, *b.shape, 1.0, t, b)


def safe_inverse(t: NDArray[Any], lower: bool, unit: bool) -> NDArray[Any] | None:
    """The inverse of a triangle, unless solving with it would be much worse than substitution.

    A product with row j of the inverse errs by about eps |b| times that row's norm, and column j
    of the triangle carries the error into the residual.
    """
    op, stored = blas.operand(t, False)
    n, is_lower = len(t), lower == (op == b"N")
    inverse, info = np.zeros((n, n), t.dtype, "F"), np.zeros(1, INTEGER)
    blas.call("lacpy", t.dtype, b"L" if is_lower else b"U", n, n, stored, inverse)
    if unit:
        inverse.T.flat[:: n + 1] = 1
    norms = _squared_norms(inverse, op == b"N")
    blas.call("trtri", t.dtype, b"L" if is_lower else b"U", b"N", n, inverse, info)
    other_norms = _squared_norms(inverse, op != b"N")
    for j in range(cast(Index, n)):
        amplification = cast(p_double, norms.data)[j] * cast(p_double, other_norms.data)[j]
        if not 0 < amplification <= MAX_AMPLIFICATION * MAX_AMPLIFICATION:
            return None
    return None if info[0] else inverse if op == b"N" else inverse.T


@cfunc
def _squared_norms(square: cnp.ndarray, of_columns: bint) -> cnp.ndarray:
    """Of a contiguous column-major array's columns, or of its rows."""
    n, parts = square.shape[0], cast(Index, 2 if cnp.PyArray_ISCOMPLEX(square) else 1)
    norms: cnp.ndarray = np.zeros(n)
    is_single: bint = cnp.PyArray_ITEMSIZE(square) == 4 * parts
    for j in range(n):
        for i in range(n):
            for x in range((j * n + i) * parts, (j * n + i + 1) * parts):
                value: cython.double = (
                    cast(p_float, square.data)[x] if is_single else cast(p_double, square.data)[x]
                )
                cast(p_double, norms.data)[j if of_columns else i] += value * value
    return norms
