"""2.5D LU factorization with tournament pivoting, right-looking, with a look-ahead of one batch.

Each panel belongs to one layer, which alone updates with it. The trailing matrix is the sum of all
layers, so a panel and its pivot rows are summed just before they are used.
"""

from typing import NamedTuple

from commla.algorithms import pivoting
from commla.algorithms.planning import column_slabs
from commla.algorithms.row_mask import PivotRows, RowMask
from commla.algorithms.update import product_pieces
from commla.algorithms.working_copy import factor_moves, prepare
from commla.backend import Array
from commla.layout.axis import Indices
from commla.layout.grid import GridShape
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import finish, look_ahead, perform, urgent
from commla.transfer.moves import Move, pipeline, transfer
from commla.transfer.team import Place, place_on
from commla.transfer.view import MatrixView
from commla.tuning.factor import FactorPlan


class Step(NamedTuple):
    """A panel that has been factored. Only its own layer has its arrays."""

    k: slice
    pivots: PivotRows
    L11: Array  # at the ranks that solve with it
    depth: slice  # its columns of the batch's L, and its rows of U


@phase("lu")
def lu(
    A: MatrixView,
    out: MatrixView | None,
    overwrite: bool,
    grid: GridShape | None,
    make_mask: type[RowMask] = RowMask,
) -> tuple[MatrixView, Indices, int]:
    """P A = L U. Returns L and U in one matrix, and LAPACK's zero-based swaps and `info`."""
    plan, work, factors = prepare("lu", A, out, overwrite, grid)
    with pipeline(A.context):
        if work is not A:
            finish(transfer(Move(A, work)))
        place = place_on(plan.grid, work)
        mask = make_mask(plan.work.rows, place.i if place else 0, min(A.shape))
        if place:
            factor_on_grid(work, place, plan, mask)
        if plan.grid.ranks.size < A.context.size:
            finish(A.context.broadcast(mask.outcome, plan.grid.ranks.item(0)))
        # No row has left its grid row. Numbered as in P A, they make a layout of their own.
        assembled, swaps = mask.assemble(work, plan.batches())
        if out is None:
            factors = factors.with_rows(assembled.layout.rows)
        if plan.layered:
            finish(transfer(*factor_moves(plan, assembled, factors, with_upper=True)))
        elif out is not None and not plan.in_place:
            finish(transfer(Move(assembled, out)))
        elif out is not None and assembled.layout != out.layout:
            # A column depends on no other, so a copy of a few at a time suffices.
            for k in column_slabs(out, plan.panel_bytes):
                finish(transfer(Move(assembled[:, k].copy(), out[:, k])))
    return factors, swaps, mask.info


def factor_on_grid(A: MatrixView, place: Place, plan: FactorPlan, mask: RowMask) -> None:
    """Pivot rows move to the front of their local arrays, where they become rows of U."""
    a, backend, cols, n = A.local, A.backend, A.layout.cols, A.shape[1]
    i, j, (pr, pc, layers) = place.i, place.j, plan.grid.shape
    holds_L, holds_U = pc * layers == 1, pr * layers == 1  # and so needs no copy of it

    async def factor_panel(k: slice, L: Array, depth: slice) -> Step:
        """All ranks learn the pivots. The panel's layer gets its live rows in L, pivots first."""
        (root, q, layer), width = plan.owner(k), k.stop - k.start
        is_mine, is_solver = layer == place.layer, pr > 1 and i in plan.solvers(k)
        is_owner, panel = j == q and is_mine, a[mask.front :, cols.local_slice(j, k.start, k.stop)]
        if j == q and layers > 1:
            await place.fibre.sum(panel, layer)
        if is_owner:
            L11, numbers, pivots = pivoting.factor_panel(place.column, backend, panel, mask, root)
        else:
            L11 = A.panel(width, width) if is_mine and is_solver else L[:width, depth]
            numbers = backend.allocate((width + 1, 1), pivoting.DOUBLE)
        messages = place.slab.broadcast(numbers, q * layers + layer)
        if is_mine and k.stop < n:
            messages += place.row.broadcast(panel if is_owner else L[:, depth], q)
            if is_solver:
                messages += place.row.broadcast(L11, q)
        await messages
        if not is_owner:
            pivots = mask.retire(backend.to_host(numbers))
        elif not holds_L:
            backend.copy(panel, L[:, depth])
        return Step(k, pivots, L11, depth)

    async def solve_row(step: Step, columns: slice, U12: Array, solvers: list[int]) -> None:
        """U12 = L11^-1 A12 in some local columns, on the panel's layer."""
        pivots, (_, _, layer) = step.pivots, plan.owner(step.k)
        A12, width = a[pivots.first : pivots.last, columns], columns.stop - columns.start
        if layers > 1:
            await place.fibre.sum(A12, layer)
        if layer != place.layer:
            return
        if pr == 1:
            backend.solve_triangular(step.L11, A12, lower=True, unit=True)
            if not holds_U:
                backend.copy(A12, U12)
            return
        shares = {
            solver: slice(way * width // len(solvers), (way + 1) * width // len(solvers))
            for way, solver in enumerate(solvers)
        }
        gathers, broadcasts = place.column.nothing(), place.column.nothing()
        for solver, share in shares.items():
            gathers += place.column.gather(A12[:, share], U12[:, share], pivots.edges, solver)
            broadcasts += place.column.broadcast(U12[:, share], solver)
        await gathers
        if i in shares:
            backend.permute_rows(U12[:, shares[i]], pivots.order)
            backend.solve_triangular(step.L11, U12[:, shares[i]], lower=True, unit=True)
        await broadcasts
        backend.copy_rows(U12, A12, pivots.mine)

    async def eliminate(
        step: Step, L: Array, columns: slice, U12: Array, bottom: int, ways: int
    ) -> None:
        """A step's row of U, and A22 -= L21 U12 down to a local row. L ends with the last row."""
        await solve_row(step, columns, U12, plan.solvers(step.k)[:ways])
        if (top := step.pivots.last) < bottom and len(U12):
            L21 = L[top - len(a) :, step.depth][: bottom - top]
            backend.gemm(L21, U12, a[top:bottom, columns], -1, 1)

    async def factor_batch(K: slice) -> tuple[Array, list[Step]]:
        """The columns of a batch alone. Returns this layer's panels, from the first live row on."""
        batch, top, steps, done = cols.local_slice(j, K.start, K.stop), mask.front, [], 0
        L = a[top:, batch] if holds_L else A.panel(len(a) - top, plan.depth(K, place.layer))
        for k in plan.panels(K):
            await urgent(cols.below(j, k.start) < batch.stop)
            width = k.stop - k.start if plan.owner(k)[2] == place.layer else 0
            step = await factor_panel(k, L[mask.front - top :], slice(done, done + width))
            steps.append(step)
            panel, first = cols.local_slice(j, k.start, k.stop), step.pivots.first
            before, after = slice(batch.start, panel.start), slice(panel.stop, batch.stop)
            if k.start > K.start:
                mask.swap(backend, a[first:, before], first)
            if done and not holds_L:
                mask.swap(backend, L[first - top :, :done], first)
            if after.start < after.stop:
                mask.swap(backend, a[first:, after], first)
                U12 = (
                    a[first : mask.front, after]
                    if holds_U
                    else A.panel(width, after.stop - after.start)
                )
                await eliminate(step, L, after, U12, len(a), 1)
            done += width
        return L, steps

    async def solve_rows(L: Array, steps: list[Step], columns: slice) -> Array:
        """This layer's rows of U in the columns after a batch."""
        first, width = steps[0].pivots.first, columns.stop - columns.start
        mask.swap(backend, a[first:, columns], first)
        U = a[first : mask.front, columns] if holds_U else A.panel(L.shape[1], width)
        for step in steps if width else ():
            await eliminate(step, L, columns, U[step.depth], mask.front, pr)
        return U

    batches = plan.batches()
    if batches:
        L, steps = finish(factor_batch(batches[0]))
    for number, K in enumerate(tracked(batches, "lu", A.context.rank, shrinking=True), 1):
        rest = cols.local_slice(j, K.stop, n)
        U = finish(solve_rows(L, steps, rest))
        if number < len(batches):
            # A22 -= L21 U: first in the next batch's columns, and in the rest while it is factored.
            ahead = cols.below(j, batches[number].stop) - rest.start
            L21, A22 = L[mask.front - steps[0].pivots.first :], a[mask.front :, rest]
            perform(product_pieces(backend, L21, U[:, :ahead], A22[:, :ahead]))
            update = product_pieces(backend, L21, U[:, ahead:], A22[:, ahead:])
            L, steps = look_ahead(factor_batch(batches[number]), update, backend)
            del U, L21, update  # before the next are allocated
