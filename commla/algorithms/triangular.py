"""Triangular solves by recursion, which leaves nearly all work and all choices to matmul.

For one right-hand side the product's planner keeps the triangle where it is; for many it moves
the triangle instead.
"""

from commla.algorithms.matmul import matmul
from commla.algorithms.planning import plan_within_limit
from commla.comm import settings
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, fetch, transfer
from commla.plan.factor import diagonal_block
from commla.plan.triangular import block_row_solvers, solve_block


def solve_triangular(
    T: Shards, B: Shards, *, lower: bool, unit: bool = False, reserved: int = 0
) -> None:
    """B = T^-1 B, reading one triangle of T."""
    if B.conj:
        T, B = T.conjugate(), B.conjugate()
    block = settings.current().block_size or plan_within_limit(
        B.context, lambda machine: solve_block(B.layout, B.dtype, machine), reserved
    )

    def solve(T: Shards, B: Shards) -> None:
        n = T.shape[0]
        if n <= block:
            finish(solve_block_row(T, B))
            return
        half = -(-n // (2 * block)) * block
        first, second = (slice(half), slice(half, n))[:: 1 if lower else -1]
        X1, B2 = B[first], B[second]
        solve(T[first, first], X1)
        matmul(T[second, first], X1, B2, -1, 1, reserved=reserved)
        solve(T[second, second], B2)

    async def solve_block_row(T: Shards, B: Shards) -> None:
        solvers = block_row_solvers(B.layout)
        T, X = await fetch((T, diagonal_block(solvers, T.shape[0])), (B, solvers), dtype=B.dtype)
        for x in X.cells.values() if T.cells else ():
            B.backend.solve_triangular(T.local, x, lower=lower, unit=unit, conj=T.conj)
        await transfer(Move(X, B))

    if 0 not in B.shape:
        solve(T, B)
