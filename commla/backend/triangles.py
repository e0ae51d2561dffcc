"""Small triangular blocks on the host: applying them, and inverting them where that is safe."""

from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from commla.backend import blas
from commla.backend.blas import INTEGER, triangular_operands

MAX_AMPLIFICATION = 12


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
    n = len(t)
    inverse = np.zeros((n, n), t.dtype, order="F")
    np.copyto(inverse, t, where=_mask(n, lower))
    if unit:
        np.fill_diagonal(inverse, 1)
    column_norms = np.vecdot(inverse.T, inverse.T).real
    info = np.zeros(1, INTEGER)
    blas.call("trtri", t.dtype, b"L" if lower else b"U", b"N", n, inverse, info)
    amplification = (column_norms * np.vecdot(inverse, inverse).real).max()
    return inverse if info[0] == 0 and 0 < amplification <= MAX_AMPLIFICATION**2 else None


@cache
def _mask(n: int, lower: bool) -> NDArray[np.bool_]:
    return np.asfortranarray(np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T)
