"""2.5D Cholesky factorization, right-looking, with a look-ahead of one update."""

from typing import SupportsInt

from commla.algorithms.adjoint import share_adjoint
from commla.algorithms.layers import deal_out, keep_columns
from commla.algorithms.trapezoid import transfer_lower
from commla.algorithms.update import LowerUpdate
from commla.algorithms.working_copy import prepare
from commla.backend import Array
from commla.layout.grid import GridShape
from commla.layout.layout import whole
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import Work, finish, look_ahead, perform, urgent
from commla.transfer.moves import Move, fetch, pipeline
from commla.transfer.team import Place, on_grid
from commla.transfer.view import MatrixView
from commla.tuning.factor import FactorPlan, Seats


@phase("cholesky")
def cholesky(
    A: MatrixView, out: MatrixView | None, overwrite: bool, grid: GridShape | None
) -> tuple[MatrixView, int]:
    """A = L L^H from A's lower triangle. Returns L, in a lower triangle, and LAPACK's `info`."""
    plan, work, factor = prepare("cholesky", A, out, overwrite, grid)
    with pipeline(A.context):
        if work is not A:
            transfer_lower(A, work)
        with on_grid(plan.grid, work) as place:
            failures = factor_on_grid(work, factor, place, plan) if place else []
        if out is not None and factor is not out:
            transfer_lower(factor, out)
    return out or factor, A.context.first(min(failures, default=None)) or 0


def factor_on_grid(A: MatrixView, factor: MatrixView, place: Place, plan: FactorPlan) -> list[int]:
    """Returns the leading minors that this rank found not to be positive definite.

    A rank updates with L, the panels' rows that match its own, and M, those that match its columns.
    """
    infos: list[tuple[int, SupportsInt]] = []  # read at the end, so that no step waits for a GPU
    a, backend, (i, j), n = A.local, A.backend, (place.i, place.j), A.shape[0]
    rows, cols, trailing = A.layout.rows, A.layout.cols, LowerUpdate(A, plan.stair)

    def update(L: Array, M: Array, start: int, stop: int) -> Work:
        """A22 -= L M^H in some columns, where L and M end with this rank's rows and columns."""
        top, left, right = rows.below(i, start), cols.below(j, start), cols.below(j, stop)
        L, M = L[top - len(a) + len(L) :], M[left - a.shape[1] + len(M) :][: right - left]
        return trailing.add(L, M.T, top, left, -1, 1, False, True)

    async def factor_panel(k: slice, L21: Array, M21: Array) -> None:
        """One block column, where it lies."""
        p, q = plan.owner(k)
        if j == q:
            top, width = len(a) - len(L21), k.stop - k.start
            panel = a[:, cols.local_slice(j, k.start, k.stop)]
            L11, A21 = panel[top - width : top] if i == p else A.panel(width, width), panel[top:]
            # A11 = L11 L11^H
            if i == p:
                infos.append((k.start, backend.cholesky(L11)))
            if k.stop == n:
                return
            # L21 = A21 L11^-H
            await place.column.broadcast(L11, p)
            backend.solve_triangular(L11, A21.T, lower=True, conj=True)
            await place.row.broadcast(A21, q)
            backend.copy(A21, L21)
        else:
            await place.row.broadcast(L21, q)
        await share_adjoint(A, place, k.stop, L21, M21)

    async def factor_batch(K: slice) -> tuple[Array, Array]:
        """Without layers: panel by panel, each after the updates of those before it."""
        start = min(K.stop, K.start + plan.block)
        top, left, depth = rows.below(i, start), cols.below(j, start), K.stop - K.start
        L, M = A.panel(len(a) - top, depth), A.panel(a.shape[1] - left, depth)
        for k in plan.panels(K):
            own, done = cols.below(j, k.start), k.start - K.start
            await urgent(own < cols.below(j, K.stop))
            if done and own < cols.below(j, k.stop):
                perform(update(L[:, :done], M[:, :done], k.start, k.stop))
            these = slice(done, k.stop - K.start)
            below, beside = rows.below(i, k.stop) - top, cols.below(j, k.stop) - left
            await factor_panel(k, L[below:, these], M[beside:, these])
        return L, M

    async def factor_sum(K: slice) -> tuple[Array, Array]:
        """With layers: as one panel, of which each layer gets a slice."""
        solvers, slices = plan.column_solvers(K, n - K.stop), plan.slices(K.stop - K.start)
        L = A.panel(len(a) - rows.below(i, K.stop), slices.size(place.layer))
        M = A.panel(a.shape[1] - cols.below(j, K.stop), L.shape[1])
        L21, stores = None, []
        if j in plan.holders(K):
            L11, L21 = await solve_sum(K, solvers)
            stores = [Move(L11, factor[K, K])]
        await deal_out(L21, L, solvers, place, plan, also=stores)
        await share_adjoint(A, place, K.stop, L, M)
        keep_columns(L, factor, K, slices, place.layer)
        return L, M

    async def solve_sum(K: slice, solvers: Seats) -> tuple[MatrixView, MatrixView]:
        """The panel is summed onto ranks that solve it."""
        A11, A21 = A[K, K], A[K.stop :, K]
        layout = plan.on_solvers(A21.layout, solvers)
        team = place.team(layout.ranks[:, 0].tolist())
        L11, L21 = await fetch((A11, whole(A11.shape, (layout.ranks.item(0),))), (A21, layout))
        if L11.cells:
            infos.append((K.start, backend.cholesky(L11.local)))
        if team and K.stop < n:
            T = L11.local if L11.cells else A.panel(*A11.shape)
            await team.broadcast(T, 0)
            backend.solve_triangular(T, L21.local.T, lower=True, conj=True)
        return L11, L21

    batches, factor_columns = plan.batches(), factor_sum if plan.layered else factor_batch
    if batches:
        L, M = finish(factor_columns(batches[0]))
    for K in tracked(batches[1:], "cholesky", A.context.rank, shrinking=True):
        # First the next batch's columns, and the rest while those are factored.
        perform(update(L, M, K.start, K.stop))
        L, M = look_ahead(factor_columns(K), update(L, M, K.stop, n), backend)
    return [start + int(info) for start, info in infos if info]
