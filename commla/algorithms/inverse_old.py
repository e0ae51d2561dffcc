"""Inverses in place: of a triangle, and from Cholesky's and LU's factors.

They take n^3 / 3, 2 n^3 / 3 and 4 n^3 / 3 flops, where solving for the identity takes n^3 for each
triangle.
"""

import numpy as np

from commla.algorithms.matmul import matmul
from commla.algorithms.permute import permute_rows
from commla.algorithms.reductions import diagonal
from commla.algorithms.symmetric import rank_k_update
from commla.algorithms.trapezoid import (
    copy_lower,
    diagonal_block_size,
    fill_diagonal,
    full_triangle,
    halves,
)
from commla.algorithms.triangular import Triangle, solve_triangular
from commla.algorithms.triangular_product import multiply_triangular
from commla.comm.shards import Shards
from commla.layout.axis import Indices


def first_zero_pivot(T: Shards) -> int:
    """LAPACK's `info`: the first zero on the diagonal, counted from one, or else zero."""
    zeros = np.flatnonzero(diagonal(T) == 0)
    return int(zeros[0]) + 1 if zeros.size else 0


def invert_triangle(triangle: Triangle, reserved: int = 0) -> None:
    """T = T^-1. The other triangle, and a unit diagonal, stay as they are."""
    L, unit = triangle.T if triangle.lower else triangle.T.T, triangle.unit
    n, block = L.shape[0], diagonal_block_size(L, reserved)
    if n <= block:
        X = L.copy()
        X.scale(0)
        fill_diagonal(X, 1)
        solve_triangular([Triangle(L, True, unit)], X, reserved + _block_bytes(L))
        copy_lower(X, L, -unit)
        return
    one, two = halves(n, block)
    L11, L21, L22 = L[one, one], L[two, one], L[two, two]
    # L21 = -L22^-1 L21 L11^-1
    L21.scale(-1)
    solve_triangular([Triangle(L11.T, False, unit)], L21.T, reserved)
    solve_triangular([Triangle(L22, True, unit)], L21, reserved)
    invert_triangle(Triangle(L11, True, unit), reserved)
    invert_triangle(Triangle(L22, True, unit), reserved)


def invert_from_cholesky(L: Shards, reserved: int = 0) -> None:
    """L = (L L^H)^-1 = L^-H L^-1, in the lower triangle alone."""
    invert_triangle(Triangle(L, lower=True), reserved)
    _adjoint_times_lower(L, reserved)


def invert_from_lu(LU: Shards, order: Indices, reserved: int = 0) -> None:
    """LU = A^-1 = U^-1 L^-1 P, for A[order] = L U."""
    invert_triangle(Triangle(LU, lower=True, unit=True), reserved)
    invert_triangle(Triangle(LU, lower=False), reserved)
    _upper_times_lower(LU, reserved)
    columns = LU.T
    permute_rows(columns, order.argsort(), columns, reserved)


def _adjoint_times_lower(L: Shards, reserved: int) -> None:
    """L = L^H L, in the lower triangle alone."""
    n, block = L.shape[0], diagonal_block_size(L, reserved)
    if n <= block:
        U, taken = full_triangle(L, lower=True).H, reserved + _block_bytes(L)
        rank_k_update(U, L, lower=True, conjugate=True, alpha=1, beta=0, reserved=taken)
        return
    one, two = halves(n, block)
    L11, L21, L22 = L[one, one], L[two, one], L[two, two]
    _adjoint_times_lower(L11, reserved)
    rank_k_update(L21.H, L11, lower=True, conjugate=True, alpha=1, beta=1, reserved=reserved)
    multiply_triangular(Triangle(L22.H, lower=False), L21, 1, reserved)
    _adjoint_times_lower(L22, reserved)


def _upper_times_lower(A: Shards, reserved: int) -> None:
    """A = U L, for its upper triangle U and its unit lower triangle L."""
    n, block = A.shape[0], diagonal_block_size(A, reserved)
    if n <= block:
        U, L = full_triangle(A, lower=False), full_triangle(A, lower=True, unit=True)
        matmul(U, L, A, reserved=reserved + 2 * _block_bytes(A))
        return
    one, two = halves(n, block)
    A11, U12, L21, A22 = A[one, one], A[one, two], A[two, one], A[two, two]
    _upper_times_lower(A11, reserved)
    matmul(U12, L21, A11, 1, 1, reserved=reserved)
    multiply_triangular(Triangle(A22.T, lower=False, unit=True), U12.T, 1, reserved)  # U12 L22
    multiply_triangular(Triangle(A22, lower=False), L21, 1, reserved)  # U22 L21
    _upper_times_lower(A22, reserved)


def _block_bytes(M: Shards) -> int:
    """What a copy takes at most on one rank, as a figure that all ranks share."""
    return M.shape[0] * M.shape[1] * M.dtype.itemsize
