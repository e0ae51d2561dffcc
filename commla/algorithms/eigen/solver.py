"""Eigenpairs of a Hermitian matrix, or of one with a positive definite one."""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from commla.algorithms.eigen.band import apply_reflectors, reduce_to_band
from commla.algorithms.eigen.divide import Selection, tridiagonal_eigenpairs
from commla.algorithms.eigen.tridiagonal import apply_sweeps, chase_bulges
from commla.algorithms.planning import allocating, plan_within_limit
from commla.algorithms.trapezoid import mirror_lower, transfer_lower
from commla.algorithms.trmm import multiply_triangular
from commla.algorithms.trsm import Triangle, solve_triangular
from commla.backend import HOST
from commla.layout.axis import Axis
from commla.layout.layout import Layout, Owners, whole
from commla.runtime.agreement import Agreement
from commla.runtime.options import current_options
from commla.runtime.profile import phase
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView, allocate, moved
from commla.tuning.eigen import EigenPlan, plan_eigen

Eigenpairs = tuple[NDArray[Any], MatrixView | None]
"""The values, rising, and perhaps their vectors, in whole columns."""


def eigen_plan(A: MatrixView, has_vectors: bool) -> EigenPlan:
    job = A.shape[0], A.dtype, has_vectors, current_options().block_size
    return plan_within_limit(A.context, partial(plan_eigen, *job))


@phase("eigh")
def eigenpairs(A: MatrixView, select: Selection, has_vectors: bool) -> Eigenpairs:
    """From the lower triangle of A, which stays as it is."""
    plan, context, real = eigen_plan(A, has_vectors), A.context, np.finfo(A.dtype).dtype
    layout = plan.work or whole(A.shape, (0,))
    with allocating(context, layout, plan.workspace_bytes, A.backend):
        work = A.new(layout, zeroed=True, padded=True)
    transfer_lower(A, work)
    unit = normalize(work)

    def scaled(values: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            return (values * unit).astype(real)

    def chosen(values: NDArray[Any]) -> slice:
        return select(scaled(values))

    if plan.work is None:
        values, Z = _on_one_rank(work, chosen, has_vectors)
        return scaled(values), Z
    d, e, sweeps = chase_bulges(reduce_to_band(work, plan.bandwidth), plan.sweeps, has_vectors)
    if not has_vectors:
        values = np.empty_like(d)
        with Agreement(context, "eigh"):
            if context.rank == 0:
                values = scipy.linalg.eigvalsh_tridiagonal(d, e, lapack_driver="sterf")
        finish(context.broadcast(values, 0))
        return scaled(values[chosen(values)]), None
    values, U = tridiagonal_eigenpairs(context.host, d, e, real, chosen, plan.slab_entries)
    layout = _by_columns(U.shape, context.size)
    with allocating(context, layout):
        Z = allocate(context.host, HOST, layout, A.dtype, row_major=True, padded=True)
    finish(transfer(Move(U, Z)))
    del U
    Z = moved(Z, A.backend.device)
    if len(values):
        apply_sweeps(sweeps, Z)
        apply_reflectors(work, plan.bandwidth, plan.back_width, Z)
    return scaled(values), Z


def normalize(A: MatrixView) -> float:
    """Divide by the power of two that brings the largest entry near one. Returns that power."""
    sizes = np.array([max(map(A.backend.largest, A.cells.values()), default=0)], np.float64)
    largest = A.context.allreduce(np.where(np.isnan(sizes), np.inf, sizes), "max").item()
    if largest == math.inf:
        raise ValueError("array must not contain infs or NaNs")
    limit = int(np.finfo(A.dtype).maxexp) - 2
    exponent = max(-limit, min(limit, math.frexp(largest)[1] - 1))
    A.scale(2.0**-exponent)
    return 2.0**exponent


def _on_one_rank(A: MatrixView, select: Selection, has_vectors: bool) -> Eigenpairs:
    values, vectors = np.empty(A.shape[0]), None
    with Agreement(A.context, "eigh"):
        if A.cells:
            found = scipy.linalg.eigh(
                A.backend.to_host(A.local),
                eigvals_only=not has_vectors,
                overwrite_a=True,
                check_finite=False,
                driver="evd",
            )
            values[:], vectors = found if has_vectors else (found, None)
    finish(A.context.broadcast(values, 0))
    wanted = select(values)
    if not has_vectors:
        return values[wanted], None
    cells = {} if vectors is None else {(0, 0): A.backend.from_host(vectors)}
    return values[wanted], A.holding(A.layout, cells)[:, wanted]


def _by_columns(shape: tuple[int, int], ranks: int) -> Layout:
    count = max(1, min(ranks, shape[1]))
    return Layout(Axis.even(shape[0], 1), Axis.even(shape[1], count), Owners([range(count)]))


@phase("to standard form")
def to_standard_form(A: MatrixView, L: MatrixView, problem: int) -> None:
    """A = L^-1 A L^-H for A x = λ L L^H x, and otherwise L^H A L; from its lower triangle."""
    mirror_lower(A, conjugate=True)
    for side in A, A.H:
        if problem == 1:
            solve_triangular([Triangle(L, lower=True)], side)
        else:
            multiply_triangular(Triangle(L.H, lower=False), side)


def from_standard_form(Z: MatrixView, L: MatrixView, problem: int) -> None:
    """Z = L Z for B A x = λ x, and otherwise L^-H Z."""
    if problem == 3:
        multiply_triangular(Triangle(L, lower=True), Z)
    else:
        solve_triangular([Triangle(L.H, lower=False)], Z)
