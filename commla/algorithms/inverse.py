"""Inverses in place, in one sweep down the diagonal: of a triangle, and from two factors.

A triangle's inverse X solves L X = I, right-looking, with each finished block row of X taking the
place of L's. The inverse of a product of triangles is the sum of the products of those blocks. The
three take n^3 / 3, 2 n^3 / 3 and 4 n^3 / 3 flops.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

from commla.algorithms.matmul import matmul
from commla.algorithms.permute import permute_rows
from commla.algorithms.planning import plan_within_limit
from commla.algorithms.reductions import diagonal
from commla.algorithms.symmetric import rank_k_update
from commla.algorithms.trapezoid import copy_lower, fill_diagonal, fill_lower
from commla.algorithms.triangular import Triangle, solve_triangular
from commla.comm import settings
from commla.comm.profile import phase
from commla.comm.progress import tracked
from commla.comm.shards import Shards
from commla.layout.axis import Indices
from commla.plan.inverse import plan_sweep


def first_zero_pivot(T: Shards) -> int:
    """LAPACK's `info`: the first zero on the diagonal, counted from one, or else zero."""
    zeros = np.flatnonzero(diagonal(T) == 0)
    return int(zeros[0]) + 1 if zeros.size else 0


@phase("inverse")
def invert_triangle(triangle: Triangle, reserved: int = 0) -> None:
    """T = T^-1. The other triangle, and a unit diagonal, stay as they are."""
    L, unit = triangle.T if triangle.lower else triangle.T.T, triangle.unit
    panels, reserved = _panels(L, reserved)
    for k in panels:
        X1 = _block_row_of_inverse(L, k, unit, reserved)
        copy_lower(X1, L[k, : k.stop], k.start - unit)


@phase("inverse")
def invert_from_cholesky(L: Shards, reserved: int = 0) -> None:
    """L = (L L^H)^-1 = L^-H L^-1, in the lower triangle alone."""
    panels, reserved = _panels(L, reserved)
    for k in panels:
        X1, done = _block_row_of_inverse(L, k, False, reserved), L[: k.stop, : k.stop]
        fill_lower(done[k], 0, k.start)
        rank_k_update(X1.H, done, lower=True, conjugate=True, alpha=1, beta=1, reserved=reserved)


@phase("inverse")
def invert_from_lu(LU: Shards, order: Indices, reserved: int = 0) -> None:
    """LU = A^-1 = U^-1 L^-1 P, for A[order] = L U."""
    panels, taken = _panels(LU, reserved)
    for k in panels:
        X1, done = _block_row_of_inverse(LU, k, True, taken), LU[: k.stop, : k.stop]
        Y1 = _block_row_of_inverse(LU.T, k, False, taken).T
        done[k].scale(0)
        done[:, k].scale(0)
        matmul(Y1, X1, done, 1, 1, reserved=taken)
    columns = LU.T
    permute_rows(columns, order.argsort(), columns, reserved)


def _block_row_of_inverse(L: Shards, k: slice, unit: bool, reserved: int) -> Shards:
    """X1 = L11^-1 [B10, I], and then [B20, B21] -= L21 X1, where B has replaced L left of k."""
    known, below = slice(k.stop), slice(k.stop, None)
    X1, L21 = L[k, known].copy(), L[below, k].copy()
    X1[:, k].scale(0)
    fill_diagonal(X1[:, k], 1)
    solve_triangular([Triangle(L[k, k], True, unit)], X1, reserved)
    L[below, k].scale(0)
    matmul(L21, X1, L[below, known], -1, 1, reserved=reserved)
    return X1


def _panels(A: Shards, reserved: int) -> tuple[Iterable[slice], int]:
    """The steps, and the workspace that is taken with their panels."""
    n, context = A.shape[0], A.context
    planner = partial(plan_sweep, A.layout, A.dtype, settings.current().block_size)
    width, nbytes = plan_within_limit(context, planner, reserved)
    panels = [slice(k, min(n, k + width)) for k in range(0, n, width)]
    return tracked(panels, "inverse", context.rank), reserved + nbytes
