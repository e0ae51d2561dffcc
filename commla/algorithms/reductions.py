"""Small results from a whole matrix, with the same bits on every rank."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.backend import Array
from commla.comm.shards import Shards

_COMBINERS = {"sum": (np.add, 0.0), "max": (np.maximum, 0.0), "min": (np.minimum, np.inf)}


def diagonal(A: Shards) -> NDArray[Any]:
    values = np.zeros(min(A.shape), A.dtype)
    for array, i, j, positions in A.diagonal_entries():
        values[positions] = A.backend.to_host(array[i, j])
    values = A.context.combine(values, "sum")
    return values.conj() if A.conj else values


def frobenius_norm(A: Shards) -> float:
    """Norms of parts are joined by hypot, which cannot overflow or underflow on the way."""
    mine = math.hypot(*map(A.backend.frobenius_norm, A.cells.values()))
    return math.hypot(*A.context.from_all(mine))


def over_columns(A: Shards, measure: Callable[[Array], Array], operation: str) -> NDArray[Any]:
    """The "sum", "max" or "min" down each column of `measure`, which is never negative."""
    combiner, start = _COMBINERS[operation]
    totals = np.full(A.shape[1], start)
    with np.errstate(all="ignore"):
        for _, cols, array in A.blocks():
            for strip in A.backend.strips(array):
                part = getattr(measure(array[strip]), operation)(axis=0)
                at = cols[strip[1]]
                totals[at] = combiner(totals[at], A.backend.to_host(part))
    if operation == "sum":
        return A.context.combine(totals, operation)
    # MPI's max and min may drop a NaN, but not a sum of zeros and NaNs.
    nans = A.context.combine(np.where(np.isnan(totals), np.nan, 0), "sum")
    return np.asarray(A.context.combine(totals, operation) + nans)


def hermitian_norm(A: Shards) -> float:
    """The 1-norm of the Hermitian matrix whose lower triangle is that of `A`."""
    totals = np.zeros(A.shape[1])
    with np.errstate(all="ignore"):
        for rows, cols, array in A.blocks():
            for i, j in A.backend.strips(array):
                if rows[i][-1] >= cols[j][0]:
                    sizes = abs(A.backend.to_host(array[i, j]))
                    totals[cols[j]] += sizes.sum(axis=0, where=rows[i, None] >= cols[j])
                    totals[rows[i]] += sizes.sum(axis=1, where=rows[i, None] > cols[j])
    return float(A.context.combine(totals, "sum").max(initial=0))
