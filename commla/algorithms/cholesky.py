"""2.5D Cholesky factorization, right-looking, with a look-ahead of one panel."""

import numpy as np

from commla.algorithms.lower_blocks import lower_moves
from commla.algorithms.lower_update import LowerUpdate
from commla.algorithms.update import perform
from commla.algorithms.working_copy import prepare
from commla.comm.profile import phase
from commla.comm.progress import tracked
from commla.comm.shards import Shards
from commla.comm.tasks import finish, overlap
from commla.comm.transfer import Move, fetch, transfer
from commla.layout.grid import GridShape
from commla.layout.layout import whole
from commla.plan.factor import FactorPlan, diagonal_block


@phase("cholesky")
def cholesky(
    A: Shards, out: Shards | None, overwrite: bool, grid: GridShape | None, reserved: int = 0
) -> tuple[Shards, int]:
    """A = L L^H from A's lower triangle. Returns L, in a lower triangle, and LAPACK's `info`."""
    plan, work, factor = prepare("cholesky", A, out, overwrite, grid, reserved)
    if work is not A:
        finish(transfer(*lower_moves(A, work, plan.width)))
    failures = _factor(work, factor, plan)
    n = A.shape[0]
    first = A.context.combine(np.array([min(failures, default=n + 1)]), "min")
    return factor, int(first[0]) % (n + 1)


def _factor(A: Shards, factor: Shards, plan: FactorPlan) -> list[int]:
    """Returns the leading minors that this rank found not to be positive definite."""
    infos = []  # read at the end, so that no step waits for a GPU
    in_place = factor is A and plan.solves_in_place

    async def factor_panel(step: int, k: slice) -> tuple[Shards, Shards]:
        """L21 and L21^H, at the ranks that update with them."""
        width, below = k.stop - k.start, slice(k.stop, None)
        A11, A21 = A[k, k], A[below, k]
        solvers = plan.column_solvers(A21.layout, step)
        L11, L21 = await fetch((A11, whole(A11.shape, (plan.leader(step),))), (A21, solvers))
        # A11 = L11 L11^H
        if L11.cells:
            infos.append((k.start, A.backend.cholesky(L11.local)))
        keep = [] if in_place and width <= plan.block else [Move(L11, factor[k, k])]
        if not L21.shape[0]:
            await transfer(*keep)
            return L21, L21
        # L21 = A21 L11^-H
        (T,) = await fetch((L11, diagonal_block(solvers, width)))
        if T.cells:
            A.backend.solve_triangular(T.local, L21.local.T, lower=True, conj=True)
        # BLAS packs its operands fastest when k is the direction of memory in both.
        L21 = L21 if L21.row_major else L21.copy(row_major=True)
        left, right = plan.left(A21.layout), plan.right(A[below, below].layout.cols, width)
        (L,) = await fetch((L21, left), also=keep, background=True)
        LH = L.new(right)
        keep = [] if in_place else [Move(L, factor[below, k])]
        await transfer(Move(L.H, LH), *keep, background=True)
        return L, LH

    panels = plan.panels()
    if not panels:
        return []
    L, LH = finish(factor_panel(0, panels[0]))
    trailing = LowerUpdate(A, plan.stair, panels[0].stop)
    for step, k in enumerate(tracked(panels[1:], "cholesky", A.context.rank, shrinking=True), 1):
        # A22 -= L21 L21^H: first in this panel, and in the rest while this one is factored
        width = k.stop - k.start
        perform(trailing.add(L, LH[:, :width], k.start, -1))
        trailing.restore(k.stop)
        rest = trailing.add(L[width:], LH[:, width:], k.stop, -1)
        L, LH = overlap(factor_panel(step, k), rest, A.backend)
    return [start + int(info) for start, info in infos if info]
