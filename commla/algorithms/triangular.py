"""Solving with a triangle, or multiplying by it, in place and by recursion.

That leaves nearly all work and all choices to matmul. For one right-hand side its planner keeps
the triangle where it is; for many it moves the triangle instead.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from commla.algorithms.matmul import matmul
from commla.algorithms.planning import allocating, plan_within_limit
from commla.comm import settings
from commla.comm.profile import phase
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, fetch, transfer
from commla.layout.layout import Layout
from commla.plan.factor import diagonal_block
from commla.plan.triangular import SolvePlan, block_row_solvers, plan_solve


class Triangle(NamedTuple):
    """One triangle of a matrix; the other is not read, nor is a `unit` diagonal."""

    T: Shards
    lower: bool
    unit: bool = False


@phase("triangular solve")
def solve_triangular(triangles: Sequence[Triangle], B: Shards, reserved: int = 0) -> None:
    """B = T^-1 B, for each triangle in turn."""
    apply_triangles(triangles, B, True, reserved)


def apply_triangles(triangles: Sequence[Triangle], B: Shards, inverse: bool, reserved: int) -> None:
    """B = T B, or T^-1 B, for each of one or two triangles of a matrix in turn."""
    if 0 in B.shape:
        return
    if B.conj:
        triangles, B = [t._replace(T=t.T.conjugate()) for t in triangles], B.conjugate()
    T = triangles[0].T
    copies = (T.dtype != B.dtype or T.layout.grid != (1, 1)) + (T.conj or triangles[-1].T.conj)
    plan = plan_within_limit(B.context, partial(plan_solve, B.layout, B.dtype, copies), reserved)
    if block := settings.current().block_size:
        plan = plan._replace(block=block)
    X = B
    if plan.layout != B.layout:
        with allocating(B.context, plan.layout):
            X = B.new(plan.layout, row_major=B.row_major)
        finish(transfer(Move(B, X)))
    for triangle in triangles:
        _recurse(triangle, X, inverse, plan, reserved + plan.copy_bytes)
    if X is not B:
        finish(transfer(Move(X, B)))


def _recurse(triangle: Triangle, B: Shards, inverse: bool, plan: SolvePlan, taken: int) -> None:
    T, lower, unit = triangle
    n = T.shape[0]
    if n <= plan.block:
        finish(_block_row(triangle, B, inverse, block_row_solvers(B.layout, plan.spares_bytes)))
        return
    one, two = plan.split(n, lower)
    # B2 needs B1: after it is solved, or before it is multiplied.
    first, last = (one, two) if inverse else (two, one)
    _recurse(Triangle(T[first, first], lower, unit), B[first], inverse, plan, taken)
    matmul(T[two, one], B[one], B[two], -1 if inverse else 1, 1, reserved=taken)
    _recurse(Triangle(T[last, last], lower, unit), B[last], inverse, plan, taken)


async def _block_row(triangle: Triangle, B: Shards, inverse: bool, solvers: Layout) -> None:
    T, lower, unit = triangle
    kernel = B.backend.solve_triangular if inverse else B.backend.multiply_triangular
    T, X = await fetch((T, diagonal_block(solvers, T.shape[0])), (B, solvers), dtype=B.dtype)
    for x in X.cells.values() if T.cells else ():
        kernel(T.local, x, lower=lower, unit=unit, conj=T.conj)
    if B.layout.rows.count > 1:
        await transfer(Move(X, B))
