"""Matrix norms, and the norms of rows and columns."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from commla.algorithms.reductions import frobenius_norm, over_columns
from commla.algorithms.slabs import slab_bytes
from commla.algorithms.svd import tall_svd
from commla.checks import Call
from commla.comm.shards import Shards
from commla.matrix import DistMatrix

MATRIX_ORDERS = (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
SUM_BYTES = 48  # for each column sum, with the temporaries of its reduction


def norm(
    a: DistMatrix | NDArray[Any],
    ord: float | str | None = None,
    axis: int | tuple[int, int] | None = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Any:
    """A norm, with the same bits on every rank.

    Of the matrix: "fro" (the default), 1, -1, inf or -inf; or 2, -2 and "nuc", for which one rank
    takes the SVD of a triangle of order `min(a.shape)`. With an integer `axis`, a NumPy vector of
    the p-norms of the columns (0) or the rows (1).
    """
    if isinstance(a, np.ndarray):  # such as a residual, when the right-hand side was shared
        return scipy.linalg.norm(a, ord, axis, keepdims, check_finite)
    with Call("norm", a) as call:
        A = call.matrix("a", a)
        axes = normalize_axis_tuple((0, 1) if axis is None else axis, 2)
        order = ord if ord is None or isinstance(ord, str) else float(ord)
        call.depends_on(ord=order, axis=axes)
        if len(axes) == 1 and isinstance(order, str):
            raise ValueError(f"Invalid norm order {ord!r} for vectors")
        if len(axes) != 1 and order not in MATRIX_ORDERS:
            raise ValueError(f"Invalid norm order {ord!r} for matrices")
        if check_finite:
            call.finite(A)
    A = A.T if axes[0] else A
    if len(axes) == 2:
        value = matrix_norm(A, order)
        return np.full((1, 1), value) if keepdims else value
    norms = _column_norms(A, 2 if order is None else float(order)).astype(np.finfo(A.dtype).dtype)
    return np.expand_dims(norms, axes) if keepdims else norms


def matrix_norm(A: Shards, order: float | str | None) -> float:
    spectral = order in (2, -2, "nuc")
    if order in (None, "fro") or 0 in A.shape or (spectral and 1 in A.shape):
        return frobenius_norm(A)
    if spectral or not isinstance(order, float | int):
        s = tall_svd(A if A.shape[0] >= A.shape[1] else A.H, overwrite=False).s
        return float(s.sum() if order == "nuc" else s[0] if order == 2 else s[-1])
    # A few sums at a time: all of a tall matrix's row sums could outweigh a rank's share of it.
    A, extreme = A if abs(order) == 1 else A.T, np.max if order > 0 else np.min
    step = max(1, slab_bytes(A) // SUM_BYTES)
    slabs = (A[:, left : left + step] for left in range(0, A.shape[1], step))
    return float(extreme([extreme(_column_norms(slab, 1)) for slab in slabs]))


def _column_norms(A: Shards, p: float) -> NDArray[np.float64]:
    if p == 1:
        return over_columns(A, abs, "sum")
    if p == 0:
        return over_columns(A, lambda x: x != 0, "sum")
    if np.isinf(p):
        return over_columns(A, abs, "max" if p > 0 else "min").clip(min=0)
    return over_columns(A, lambda x: abs(x).astype(np.float64) ** p, "sum") ** (1 / p)
