"""Products with a symmetric or Hermitian result, of which one triangle is computed."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from commla.algorithms.lower_update import LowerUpdate
from commla.algorithms.planning import allocating, plan_within_limit
from commla.algorithms.trapezoid import (
    make_diagonal_real,
    scale_lower,
    transfer_lower,
)
from commla.algorithms.triangle import mirror_lower
from commla.algorithms.update import Work, perform
from commla.backend import HOST
from commla.comm.shards import Shards
from commla.comm.tasks import finish, overlap
from commla.comm.transfer import Move, fetch
from commla.layout.constructors import default_layout
from commla.layout.layout import Layout
from commla.plan.symmetric import UpdatePlan, plan_update


def gram(
    A: Shards, C: Shards | None = None, alpha: complex = 1, *, conjugate: bool, reserved: int = 0
) -> Shards:
    """C = all of alpha A A^H, or of alpha A A^T, for half the flops of a general product."""
    if C is None:
        layout = default_layout((A.shape[0], A.shape[0]), A.context.size)
        with allocating(A.context, layout):
            C = A.new(layout)
    rank_k_update(A, C, lower=True, conjugate=conjugate, alpha=alpha, beta=0, reserved=reserved)
    mirror_lower(C, conjugate)
    return C


def rank_k_update(
    A: Shards,
    C: Shards,
    *,
    lower: bool,
    conjugate: bool,
    alpha: complex,
    beta: complex,
    reserved: int = 0,
) -> None:
    """C = alpha A A^H + beta C in one triangle; A^T in place of A^H unless `conjugate`."""
    _update([(alpha, A, None)], C, lower, conjugate, beta, reserved)


def rank_2k_update(
    A: Shards,
    B: Shards,
    C: Shards,
    *,
    lower: bool,
    conjugate: bool,
    alpha: complex,
    beta: complex,
    reserved: int = 0,
) -> None:
    """C = alpha A B^H + (alpha A B^H)^H + beta C in one triangle; ^T unless `conjugate`."""
    terms = [(alpha, A, B), (alpha.conjugate() if conjugate else alpha, B, A)]
    _update(terms, C, lower, conjugate, beta, reserved)


def _adjoint(A: Shards, conjugate: bool) -> Shards:
    return A.H if conjugate else A.T


def _update(
    terms: Sequence[tuple[complex, Shards, Shards | None]],
    C: Shards,
    lower: bool,
    conjugate: bool,
    beta: complex,
    reserved: int,
) -> None:
    """C = beta C + the sum of alpha A B^H, which is Hermitian. B is None where it is A."""
    C = C if lower else _adjoint(C, conjugate)
    terms = [(alpha, A, B) for alpha, A, B in terms if 0 not in (alpha, *A.shape)]
    # Plan first, so that a call refused for memory has changed nothing.
    dtypes = [np.result_type(A.dtype, (B or A).dtype, C.dtype) for _, A, B in terms]
    plans = [
        plan_within_limit(C.context, partial(plan_update, A.layout, C.layout, dtype), reserved)
        for (_, A, _), dtype in zip(terms, dtypes, strict=True)
    ]
    scale_lower(C, beta)
    for term, plan, dtype in zip(terms, plans, dtypes, strict=True):
        _add_lower_product(*term, C, conjugate, plan, dtype, reserved)
    if conjugate and (terms or beta != 1):  # as in BLAS
        make_diagonal_real(C)


def _add_lower_product(
    alpha: complex,
    A: Shards,
    B: Shards | None,
    C: Shards,
    conjugate: bool,
    plan: UpdatePlan,
    dtype: np.dtype,
    reserved: int,
) -> None:
    """Each round multiplies panels of A and B^H while the next round's are on their way."""
    sums = C
    apart = plan.sums != C.layout or dtype != C.dtype
    with allocating(C.context, plan.sums if apart else None, plan.panel_bytes, C.backend):
        if apart:
            sums = C.new(plan.sums, dtype, row_major=C.row_major, zeroed=True)
    is_symmetric = B is None and C.backend is HOST and sums.cells and _is_on_diagonal(sums)
    lower = LowerUpdate(sums, plan.stair, sums.shape[1] if is_symmetric else 0)

    async def panels(layouts: tuple[Layout, Layout]) -> list[Shards]:
        (a,) = await fetch((A, layouts[0]), dtype=dtype, background=True)
        # What a rank has just received of A need not come again as part of A^H.
        source = _adjoint(B or a, conjugate)
        return [a, *await fetch((source, layouts[1]), dtype=dtype, background=True)]

    def product(a: Shards, b: Shards) -> Work:
        if not is_symmetric:
            return lower.add(a, b, 0, alpha)
        factor, conj = alpha.conjugate() if sums.conj else alpha, a.conj != sums.conj
        syrk = partial(HOST.add_gram, a.local, sums.local, factor, hermitian=conjugate, conj=conj)
        return iter([syrk])

    rounds = plan.rounds()
    held = finish(panels(next(rounds)))
    for following in rounds:
        held = overlap(panels(following), product(*held))
    perform(product(*held))
    lower.restore(sums.shape[1])
    if sums is not C:
        transfer_lower(Move(sums, C, 1, 1), 0, reserved + plan.workspace_bytes)


def _is_on_diagonal(M: Shards) -> bool:
    """Whether this rank's cell has the same rows as columns, and so is symmetric itself."""
    ((i, j),) = M.cells
    return i == j and M.layout.rows == M.layout.cols
