"""Triangular solves by recursion, which leaves nearly all work and all choices to matmul.

For one right-hand side the product's planner keeps the triangle where it is; for many it moves
the triangle instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

from commla.algorithms.matmul import matmul
from commla.algorithms.planning import allocating, plan_within_limit
from commla.algorithms.trapezoid import halves
from commla.comm import settings
from commla.comm.profile import phase
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, fetch, transfer
from commla.plan.factor import diagonal_block
from commla.plan.triangular import block_row_solvers, plan_solve


class Triangle(NamedTuple):
    """One triangle of a matrix; the other is not read, nor is a `unit` diagonal."""

    T: Shards
    lower: bool
    unit: bool = False


@phase("triangular solve")
def solve_triangular(triangles: Sequence[Triangle], B: Shards, reserved: int = 0) -> None:
    """B = T^-1 B, for each triangle in turn."""
    if 0 in B.shape:
        return
    if B.conj:
        triangles, B = [t._replace(T=t.T.conjugate()) for t in triangles], B.conjugate()
    plan = plan_within_limit(B.context, lambda m: plan_solve(B.layout, B.dtype, m), reserved)
    X = B
    if plan.layout != B.layout:
        with allocating(B.context, plan.layout):
            X = B.new(plan.layout, row_major=B.row_major)
        finish(transfer(Move(B, X)))
    for triangle in triangles:
        _solve(triangle, X, settings.current().block_size or plan.block, reserved + plan.copy_bytes)
    if X is not B:
        finish(transfer(Move(X, B)))


def _solve(triangle: Triangle, B: Shards, block: int, reserved: int) -> None:
    T, lower, unit = triangle
    n = T.shape[0]
    if n <= block:
        finish(_solve_block_row(triangle, B))
        return
    first, second = halves(n, block)[:: 1 if lower else -1]
    X1, B2 = B[first], B[second]
    _solve(Triangle(T[first, first], lower, unit), X1, block, reserved)
    matmul(T[second, first], X1, B2, -1, 1, reserved=reserved)
    _solve(Triangle(T[second, second], lower, unit), B2, block, reserved)


async def _solve_block_row(triangle: Triangle, B: Shards) -> None:
    T, lower, unit = triangle
    solvers = block_row_solvers(B.layout)
    T, X = await fetch((T, diagonal_block(solvers, T.shape[0])), (B, solvers), dtype=B.dtype)
    for x in X.cells.values() if T.cells else ():
        B.backend.solve_triangular(T.local, x, lower=lower, unit=unit, conj=T.conj)
    if B.layout.rows.count > 1:
        await transfer(Move(X, B))
