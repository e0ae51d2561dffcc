"""Small results from a whole matrix, with the same bits on every rank."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from commla.algorithms.planning import slab_bytes, slabs
from commla.algorithms.trapezoid import lower_patches
from commla.backend import Array
from commla.runtime.tasks import finish
from commla.transfer.moves import fetch
from commla.transfer.view import MatrixView

_COMBINERS = {"sum": (np.add, 0.0), "max": (np.maximum, -np.inf), "min": (np.minimum, np.inf)}


def diagonal(A: MatrixView) -> NDArray[Any]:
    values = np.zeros(min(A.shape), A.dtype)
    for array, i, j, positions in A.diagonal_entries():
        values[positions] = A.backend.to_host(array[i, j])
    values = A.context.allreduce(values, "sum")
    return values.conj() if A.conj else values


def frobenius_norm(A: MatrixView) -> float:
    """Norms of parts are joined by hypot, which cannot overflow or underflow on the way."""
    mine = math.hypot(*map(A.backend.frobenius_norm, A.cells.values()))
    return math.hypot(*A.context.from_all(mine))


def sum_of_products(A: MatrixView, B: MatrixView) -> Any:
    """The sum of `A[i, j] B[i, j]`. A slab of B at a time comes to where A lies."""
    dtype = np.result_type(A.dtype, B.dtype)
    total = np.zeros(1, np.result_type(dtype, np.float64))
    with np.errstate(all="ignore"):
        for slab in slabs(A, slab_bytes(A, copies=8)):
            here = A[slab]
            (there,) = finish(fetch((B[slab], here.layout)))
            for cell, a in here.cells.items():
                for strip in A.backend.strips(a):
                    b = there.cells[cell][strip]
                    products = a[strip] * (b if A.conj == B.conj else b.conj())
                    total += products.sum(dtype=total.dtype).item()
            del there
        total = A.context.allreduce(total, "sum")
        return dtype.type(total[0].conj() if A.conj else total[0])


def column_products(A: MatrixView, B: MatrixView) -> NDArray[Any]:
    """The inner product of each pair of columns, for plain matrices of one layout."""
    totals = np.zeros(A.shape[1], A.dtype)
    for cell, a in A.cells.items():
        products = (a.conj() * B.cells[cell]).sum(axis=0)
        totals[A.layout.cols.indices(cell[1])] += A.backend.to_host(products)
    return A.context.allreduce(totals, "sum")


def over_columns(
    A: MatrixView,
    measure: Callable[..., Array],
    operation: str,
    dtype: DTypeLike = np.float64,
    by_column: Sequence[NDArray[Any]] = (),
) -> NDArray[Any]:
    """The "sum", "max" or "min" down each column of `measure`.

    That gets some entries, and then their columns' values from each vector in `by_column`.
    """
    combiner, start = _COMBINERS[operation]
    totals = np.full(A.shape[1], start, dtype)
    with np.errstate(all="ignore"):
        for _, cols, array in A.blocks():
            for strip in A.backend.strips(array):
                at = cols[strip[1]]
                values = (A.backend.from_host(vector[None, at]) for vector in by_column)
                part = getattr(measure(array[strip], *values), operation)(axis=0)
                totals[at] = combiner(totals[at], A.backend.to_host(part))
    if operation == "sum":
        return A.context.allreduce(totals, operation)
    # MPI's max and min may drop a NaN, but not a sum of zeros and NaNs.
    nans = A.context.allreduce(np.where(np.isnan(totals), np.nan, 0), "sum")
    return np.asarray(A.context.allreduce(totals, operation) + nans)


def hermitian_norm(A: MatrixView) -> float:
    """The 1-norm of the Hermitian matrix whose lower triangle is that of `A`."""
    totals, backend = np.zeros(A.shape[1]), A.backend
    with np.errstate(all="ignore"):
        for cell in A.cells:
            rows, cols = A.layout.rows.indices(cell[0]), A.layout.cols.indices(cell[1])
            for down, across, patch in lower_patches(A, cell, -1):
                patch_rows, patch_cols = rows[down], cols[across]
                for i, j in backend.strips(patch):
                    sizes = abs(patch[i, j])
                    totals[patch_cols[j]] += backend.to_host(sizes.sum(axis=0))
                    totals[patch_rows[i]] += backend.to_host(sizes.sum(axis=1))
        totals = A.context.allreduce(totals, "sum") + abs(diagonal(A).real)
    return float(totals.max(initial=0))
