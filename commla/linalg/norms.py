"""Matrix norms, and the norms of rows and columns."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from commla.algorithms.planning import slab_bytes
from commla.algorithms.reductions import frobenius_norm, over_columns
from commla.algorithms.svd import singular_values
from commla.backend import Array
from commla.checks import Call, require_unmasked
from commla.matrix import DistMatrix
from commla.transfer.view import MatrixView

MATRIX_ORDERS = (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
SUM_BYTES = 48  # for each column sum, with the temporaries of its reduction


def norm(
    a: DistMatrix | NDArray[Any],
    ord: float | str | None = None,
    axis: int | tuple[int, int] | None = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Any:
    """A norm of the matrix, or of each row or column, with the same bits on every rank.

    No power on the way to it overflows or underflows.

    Parameters
    ----------
    a : DistMatrix or ndarray
        An ndarray goes to `scipy.linalg.norm`.
    ord : float or {"fro", "nuc"}, optional
        For the matrix: "fro" (the default), 1, -1, inf or -inf; or 2, -2 and "nuc", which take
        all singular values. Along an axis: any p.
    axis : int or pair of int, optional
        0 for the norms of the columns, and 1 for those of the rows.
    keepdims : bool
        Leave the reduced axes in the result, with length one.
    check_finite : bool
        Refuse infinities and NaNs.

    Returns
    -------
    float or ndarray

    Examples
    --------
    >>> import commla
    >>> commla.norm(commla.zeros((4, 2)) + 1e200, axis=0)
    array([2.e+200, 2.e+200])
    """
    if isinstance(a, np.ndarray):  # such as a residual, when the right-hand side was shared
        require_unmasked("a", a)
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


def matrix_norm(A: MatrixView, order: float | str | None) -> float:
    spectral = order in (2, -2, "nuc")
    if order in (None, "fro") or 0 in A.shape or (spectral and 1 in A.shape):
        return frobenius_norm(A)
    if spectral or not isinstance(order, float | int):
        s = singular_values(A if A.shape[0] >= A.shape[1] else A.H, overwrite=False)
        return float(s.sum() if order == "nuc" else s[0] if order == 2 else s[-1])
    # A few sums at a time: all of a tall matrix's row sums could outweigh a rank's share of it.
    A, extreme = A if abs(order) == 1 else A.T, np.max if order > 0 else np.min
    step = max(1, slab_bytes(A) // SUM_BYTES)
    slabs = (A[:, left : left + step] for left in range(0, A.shape[1], step))
    return float(extreme([extreme(_column_norms(slab, 1)) for slab in slabs]))


def _column_norms(A: MatrixView, p: float) -> NDArray[np.float64]:
    if p == 1:
        return over_columns(A, abs, "sum")
    if p == 0:
        return over_columns(A, lambda x: x != 0, "sum")
    if np.isinf(p):
        return over_columns(A, abs, "max" if p > 0 else "min").clip(min=0)
    return _p_norms(A, p)


@np.errstate(all="ignore")
def _p_norms(A: MatrixView, p: float) -> NDArray[np.float64]:
    """A second attempt, if the powers overflow or underflow, is in units of the dominant entry."""
    limits = np.finfo(np.float64)
    sums = over_columns(A, lambda x: _sizes(x) ** p, "sum")
    is_safe = (A.shape[0] * limits.tiny / limits.eps <= sums) & (sums < np.inf)
    if is_safe.all():
        return sums ** (1 / p)
    dominant = over_columns(A, _sizes, "max" if p > 0 else "min")
    units = np.where(~is_safe & (dominant > 0) & (dominant < np.inf), dominant, 1)
    sums = over_columns(A, lambda x, unit: (_sizes(x) / unit) ** p, "sum", by_column=[units])
    return units * sums ** (1 / p)


def _sizes(entries: Array) -> Array:
    return abs(entries).astype(np.float64, copy=False)
