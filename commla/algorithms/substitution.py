"""Solving for a few columns: the triangle stays where it is, and pieces of the columns travel.

For each diagonal block, the ranks of its grid row add up what is left of B, its owner solves, and
its grid column gets the solution. That chain comes first, and all other products after it.
"""

from commla.algorithms.planning import allocating
from commla.backend.base import strips
from commla.layout.axis import Axis
from commla.layout.grid import stationary
from commla.layout.layout import Layout
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, pipeline, transfer
from commla.transfer.team import Place, on_grid
from commla.transfer.view import MatrixView
from commla.tuning.trsm import SubstitutionPlan


def substitute(
    T: MatrixView, B: MatrixView, lower: bool, unit: bool, plan: SubstitutionPlan
) -> None:
    """B = T^-1 B, where no rank holds several cells of T."""
    grid, whole = stationary(T.layout.owners), Axis.even(B.shape[1], 1)
    with allocating(B.context, None, plan.workspace_bytes, B.backend):
        Y = B.temporary(Layout(T.layout.rows, whole, grid.sums))
        X = B.temporary(Layout(T.layout.cols, whole, grid.right))
    with pipeline(B.context):
        Y.scale(0)
        finish(transfer(Move(B, Y)))
        with on_grid(grid, Y) as place:
            if place:
                _sweep(T, Y, X, place, lower, unit, plan.width)
        finish(transfer(Move(X, B)))


def _sweep(
    T: MatrixView, Y: MatrixView, X: MatrixView, place: Place, lower: bool, unit: bool, width: int
) -> None:
    """X = T^-1 Y. The ranks of a grid row hold terms of Y, and those of a column copies of X."""
    t, y, x, conj, (i, j) = T.local, Y.local, X.local, T.conj, (place.i, place.layer)
    backend, row, column = Y.backend, place.fibre, place.column
    blocks = T.layout.rows.diagonal_blocks(i, T.layout.cols, j, width)
    if not lower:
        blocks.reverse()
    following = iter([*[down for p, _, down, _ in blocks if p == i][1:], slice(0)])
    # Local columns: the solution is known from `start` to `known`, and applied as far as `applied`.
    start = known = applied = 0 if lower else len(x)

    def update(down: slice, one_end: int, other_end: int) -> None:
        """Y2 -= T21 X1"""
        if one_end != other_end:
            across = slice(one_end, other_end) if lower else slice(other_end, one_end)
            T21, X1, Y2 = t[down, across], x[across], y[down]
            if t.dtype == y.dtype:
                backend.gemm(T21, X1, Y2, -1, 1, conj)
                return
            for rows, cols in strips(T21, width * width):
                backend.gemm(T21[rows, cols].astype(y.dtype), X1[cols], Y2[rows], -1, 1, conj)

    for number, (p, q, down, across) in enumerate(blocks, 1):
        if p == i:
            update(down, applied, known)
            row.sum_now(y[down], q)
        if q == j:
            x1, known = x[across], across.stop if lower else across.start
            if p == i:
                backend.copy(y[down], x1)
                T11 = t[down, across].astype(y.dtype, copy=False)
                backend.solve_triangular(T11, x1, lower=lower, unit=unit, conj=conj)
                del T11  # which may be a copy
            column.broadcast_now(x1, p)
        if p != i:
            continue
        # The products take long lines of T: whole rows, or else whole columns.
        ahead = next(following)
        if T.row_major:
            update(ahead, start, known)
            applied = known
        elif q != j or number == len(blocks) or blocks[number][0] != i or blocks[number][1] == j:
            update(slice(down.stop, None) if lower else slice(down.start), applied, known)
            applied = known
