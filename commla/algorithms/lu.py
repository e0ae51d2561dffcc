"""2.5D LU factorization with tournament pivoting, right-looking, one update ahead."""

from commla.algorithms.lu_steps import FlatSteps, LayeredSteps
from commla.algorithms.planning import column_slabs
from commla.algorithms.row_mask import RowMask
from commla.algorithms.update import product_pieces
from commla.algorithms.working_copy import prepare
from commla.layout.axis import Indices
from commla.layout.grid import GridShape
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import finish, look_ahead, perform
from commla.transfer.moves import Move, pipeline, transfer
from commla.transfer.team import Place, on_grid
from commla.transfer.view import MatrixView
from commla.tuning.factor import FactorPlan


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
        with on_grid(plan.grid, work) as place:
            mask = make_mask(plan.work.rows, place.i if place else 0, min(A.shape))
            if place:
                factor_on_grid(work, factors, place, plan, mask)
        if plan.grid.ranks.size < A.context.size:
            finish(A.context.broadcast(mask.outcome, plan.grid.ranks.item(0)))
        # No row has left its grid row. Numbered as in P A, they make a layout of their own.
        assembled, swaps = mask.assemble(factors, plan.batches())
        if out is not None and not plan.in_place:
            finish(transfer(Move(assembled, out)))
        elif out is not None and assembled.layout != out.layout:
            # A column depends on no other, so a copy of a few at a time suffices.
            for k in column_slabs(out, plan.panel_bytes):
                finish(transfer(Move(assembled[:, k].copy(temporary=True), out[:, k])))
    return out or assembled, swaps, mask.info


def factor_on_grid(
    A: MatrixView, factors: MatrixView, place: Place, plan: FactorPlan, mask: RowMask
) -> None:
    """Pivot rows move to the front of their local arrays, where they become rows of U."""
    steps = (LayeredSteps if plan.layered else FlatSteps)(A, factors, place, plan, mask)
    a, backend, cols, batches = A.local, A.backend, A.layout.cols, plan.batches()
    if batches:
        L = finish(steps.factor_columns(batches[0]))
    for number, K in enumerate(tracked(batches, "lu", A.context.rank, shrinking=True), 1):
        # U12 = L11^-1 A12
        first, rest = len(a) - len(L), cols.local_slice(place.j, K.stop, A.shape[1])
        mask.swap(backend, a[first:, rest], first)
        U = finish(steps.solve_rows(K, L, rest))
        if number < len(batches):
            # A22 -= L21 U12: first in the next columns, and in the rest while those are factored.
            ahead = cols.below(place.j, batches[number].stop) - rest.start
            L21, A22 = L[mask.front - first :], a[mask.front :, rest]
            perform(product_pieces(backend, L21, U[:, :ahead], A22[:, :ahead]))
            update = product_pieces(backend, L21, U[:, ahead:], A22[:, ahead:])
            L = look_ahead(steps.factor_columns(batches[number]), update, backend)
            del U, L21, update  # before the next are allocated
