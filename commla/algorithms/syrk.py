"""Products with a symmetric or Hermitian result, of which one triangle is computed."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from commla.algorithms.matmul import matmul
from commla.algorithms.planning import allocating, plan_within_limit, room
from commla.algorithms.trapezoid import (
    adjoint,
    make_diagonal_real,
    mirror_lower,
    scale_lower,
    transfer_lower,
)
from commla.algorithms.update import LowerUpdate
from commla.layout.constructors import default_layout
from commla.layout.layout import Layout
from commla.runtime.tasks import Work, finish, look_ahead, perform
from commla.transfer.moves import fetch, pipeline
from commla.transfer.view import MatrixView
from commla.tuning.syrk import UpdatePlan, plan_update

Term = tuple[complex, MatrixView, MatrixView]
"""alpha A B^H"""


def gram(
    A: MatrixView, C: MatrixView | None = None, alpha: complex = 1, *, conjugate: bool
) -> MatrixView:
    """C = all of alpha A A^H, or of alpha A A^T, for half the flops of a general product."""
    if C is None:
        layout = default_layout((A.shape[0], A.shape[0]), A.context.size)
        with allocating(A.context, layout):
            C = A.new(layout)
    rank_k_update(A, C, lower=True, conjugate=conjugate, alpha=alpha, beta=0)
    mirror_lower(C, conjugate)
    return C


def rank_k_update(
    A: MatrixView,
    C: MatrixView,
    *,
    lower: bool,
    conjugate: bool,
    alpha: complex,
    beta: complex,
) -> None:
    """C = alpha A A^H + beta C in one triangle; A^T in place of A^H unless `conjugate`."""
    _update([(alpha, A, A)], C, lower, conjugate, beta)


def rank_2k_update(
    A: MatrixView,
    B: MatrixView,
    C: MatrixView,
    *,
    lower: bool,
    conjugate: bool,
    alpha: complex,
    beta: complex,
) -> None:
    """C = alpha A B^H + (alpha A B^H)^H + beta C in one triangle; ^T unless `conjugate`."""
    (n, k), dtype = A.shape, np.result_type(A.dtype, B.dtype, C.dtype)
    nbytes = C.layout.largest_cell * dtype.itemsize
    fits = C.layout.owners.is_one_each and 4 * nbytes <= room(C.context)
    if not (fits and alpha and 2 * k >= n > 0):
        terms = [(alpha, A, B), (alpha.conjugate() if conjugate else alpha, B, A)]
        _update(terms, C, lower, conjugate, beta)
        return
    # For a long k, one full product has the flops of two triangles, and moves half as much.
    with allocating(C.context, C.layout):
        X = C.new(dtype=dtype, row_major=C.row_major)
    with C.context.workspace.reserve(nbytes):
        matmul(A, adjoint(B, conjugate), X, alpha)
        X, C = (X, C) if lower else (X.T, C.T)
        transfer_lower(X, C, beta=beta)
        transfer_lower(adjoint(X, conjugate), C, beta=1)
    if conjugate:
        make_diagonal_real(C)


def _update(
    terms: Sequence[Term], C: MatrixView, lower: bool, conjugate: bool, beta: complex
) -> None:
    """C = beta C + the sum of the terms, which is Hermitian."""
    C = C if lower else adjoint(C, conjugate)
    if C.conj:  # conjugate both sides, so that kernels can write C's arrays as they are
        terms = [(alpha.conjugate(), A.conjugate(), B.conjugate()) for alpha, A, B in terms]
        C, beta = C.conjugate(), beta.conjugate()
    alpha, A, B = terms[0]
    if 0 in (alpha, *A.shape):
        scale_lower(C, beta)
        if conjugate and beta != 1:  # as in BLAS
            make_diagonal_real(C)
        return
    dtype = np.result_type(A.dtype, B.dtype, C.dtype)
    plan = plan_within_limit(C.context, partial(plan_update, A.layout, C.layout, dtype))
    apart = plan.sums != C.layout or dtype != C.dtype
    with allocating(C.context, plan.sums if apart else None, plan.panel_bytes, C.backend):
        sums = C.new(plan.sums, dtype, row_major=C.row_major, zeroed=True) if apart else C
    _add_lower_products(terms, sums, 1 if apart else beta, conjugate, plan)
    if apart:
        scale_lower(C, beta)
        transfer_lower(sums, C, beta=1)
    if conjugate:
        make_diagonal_real(C)


def _add_lower_products(
    terms: Sequence[Term], C: MatrixView, beta: complex, conjugate: bool, plan: UpdatePlan
) -> None:
    """Each round multiplies panels of A and B^H while the next round's are on their way."""
    # A cell that is symmetric itself goes to syrk, which writes nothing above the diagonal.
    syrk = C.backend.syrk if len(terms) == 1 and C.cells and _is_on_diagonal(C) else None
    lower = LowerUpdate(C, plan.stair) if C.cells else None

    async def panels(term: Term, layouts: tuple[Layout, Layout]) -> Term:
        alpha, A, B = term
        (a,) = await fetch((A, layouts[0]), dtype=C.dtype, background=True)
        # What a rank has just received of A need not come again as part of A^H.
        source = adjoint(a if len(terms) == 1 else B, conjugate)
        (b,) = await fetch((source, layouts[1]), dtype=C.dtype, background=True)
        return alpha, a, b

    def product(alpha: complex, a: MatrixView, b: MatrixView, beta: complex) -> Work:
        if lower is None:
            return []
        if not syrk:
            return lower.add(a.local, b.local, 0, 0, alpha, beta, a.conj, b.conj)
        return [partial(syrk, a.local, C.local, alpha, beta, hermitian=conjugate, conj=a.conj)]

    rounds = (panels(term, layouts) for term in terms for layouts in plan.rounds())
    with pipeline(C.context):
        held = finish(next(rounds))
        for following in rounds:
            held, beta = look_ahead(following, product(*held, beta)), 1
        perform(product(*held, beta))


def _is_on_diagonal(M: MatrixView) -> bool:
    """Whether this rank's cell has the same rows as columns, and so is symmetric itself."""
    ((i, j),) = M.cells
    return i == j and M.layout.rows == M.layout.cols
