"""Copies, constants and norms."""

import numpy as np

from commla.algorithms.reductions import over_columns
from commla.algorithms.trapezoid import copy_lower, fill_diagonal, fill_lower, transfer_lower
from commla.linalg.norms import matrix_norm
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView


def gemr2d(A: MatrixView, B: MatrixView) -> None:
    """B = A, between any grids within `ictxt`"""
    finish(transfer(Move(A, B)))


def trmr2d(uplo: str, diag: str, A: MatrixView, B: MatrixView) -> None:
    """B = A in one trapezoid, between any grids within `ictxt`"""
    A, B = (A, B) if uplo == "L" else (A.T, B.T)
    # Unlike in LAPACK, the part that is left out is always a triangle.
    m, n = A.shape
    transfer_lower(A, B, max(0, n - m) - (diag == "U"))


def lacpy(uplo: str, A: MatrixView, B: MatrixView) -> None:
    """B = A, in one trapezoid or all over, between matrices that are dealt out alike"""
    A, B = (A.T, B.T) if uplo == "U" else (A, B)
    copy_lower(A, B, 0 if uplo in "LU" else A.shape[1])


def laset(uplo: str, alpha: complex, beta: complex, A: MatrixView) -> None:
    """alpha off the diagonal, on one side of it or on both, and beta on it"""
    fill_lower(A.T if uplo == "U" else A, alpha, -1 if uplo in "LU" else A.shape[1])
    fill_diagonal(A, beta)


def lange(norm: str, A: MatrixView) -> float:
    """The largest magnitude (M), or the 1 (1, O), infinity (I) or Frobenius (F, E) norm"""
    if norm == "M":
        return float(over_columns(A, abs, "max").max(initial=0))
    return matrix_norm(A, {"1": 1, "O": 1, "I": np.inf}.get(norm))
