"""Residuals from random probe vectors: O(n²) work in NumPy and plain MPI."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.linalg import norm

from benchmarks.cases import Operation
from benchmarks.operands import Array, Indices, Part

TOLERANCE = 1e-10

Mask = Callable[[Indices, Indices], Any]
LOWER: Mask = np.greater_equal
STRICTLY_LOWER: Mask = np.greater
UPPER: Mask = np.less_equal


def residual(
    operation: Operation, inputs: list[Part], result: Part, pivots: Indices | None
) -> float:
    """The relative error of `result`, which for a solve is the backward error."""
    a = inputs[0]
    x = _probe(result.shape[1])
    match operation:
        case "matmul":
            return _error(_times(result, x), _times(a, _times(inputs[1], x)))
        case "matmul_t":
            return _error(_times(result, x), _times(a, _times(inputs[1], x), transpose=True))
        case "redistribute":
            return _error(_times(result, x), _times(a, x))
        case "transpose":
            return _error(_times(result, x), _times(a, x, transpose=True))
        case "cholesky":
            y = _times(result, x, LOWER, transpose=True)
            return _error(_times(result, y, LOWER), _times(a, x))
        case "lu":
            assert pivots is not None
            y = _times(result, x, UPPER)
            order = _row_order(result, pivots)
            return _error(y + _times(result, y, STRICTLY_LOWER), _times(a, x)[order])
        case _:
            mask = LOWER if operation == "solve_triangular" else None
            y, z = _times(result, x), _probe(a.shape[1])
            gain = norm(_times(a, z, mask)) / norm(z)
            return float(norm(_times(a, y, mask) - _times(inputs[1], x)) / (gain * norm(y)))


def _probe(n: int) -> Array:
    return np.random.default_rng(n).standard_normal(n)


def _error(actual: Array, expected: Array) -> float:
    return float(norm(actual - expected) / norm(expected))


def _times(a: Part, x: Array, mask: Mask | None = None, *, transpose: bool = False) -> Array:
    """A x or Aᵀ x on every rank, from the entries (i, j) that `mask` keeps."""
    y = np.zeros(a.shape[1] if transpose else a.shape[0])
    for cols, strip in a.strips():
        kept = np.where(mask(a.rows, cols[:, None]).T, strip, 0) if mask else strip
        if transpose:
            y[cols] = x[a.rows] @ kept
        else:
            y[a.rows] += kept @ x[cols]
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, y)
    return y


def _row_order(lu: Part, pivots: Indices) -> Indices:
    swaps = np.zeros(lu.shape[0], dtype=np.intp)
    swaps[lu.rows] = pivots
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, swaps, op=MPI.MAX)
    order = list(range(len(swaps)))
    for i, j in enumerate(swaps.tolist()):
        order[i], order[j] = order[j], order[i]
    return np.array(order)
