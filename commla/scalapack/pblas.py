"""The level 3 PBLAS. Matrices arrive as views, already transposed as their `trans` says."""

from commla.algorithms.matmul import matmul
from commla.algorithms.syrk import rank_2k_update, rank_k_update
from commla.algorithms.trapezoid import transfer_lower
from commla.algorithms.trmm import multiply_triangular, symmetric_product
from commla.algorithms.trsm import Triangle, solve_triangular
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView


def gemm(alpha: complex, A: MatrixView, B: MatrixView, beta: complex, C: MatrixView) -> None:
    """C = alpha op(A) op(B) + beta C"""
    matmul(A, B, C, alpha, beta)


def symm(
    side: str, uplo: str, alpha: complex, A: MatrixView, B: MatrixView, beta: complex,
    C: MatrixView, hermitian: bool,
) -> None:  # fmt: skip
    """C = alpha A B + beta C, or with B A, from one triangle of A"""
    if side == "R":
        A, B, C = A.T, B.T, C.T
    lower = (uplo == "L") == (side == "L")
    symmetric_product(A, B, C, lower=lower, conjugate=hermitian, alpha=alpha, beta=beta)


def syrk(
    uplo: str, alpha: complex, A: MatrixView, beta: complex, C: MatrixView, hermitian: bool
) -> None:
    """C = alpha op(A) op(A)' + beta C, in one triangle"""
    rank_k_update(A, C, lower=uplo == "L", conjugate=hermitian, alpha=alpha, beta=beta)


def syr2k(
    uplo: str, alpha: complex, A: MatrixView, B: MatrixView, beta: complex,
    C: MatrixView, hermitian: bool,
) -> None:  # fmt: skip
    """C = alpha op(A) op(B)' + (alpha op(A) op(B)')' + beta C, in one triangle"""
    rank_2k_update(A, B, C, lower=uplo == "L", conjugate=hermitian, alpha=alpha, beta=beta)


def trmm(
    side: str, uplo: str, transa: str, diag: str, alpha: complex, A: MatrixView, B: MatrixView,
) -> None:  # fmt: skip
    """B = alpha op(A) B, or alpha B op(A), for a triangular A"""
    multiply_triangular(*from_the_left(side, uplo, transa, diag, A, B), alpha)


def trsm(
    side: str, uplo: str, transa: str, diag: str, alpha: complex, A: MatrixView, B: MatrixView,
) -> None:  # fmt: skip
    """B = alpha op(A)^-1 B, or alpha B op(A)^-1, for a triangular A"""
    triangle, B = from_the_left(side, uplo, transa, diag, A, B)
    if alpha != 0:
        solve_triangular([triangle], B)
    B.scale(alpha)  # last, so that a call refused for memory has changed nothing


def geadd(alpha: complex, A: MatrixView, beta: complex, C: MatrixView) -> None:
    """C = alpha op(A) + beta C"""
    if alpha == 0:
        C.scale(beta)
    else:
        finish(transfer(Move(A, C, alpha, beta)))


def tradd(uplo: str, alpha: complex, A: MatrixView, beta: complex, C: MatrixView) -> None:
    """C = alpha op(A) + beta C, in one trapezoid"""
    ends = (A, C) if uplo == "L" else (A.T, C.T)
    transfer_lower(*ends, 0, alpha, beta)


def from_the_left(
    side: str, uplo: str, trans: str, diag: str, A: MatrixView, B: MatrixView
) -> tuple[Triangle, MatrixView]:
    """Every transposition swaps the triangles, and B A is the transpose of A^T B^T."""
    lower, unit = (uplo == "L") == (trans == "N"), diag == "U"
    return (Triangle(A, lower, unit), B) if side == "L" else (Triangle(A.T, not lower, unit), B.T)
