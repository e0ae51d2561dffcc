"""2.5D Cholesky factorization, right-looking, with a look-ahead of one update."""

import numpy as np

from commla.algorithms.trapezoid import lower_moves
from commla.algorithms.update import LowerUpdate, perform
from commla.algorithms.working_copy import prepare
from commla.layout.grid import GridShape
from commla.layout.layout import whole
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import finish, look_ahead
from commla.transfer.moves import Move, fetch, pipeline, transfer
from commla.transfer.view import MatrixView
from commla.tuning.factor import FactorPlan


@phase("cholesky")
def cholesky(
    A: MatrixView, out: MatrixView | None, overwrite: bool, grid: GridShape | None
) -> tuple[MatrixView, int]:
    """A = L L^H from A's lower triangle. Returns L, in a lower triangle, and LAPACK's `info`."""
    plan, work, factor = prepare("cholesky", A, out, overwrite, grid)
    with pipeline(A.context):
        if work is not A:
            finish(transfer(*lower_moves(A, work, plan.width)))
        failures = _factor(work, factor, plan)
    n = A.shape[0]
    first = A.context.allreduce(np.array([min(failures, default=n + 1)]), "min")
    return factor, int(first[0]) % (n + 1)


def _factor(A: MatrixView, factor: MatrixView, plan: FactorPlan) -> list[int]:
    """Returns the leading minors that this rank found not to be positive definite."""
    infos = []  # read at the end, so that no step waits for a GPU
    in_place = factor is A and plan.solves_in_place
    backend, trailing = A.backend, LowerUpdate(A, plan.stair)

    async def factor_panel(k: slice, L: MatrixView) -> list[Move]:
        """Copies L21 into L, at the ranks that update with it. Returns the moves that store it."""
        step, width = k.start // plan.width, k.stop - k.start
        A11, A21 = A[k, k], A[k.stop :, k]
        owners = plan.column_owners(A21.layout, step)
        L11, L21 = await fetch((A11, whole(A11.shape, (plan.root(step),))), (A21, owners))
        # A11 = L11 L11^H
        if L11.cells:
            infos.append((k.start, backend.cholesky(L11.local)))
        # L21 = A21 L11^-H
        if L21.shape[0]:
            (T,) = await fetch((L11, owners.diagonal_block(width)))
            if T.cells:
                backend.solve_triangular(T.local, L21.local.T, lower=True, conj=True)
            await transfer(Move(L21, L), background=True)
        stores = [] if in_place and width <= plan.block else [Move(L11, factor[k, k])]
        return stores if in_place else [*stores, Move(L, factor[k.stop :, k])]

    async def adjoint(L: MatrixView, columns: slice, stores: list[Move]) -> MatrixView:
        """L^H, at the ranks that update these columns with it. The stores travel along."""
        LH = L.new(
            plan.right(A.layout.cols.sliced(columns.start, columns.stop), L.shape[1]),
            row_major=not L.row_major,
        )
        await transfer(Move(L.H, LH), *stores, background=True)
        return LH

    async def factor_batch(K: slice) -> tuple[MatrixView, MatrixView]:
        """L21 and L21^H of the narrow panels that update the trailing matrix together.

        L starts below the first of them. Each later one first gets the updates of those before it.
        """
        first = slice(K.start, min(K.stop, K.start + plan.width))
        L = A.new(plan.left(A.layout.sliced(slice(first.stop, None), K)), row_major=A.row_major)
        stores, done = await factor_panel(first, L[:, : plan.width]), 0
        for left in range(first.stop, K.stop, plan.width):
            k, done = slice(left, min(K.stop, left + plan.width)), left - K.start
            L10 = L[left - first.stop :, :done]
            L10H = await adjoint(L10[: k.stop - left], k, stores)
            perform(trailing.add(L10, L10H, left, -1))
            stores = await factor_panel(k, L[k.stop - first.stop :, done : k.stop - K.start])
        L21 = L[K.stop - first.stop :] if done else L
        return L21, await adjoint(L21, slice(K.stop, A.shape[1]), stores)

    batches = plan.panels(plan.batch)
    if batches:
        L, LH = finish(factor_batch(batches[0]))
    for K in tracked(batches[1:], "cholesky", A.context.rank, shrinking=True):
        # A22 -= L21 L21^H: first in the next panels, and in the rest while those are factored
        width = K.stop - K.start
        perform(trailing.add(L, LH[:, :width], K.start, -1))
        rest = trailing.add(L[width:], LH[:, width:], K.stop, -1)
        L, LH = look_ahead(factor_batch(K), rest, backend)
    return [start + int(info) for start, info in infos if info]
