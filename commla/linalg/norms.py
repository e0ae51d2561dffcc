"""Matrix norms, and the norms of rows and columns."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from commla.algorithms.reductions import frobenius_norm, over_columns
from commla.checks import Call
from commla.comm.shards import Shards
from commla.matrix import DistMatrix

MATRIX_ORDERS = (None, "fro", 1, -1, np.inf, -np.inf)


def norm(
    a: DistMatrix,
    ord: float | str | None = None,
    axis: int | tuple[int, int] | None = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Any:
    """A norm, with the same bits on every rank.

    Of the matrix: "fro" (the default), 1, -1, inf or -inf, and 2 for a single row or column. With
    an integer `axis`, a NumPy vector of the p-norms of the columns (0) or the rows (1).
    """
    with Call("norm", a) as call:
        A = call.matrix("a", a)
        axes = normalize_axis_tuple((0, 1) if axis is None else axis, 2)
        order = ord if ord is None or isinstance(ord, str) else float(ord)
        call.depends_on(ord=order, axis=axes)
        if len(axes) == 1 and isinstance(order, str):
            raise ValueError(f"Invalid norm order {ord!r} for vectors")
        if len(axes) != 1 and order not in MATRIX_ORDERS and not (order == 2 and 1 in A.shape):
            raise ValueError(
                f"Invalid norm order {ord!r}: a matrix takes 'fro', 1, -1, inf or -inf"
            )
        if check_finite:
            call.finite(A)
    A = A.T if axes[0] else A
    if len(axes) == 2:
        value = matrix_norm(A, order)
        return np.full((1, 1), value) if keepdims else value
    norms = _column_norms(A, 2 if order is None else float(order)).astype(np.finfo(A.dtype).dtype)
    return np.expand_dims(norms, axes) if keepdims else norms


def matrix_norm(A: Shards, order: float | str | None) -> float:
    if order is None or isinstance(order, str) or order == 2:
        return frobenius_norm(A)
    sums = _column_norms(A if abs(order) == 1 else A.T, 1)
    return float((sums.max() if order > 0 else sums.min()) if sums.size else 0)


def _column_norms(A: Shards, p: float) -> NDArray[np.float64]:
    if p == 1:
        return over_columns(A, abs, "sum")
    if p == 0:
        return over_columns(A, lambda x: x != 0, "sum")
    if np.isinf(p):
        return over_columns(A, abs, "max" if p > 0 else "min").clip(min=0)
    return over_columns(A, lambda x: abs(x).astype(np.float64) ** p, "sum") ** (1 / p)
