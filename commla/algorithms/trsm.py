"""Solving with a triangle, or multiplying by it: in place, right-looking, with a look-ahead.

One plan serves all block rows. For a few columns it leaves the triangle where it is, and partial
sums travel; for many, the triangle travels to the columns.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from commla.algorithms.planning import allocating, plan_within_limit, room
from commla.algorithms.update import product_pieces
from commla.runtime.options import current_options
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import Work, finish, look_ahead, perform
from commla.transfer.moves import Move, fetch, pipeline, transfer
from commla.transfer.view import MatrixView
from commla.tuning.trsm import Solve, SolvePlan, plan_solve


class Triangle(NamedTuple):
    """One triangle of a matrix; the other is not read, nor is a `unit` diagonal."""

    T: MatrixView
    lower: bool
    unit: bool = False


@phase("triangular solve")
def solve_triangular(triangles: Sequence[Triangle], B: MatrixView) -> None:
    """B = T^-1 B, for each triangle in turn."""
    apply_triangles(triangles, B, True)


def apply_triangles(triangles: Sequence[Triangle], B: MatrixView, inverse: bool) -> None:
    """B = T B, or T^-1 B, for each of one or two triangles of a matrix in turn."""
    if 0 in B.shape or not triangles:
        return
    if B.conj:
        triangles, B = [t._replace(T=t.T.conjugate()) for t in triangles], B.conjugate()
    T, context, columns = triangles[0].T, B.context, B.shape[1]
    is_converted, width = T.dtype != B.dtype or T.conj, current_options().block_size
    job = Solve(T.layout, B.layout, B.dtype, is_converted, inverse, width)
    plan = plan_within_limit(context, partial(plan_solve, job))
    if plan.workspace_bytes > room(context) and columns > 1:
        for half in B[:, : columns // 2], B[:, columns // 2 :]:  # no column depends on another
            apply_triangles(triangles, half, inverse)
        return
    # A plan that is made for where the first triangle lies doesn't suit the second.
    count = len(triangles) if plan.suits_any_triangle else 1
    sums, is_layered = B, plan.sums.owners.partial
    with allocating(context, plan.sums if plan.copy_bytes else None, plan.panel_bytes, B.backend):
        if plan.sums != B.layout:
            sums = B.new(plan.sums, row_major=B.row_major, zeroed=is_layered)
    with pipeline(context):
        if sums is not B:
            finish(transfer(Move(B, sums)))
        for triangle in triangles[:count]:
            _sweep(triangle, sums, B if is_layered else sums, inverse, plan)
        if sums is not B and not is_layered:
            finish(transfer(Move(sums, B)))
    del sums
    apply_triangles(triangles[count:], B, inverse)


def _sweep(
    triangle: Triangle, B: MatrixView, X: MatrixView, inverse: bool, plan: SolvePlan
) -> None:
    """X = T^-1 B, or T B. B is overwritten, and is X itself unless it is in partial sums."""
    T, lower, unit = triangle
    n, backend = T.shape[0], B.backend
    kernel = backend.solve_triangular if inverse else backend.multiply_triangular
    sign, is_in_place = -1 if inverse else 1, X is B and plan.grid.shape[0] == 1

    def after(k: slice) -> slice:
        """The rows that depend on a block row."""
        return slice(k.stop, n) if lower else slice(0, k.start)

    async def block_row(k: slice) -> tuple[MatrixView, MatrixView]:
        """Finish X1. Returns T21, and what it multiplies, at the ranks that update with them."""
        solvers, diagonal = plan.solvers(k)
        T11, X1 = await fetch((T[k, k], diagonal), (B[k], solvers), dtype=B.dtype)
        rest = after(k)
        is_last = rest.start == rest.stop
        factor = X1 if inverse or is_last else X1.copy()
        # X1 = T11^-1 B1, or T11 B1
        if T11.cells:
            kernel(T11.local, X1.local, lower=lower, unit=unit, conj=T11.conj)
        stored = () if is_in_place else [Move(X1, X[k])]
        if is_last:
            await transfer(*stored)
            return T11, X1
        left, right = plan.left.sliced(rest, k), plan.right.sliced(k, slice(None))
        T21, factor = await fetch(
            (T[rest, k], left), (factor, right), dtype=B.dtype, also=stored, background=True
        )
        return T21, factor

    def update(rows: slice, k: slice, T21: MatrixView, factor: MatrixView) -> Work:
        """B2 -= T21 X1, or B2 += T21 B1, in some of the rows that depend on block row k."""
        for (i, _), b in B.cells.items():
            mine = B.layout.rows.local_slice(i, rows.start, rows.stop)
            skipped = B.layout.rows.below(i, after(k).start)
            if mine.start < mine.stop:
                t = T21.local[mine.start - skipped : mine.stop - skipped]
                yield from product_pieces(backend, t, factor.local, b[mine], sign, 1, T21.conj)

    # A solved row is needed by the later ones, and a product needs the rows before they change.
    blocks = [slice(k, min(n, k + plan.width)) for k in range(0, n, plan.width)]
    if lower != inverse:
        blocks.reverse()
    T21, factor = finish(block_row(blocks[0]))
    for k, ahead in tracked(list(pairwise(blocks)), "triangle", B.context.rank):
        if inverse:  # first the next block row, and the rest while that is solved
            perform(update(ahead, k, T21, factor))
        rest = update(after(ahead if inverse else k), k, T21, factor)
        T21, factor = look_ahead(block_row(ahead), rest, backend)
    perform(update(after(blocks[-1]), blocks[-1], T21, factor))
