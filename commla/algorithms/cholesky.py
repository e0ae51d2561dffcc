"""2.5D Cholesky factorization, right-looking, with a look-ahead of one batch of panels.

Each panel belongs to one layer, which alone updates with it. The trailing matrix is the sum of all
layers, so a panel is summed just before it is factored.
"""

from commla.algorithms.trapezoid import lower_moves
from commla.algorithms.update import LowerUpdate
from commla.algorithms.working_copy import factor_moves, prepare
from commla.backend import Array
from commla.layout.grid import GridShape
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import Work, finish, look_ahead, perform, urgent
from commla.transfer.moves import pipeline, transfer
from commla.transfer.team import Place, place_on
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
        place = place_on(plan.grid, work)
        failures = factor_on_grid(work, place, plan) if place else []
        if factor is not work:
            finish(transfer(*factor_moves(plan, work, factor, with_upper=False)))
    none = A.shape[0] + 1
    info = A.context.least(min(failures, default=none))
    return factor, 0 if info == none else info


def factor_on_grid(A: MatrixView, place: Place, plan: FactorPlan) -> list[int]:
    """Returns the leading minors that this rank found not to be positive definite."""
    infos = []  # read at the end, so that no step waits for a GPU
    a, backend, (i, j), n = A.local, A.backend, (place.i, place.j), A.shape[0]
    rows, cols, trailing = A.layout.rows, A.layout.cols, LowerUpdate(A, plan.stair)

    def update(L: Array, M: Array, start: int, stop: int) -> Work:
        """A22 -= L M^H in some columns, where L and M end with this rank's rows and columns."""
        top, left, right = rows.below(i, start), cols.below(j, start), cols.below(j, stop)
        L, M = L[top - len(a) + len(L) :], M[left - a.shape[1] + len(M) :][: right - left]
        return trailing.add(L, M.T, top, left, -1, 1, False, True)

    async def factor_panel(k: slice, L21: Array, M21: Array) -> None:
        """Each rank gets the rows of the panel for its own rows, and those for its columns."""
        p, q, _ = plan.owner(k)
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
        shares = cols.sliced(k.stop, n).intersect(j, rows.sliced(k.stop, n), False)
        messages = place.column.nothing()
        for source, runs in shares:
            messages += place.column.broadcast(L21 if source == i else M21, source, runs)
        await messages
        for source, runs in shares:
            if source == i:
                backend.copy_rows(L21, M21, runs)

    async def factor_batch(K: slice) -> tuple[Array, Array]:
        """This layer's panels, below the first diagonal block. Each gets those before it."""
        start, depth, done = min(K.stop, K.start + plan.block), plan.depth(K, place.layer), 0
        top, left = rows.below(i, start), cols.below(j, start)
        L, M = A.panel(len(a) - top, depth), A.panel(a.shape[1] - left, depth)
        for k in plan.panels(K):
            _, q, layer = plan.owner(k)
            await urgent(cols.below(j, k.start) < cols.below(j, K.stop))
            if j == q and done:
                perform(update(L[:, :done], M[:, :done], k.start, k.stop))
            if j == q and plan.layered:
                panel = a[rows.below(i, k.start) :, cols.local_slice(j, k.start, k.stop)]
                await place.fibre.sum(panel, layer)
            if layer == place.layer:
                mine, done = slice(done, done + k.stop - k.start), done + k.stop - k.start
                L21, M21 = (
                    L[rows.below(i, k.stop) - top :, mine],
                    M[cols.below(j, k.stop) - left :, mine],
                )
                await factor_panel(k, L21, M21)
        return L, M

    batches = plan.batches()
    if batches:
        L, M = finish(factor_batch(batches[0]))
    for K in tracked(batches[1:], "cholesky", A.context.rank, shrinking=True):
        # First the next batch's columns, and the rest while those are factored.
        perform(update(L, M, K.start, K.stop))
        L, M = look_ahead(factor_batch(K), update(L, M, K.stop, n), backend)
    return [start + int(info) for start, info in infos if info]
