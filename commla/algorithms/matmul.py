"""COSMA's matrix product, with its operands fetched straight from the caller's layouts."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from commla.algorithms.planning import allocating, plan_within_limit
from commla.algorithms.update import is_offloaded, product_pieces
from commla.layout.constructors import default_layout
from commla.layout.grid import GridShape
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import Work, finish, look_ahead, perform
from commla.transfer.moves import Move, fetch, pipeline, transfer
from commla.transfer.view import MatrixView
from commla.tuning.matmul import MatmulPlan, Product, Round, node_sums
from commla.tuning.matmul_search import plan_matmul

LocalProduct = Callable[[MatrixView, MatrixView, MatrixView, complex, complex], Work]
"""c = alpha a b + beta c, for a rank's tiles."""


def full_product(
    a: MatrixView, b: MatrixView, c: MatrixView, alpha: complex, beta: complex
) -> Work:
    return product_pieces(c.backend, a.local, b.local, c.local, alpha, beta, a.conj, b.conj)


def matmul(
    A: MatrixView,
    B: MatrixView,
    C: MatrixView | None = None,
    alpha: complex = 1,
    beta: complex = 0,
    *,
    grid: GridShape | None = None,
    local: LocalProduct = full_product,
) -> MatrixView:
    """C = alpha A B + beta C. Without C, the result takes the layout that is cheapest."""
    if C is not None and C.conj:
        A, B, alpha, beta = A.conjugate(), B.conjugate(), alpha.conjugate(), beta.conjugate()
        matmul(A, B, C.conjugate(), alpha, beta, grid=grid, local=local)
        return C
    context = A.context
    dtype = np.result_type(A.dtype, B.dtype, alpha if C is None else C.dtype)
    if 0 in (*A.shape, *B.shape, alpha):
        if C is not None:
            C.scale(beta)
            return C
        layout = default_layout((A.shape[0], B.shape[1]), context.size)
        with allocating(context, layout):
            return A.new(layout, dtype, zeroed=True)

    # BLAS conjugates only what it also transposes, so an operand in C's order takes a copy.
    order = C is not None and C.row_major
    converted = (
        A.dtype != dtype or (A.conj and A.row_major == order),
        B.dtype != dtype or (B.conj and B.row_major == order),
        C is not None and C.dtype != dtype,
    )
    job = Product(A.layout, B.layout, None if C is None else C.layout, dtype, converted)
    offloaded = is_offloaded(*A.shape, B.shape[1])
    plan = plan_within_limit(
        context,
        lambda m: plan_matmul(job, m._replace(gpu=True) if offloaded else m, grid),
    )
    with allocating(context, None if C else plan.result, plan.workspace_bytes, A.backend):
        if C is None:
            C, beta = A.new(plan.result, dtype), 0
    with pipeline(A.context):
        _run_rounds(A, B, C, alpha, beta, plan, dtype, local)
    return C


@phase("matmul")
def _run_rounds(
    A: MatrixView,
    B: MatrixView,
    C: MatrixView,
    alpha: complex,
    beta: complex,
    plan: MatmulPlan,
    dtype: np.dtype[Any],
    local: LocalProduct,
) -> None:
    """Each round multiplies local tiles while the next round's are on their way."""

    async def operands(now: Round, a: MatrixView, b: MatrixView) -> list[MatrixView]:
        """One that the last round has left in place is not fetched again."""
        wanted = (a if a.layout == now.a else A, now.a), (b if b.layout == now.b else B, now.b)
        return await fetch(*wanted, dtype=dtype, background=True)

    if plan.grid.sums.partial:  # every layer adds its term
        C.scale(beta)
        beta = 1
    now, later = plan.first_round, islice(plan.rounds(), 1, None)
    a, b = finish(fetch((A, now.a), (B, now.b), dtype=dtype))
    for left in tracked(range(plan.round_count)[::-1], "matmul", C.context.rank):
        if now.first and plan.direct:
            tile = C.holding(now.c, {cell: c[now.rows, now.cols] for cell, c in C.cells.items()})
        elif now.first:
            tile = C.temporary(now.c, dtype)
        keep = (beta if plan.direct else 0) if now.first else 1
        work = local(a, b, tile, alpha, keep) if tile.cells else iter(())
        if following := left and next(later):
            a, b = look_ahead(operands(following, a, b), work, C.backend)
        else:
            perform(work)
        del work  # which holds the last operands, and the tile
        if now.last and plan.sums_in_nodes:
            tile = _summed_in_nodes(tile)
        if now.last and not plan.direct:
            finish(transfer(Move(tile, C, beta=beta)))
            del tile  # before the next is allocated
        now = following or now


def _summed_in_nodes(terms: MatrixView) -> MatrixView:
    fewer = node_sums(terms.layout, terms.context.topology)
    sums = terms.new(fewer, row_major=terms.row_major, zeroed=True)
    finish(transfer(Move(terms, sums, beta=1)))
    return sums
