"""Solving with a triangle, or multiplying by it: in place, right-looking, with a look-ahead.

One plan serves all block rows, and the triangle's panels travel to the columns. A few columns may
instead travel to the triangle, by `substitution`.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from commla.algorithms.planning import allocating, plan_within_limit, room
from commla.algorithms.substitution import substitute
from commla.algorithms.update import product_pieces
from commla.backend import Array
from commla.runtime.options import current_options
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import Work, finish, look_ahead, perform, urgent
from commla.transfer.moves import Move, fetch, pipeline, transfer
from commla.transfer.team import Place, on_grid
from commla.transfer.view import MatrixView
from commla.tuning.trsm import Batch, Solve, SolvePlan, SubstitutionPlan, plan_solve


class Triangle(NamedTuple):
    """One triangle of a matrix; the other is not read, nor is a `unit` diagonal."""

    T: MatrixView
    lower: bool
    unit: bool = False


@phase("triangular solve")
def solve_triangular(
    triangles: Sequence[Triangle], B: MatrixView, diagonal: int | None = None
) -> None:
    """B = T^-1 B, for each triangle in turn.

    If B is zero wherever T is, about a `diagonal` that starts in this column, so is the result.
    """
    apply_triangles(triangles, B, True, diagonal)


def apply_triangles(
    triangles: Sequence[Triangle], B: MatrixView, inverse: bool, diagonal: int | None = None
) -> None:
    """B = T B, or T^-1 B, for each of one or two triangles of a matrix in turn."""
    if 0 in B.shape or not triangles:
        return
    if B.conj:
        triangles, B = [t._replace(T=t.T.conjugate()) for t in triangles], B.conjugate()
    T, context, half = triangles[0].T, B.context, B.shape[1] // 2
    is_converted, width = T.dtype != B.dtype, current_options().block_size
    conj = any(triangle.T.conj for triangle in triangles)
    job = Solve(T.layout, B.layout, B.dtype, is_converted, conj, inverse, diagonal is None, width)
    plan = plan_within_limit(context, partial(plan_solve, job))
    if plan.workspace_bytes > room(context) and half:  # no column depends on another
        apply_triangles(triangles, B[:, :half], inverse, diagonal)
        apply_triangles(
            triangles, B[:, half:], inverse, None if diagonal is None else diagonal - half
        )
        return
    if isinstance(plan, SubstitutionPlan):
        substitute(T, B, triangles[0].lower, triangles[0].unit, plan)
        apply_triangles(triangles[1:], B, inverse)
        return
    # A plan that is made for where the first triangle lies may not suit the second.
    count = len(triangles) if plan.left != T.layout or triangles[-1].T.layout == T.layout else 1
    work = B
    with allocating(context, plan.work if plan.copy_bytes else None, plan.panel_bytes, B.backend):
        if plan.work != B.layout:
            work = B.temporary(plan.work)
    with pipeline(context):
        if work is not B:
            finish(transfer(Move(B, work)))
        with on_grid(plan.grid, work) as place:
            for triangle in triangles[:count]:
                _sweep(triangle, work, place, plan, inverse, diagonal)
        if work is not B:
            finish(transfer(Move(work, B)))
    del work
    apply_triangles(triangles[count:], B, inverse)


def _sweep(
    triangle: Triangle,
    B: MatrixView,
    place: Place | None,
    plan: SolvePlan,
    inverse: bool,
    diagonal: int | None,
) -> None:
    (T, lower, unit), (n, m), backend = triangle, B.shape, B.backend
    rows, cols, conj = B.layout.rows, B.layout.cols, T.conj
    is_there = T.layout == plan.left and T.dtype == B.dtype

    async def panel_of(K: slice) -> Array:
        """These columns of the triangle, for this rank's rows."""
        reach = slice(K.start, n) if lower else slice(0, K.stop)
        (panel,) = await fetch(
            (T[reach, K], plan.left.sliced(reach, K)), dtype=B.dtype, background=True
        )
        return panel.local if place else None

    # A solved row is needed by the later ones, and a product needs the rows before they change.
    batches = plan.batches(lower, lower == inverse)
    if place is None:
        for batch in () if is_there else batches:
            finish(panel_of(batch.K))
        return
    i, own, sign = place.i, B.local, -1 if inverse else 1

    async def block_rows(batch: Batch) -> tuple[Array, int, Array, Array]:
        """Finish a batch's rows. Returns its panel and that one's first row, its factor, and B."""
        K, b = batch.K, own
        top = rows.below(i, K.start) if lower else 0
        end = rows.below(i, K.stop) if lower else rows.below(i, K.start)  # of this rank's turns
        await urgent(inverse and rows.below(i, K.start) < rows.below(i, K.stop))
        if is_there:
            t = T.local[top : None if lower else rows.below(i, K.stop), K]
        else:
            t = await panel_of(K)
        if diagonal is not None:
            filled = (0, K.stop + diagonal) if lower else (K.start + diagonal, m)
            b = own[:, cols.local_slice(place.j, *filled)]
        is_view = (inverse or plan.width == n) and place.column.size == 1
        X = b[K] if is_view else B.panel(t.shape[1], b.shape[1])
        for k, p in batch.blocks:
            left, right = k.start - K.start, k.stop - K.start
            if i != p:
                await place.column.broadcast(X[left:right], p)
                continue
            first, last = rows.below(i, k.start), rows.below(i, k.stop)
            B1, T1 = b[first:last], t[first - top : last - top]
            known = slice(0, left) if lower else slice(right, None)
            if inverse:  # X1 = T11^-1 (B1 - T10 X0)
                backend.gemm(T1[:, known], X[known], B1, -1, 1, conj)
                backend.solve_triangular(T1[:, left:right], B1, lower=lower, unit=unit, conj=conj)
            await place.column.broadcast(B1, p)
            if end in (first, last):
                await urgent(False)
            if not is_view:
                backend.copy(B1, X[left:right])
            if not inverse:  # B1 = T11 X1 + T10 X0
                backend.multiply_triangular(
                    T1[:, left:right], B1, lower=lower, unit=unit, conj=conj
                )
                backend.gemm(T1[:, known], X[known], B1, 1, 1, conj)
        return t, top, X, b

    def update(down: slice, t: Array, top: int, X: Array, b: Array) -> Work:
        """B2 -= T21 X1, or B2 += T21 X1, in some of the rows that depend on a batch."""
        first, last = rows.below(i, down.start), rows.below(i, down.stop)
        return product_pieces(backend, t[first - top : last - top], X, b[first:last], sign, 1, conj)

    def after(K: slice) -> slice:
        return slice(K.stop, n) if lower else slice(0, K.start)

    held = finish(block_rows(batches[0]))
    for batch, ahead in tracked(list(pairwise(batches)), "triangle", B.context.rank):
        if inverse:  # first the next batch's rows, and the rest while those are solved
            perform(update(ahead.K, *held))
        rest = update(after(ahead.K if inverse else batch.K), *held)
        held = look_ahead(block_rows(ahead), rest, backend)
    perform(update(after(batches[-1].K), *held))
