"""2.5D LU factorization with tournament pivoting, right-looking, with a look-ahead of one panel."""

from collections.abc import Callable

from commla.algorithms import pivoting
from commla.algorithms.row_mask import RowMask
from commla.algorithms.trapezoid import lower_moves
from commla.algorithms.update import Work, perform, product_pieces
from commla.algorithms.working_copy import prepare
from commla.layout.axis import Indices
from commla.layout.grid import GridShape
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import Task, finish, look_ahead
from commla.transfer.moves import Move, fetch, pipeline, transfer
from commla.transfer.view import MatrixView
from commla.tuning.factor import FactorPlan

PanelFactorizer = Callable[[MatrixView], Task[pivoting.Pivots]]


@phase("lu")
def lu(
    A: MatrixView,
    out: MatrixView | None,
    overwrite: bool,
    grid: GridShape | None,
    factor_panel: PanelFactorizer = pivoting.factor_panel,
) -> tuple[MatrixView, Indices, int]:
    """P A = L U. Returns L and U in one matrix, and LAPACK's zero-based swaps and `info`."""
    plan, work, factors = prepare("lu", A, out, overwrite, grid)
    if work is not A:
        finish(transfer(Move(A, work)))
    mask = RowMask(plan.work.rows, min(A.shape))
    # A row of U knows its final place at once. A row of L does only when it becomes a pivot.
    upper = None if plan.in_place else out
    with pipeline(A.context):
        info = _factor(work, factors, upper, mask, plan, factor_panel)
    assembled, swaps = mask.assemble(factors, plan.panels())
    if out is None:
        return assembled, swaps, info
    if upper is not None:
        finish(transfer(*lower_moves(assembled, out, plan.width)))
    elif assembled.layout != out.layout:
        # A column depends on no other, so a copy of one panel at a time suffices.
        for left in range(0, A.shape[1], plan.width):
            k = slice(left, left + plan.width)
            finish(transfer(Move(assembled[:, k].copy(), out[:, k])))
    return out, swaps, info


def _factor(
    A: MatrixView,
    factors: MatrixView,
    upper: MatrixView | None,
    mask: RowMask,
    plan: FactorPlan,
    factor_panel: PanelFactorizer,
) -> int:
    """`A` and `factors` shrink to their trailing parts as the steps go. Returns `info`."""
    backend = A.backend
    infos = []

    async def factor_column(step: int, width: int) -> MatrixView:
        """L's block column, pivots first, at the ranks that update with it."""
        column = A[:, :width]
        (panel,) = await fetch((column, plan.column_owners(column.layout, step)))
        pivots = await factor_panel(panel)
        infos.append(pivots.info and step * plan.width + pivots.info)
        rows = mask.retire(pivots.rows)
        is_swapped = panel.layout.rows.count == 1
        (L,) = await fetch((panel, plan.left(column.layout)), borrow=is_swapped, background=True)
        if not is_swapped:
            mask.swap(L)
        if not plan.solves_in_place:
            await transfer(Move(L, factors[:, :width]), background=True)
        elif not is_swapped:
            mask.swap(panel)
        return L.with_rows(rows)

    async def solve_row(step: int, L11: MatrixView, A12: MatrixView) -> MatrixView:
        """U12 = L11^-1 A12, at the ranks that update with it."""
        width = L11.shape[0]
        solvers = plan.row_owners(A12.layout, step)
        T, U12 = await fetch((L11, solvers.diagonal_block(width)), (A12, solvers))
        if T.cells:
            backend.solve_triangular(T.local, U12.local, lower=True, unit=True)
        (U,) = await fetch((U12, plan.right(A12.layout.cols, width)))
        if upper is not None:
            k = slice(step * plan.width, step * plan.width + width)
            await transfer(Move(U, upper[k, k.stop :]))
        elif plan.grid.shape[0] > 1 or plan.layered:  # or else it was solved where it lies
            await transfer(Move(U, factors[:width]))
        return U

    def update(C: MatrixView, L: MatrixView, U: MatrixView) -> Work:
        """C -= L U"""
        if C.cells:
            yield from product_pieces(backend, L.local, U.local, C.local)

    widths = [k.stop - k.start for k in plan.panels()]
    if widths:
        L = finish(factor_column(0, widths[0]))
    for step, width in enumerate(tracked(widths, "lu", A.context.rank, shrinking=True)):
        if width == A.shape[1]:  # no columns are left
            break
        A, factors = (M[:, width:].with_rows(L.layout.rows) for M in (A, factors))
        mask.swap(A)
        U = finish(solve_row(step, L[:width], A[:width]))
        A, L, factors = A[width:], L[width:], factors[width:]
        if step + 1 < len(widths):
            # Update the next panel first, and the rest while that panel is factored.
            ahead = widths[step + 1]
            perform(update(A[:, :ahead], L, U[:, :ahead]))
            rest = update(A[:, ahead:], L, U[:, ahead:])
            L = look_ahead(factor_column(step + 1, ahead), rest, backend)
    return next(filter(None, infos), 0)
