"""The checked operations that turn a matrix into a number or a vector that every rank holds."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from commla.algorithms import reductions
from commla.checks import Call
from commla.transfer.view import MatrixView

Axes = int | tuple[int, ...] | None


def reduce(operation: str, a: object, axis: Axes, keepdims: bool) -> Any:
    """The "sum", "mean", "max" or "min" along axes."""
    adds = operation in ("sum", "mean")
    with Call(operation, a) as call:
        A = call.matrix("the matrix", a)
        axes = normalize_axis_tuple((0, 1) if axis is None else axis, 2)
        call.depends_on(axis=axes)
        count = math.prod(A.shape[side] for side in axes)
        if not axes:
            raise ValueError("axis must name at least one axis")
        if not adds and A.dtype.kind == "c":
            raise TypeError(f"complex numbers have no {operation}: take that of abs(A)")
        if not adds and count == 0:
            raise ValueError(f"zero-size array to reduction operation {operation}imum")
    # For a single number, the shorter of the two vectors is the one that ranks exchange.
    M = A.T if axes == (1,) or (len(axes) == 2 and A.shape[0] < A.shape[1]) else A
    step = "sum" if adds else operation
    wide = np.result_type(A.dtype, np.float64)
    values = reductions.over_columns(M, lambda x: x.astype(wide, copy=False), step, wide)
    with np.errstate(all="ignore"):
        values = getattr(values, step)() if len(axes) == 2 else values
        values = values / count if operation == "mean" else values
        values = (values.conj() if A.conj else values).astype(A.dtype)
    return np.expand_dims(values, axes) if keepdims else values


def trace(a: object, offset: int) -> Any:
    return diagonal(a, offset, "trace").sum()


def diagonal(a: object, offset: int, name: str = "diagonal") -> NDArray[Any]:
    with Call(name, a) as call:
        A = from_diagonal(call, call.matrix("a", a), offset)
    return reductions.diagonal(A)


def from_diagonal(call: Call, A: MatrixView, offset: int) -> MatrixView:
    """The view whose main diagonal is diagonal `offset` of A."""
    call.depends_on(offset=(offset := operator.index(offset)))
    return A[max(0, -offset) :, max(0, offset) :]
