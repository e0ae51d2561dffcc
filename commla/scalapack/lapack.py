"""Factorizations, solves and inverses. Each returns ScaLAPACK's `info`."""

from commla.algorithms.cholesky import cholesky
from commla.algorithms.inverse import (
    first_zero_pivot,
    invert_from_cholesky,
    invert_from_lu,
    invert_triangle,
)
from commla.algorithms.lu import lu
from commla.algorithms.solve import Factored
from commla.algorithms.trsm import Triangle
from commla.scalapack.pblas import trsm
from commla.scalapack.pivots import Pivots
from commla.transfer.view import MatrixView


def potrf(uplo: str, A: MatrixView) -> int:
    """A = L L^H or U^H U, in one triangle"""
    L = A if uplo == "L" else A.T  # A^T = L L^H makes A = U^H U with U = L^T
    return cholesky(L, L, False, None)[1]


def potrs(uplo: str, A: MatrixView, B: MatrixView) -> int:
    """B = A^-1 B, from potrf's factor"""
    Factored.cholesky(A if uplo == "L" else A.H).solve(B, B)
    return 0


def posv(uplo: str, A: MatrixView, B: MatrixView) -> int:
    """potrf, then potrs"""
    return potrf(uplo, A) or potrs(uplo, A, B)


def potri(uplo: str, A: MatrixView) -> int:
    """One triangle of A^-1, from potrf's factor"""
    if not (info := first_zero_pivot(A)):
        invert_from_cholesky(A if uplo == "L" else A.T)
    return info


def getrf(A: MatrixView, ipiv: Pivots) -> int:
    """P A = L U"""
    _, swaps, info = lu(A, A, False, None)
    ipiv.store(swaps)
    return info


def getrs(trans: str, A: MatrixView, ipiv: Pivots, B: MatrixView) -> int:
    """B = op(A)^-1 B, from getrf's factors"""
    factored = Factored.lu(A, ipiv.order()) if trans == "N" else Factored.lu(A.T, ipiv.order()).T
    factored.solve(B, B)
    return 0


def gesv(A: MatrixView, ipiv: Pivots, B: MatrixView) -> int:
    """getrf, then getrs"""
    return getrf(A, ipiv) or getrs("N", A, ipiv, B)


def getri(A: MatrixView, ipiv: Pivots) -> int:
    """A^-1, from getrf's factors"""
    if not (info := first_zero_pivot(A)):
        invert_from_lu(A, ipiv.order())
    return info


def trtri(uplo: str, diag: str, A: MatrixView) -> int:
    """A^-1, for a triangular A"""
    if not (info := _singularity(diag, A)):
        invert_triangle(Triangle(A, uplo == "L", diag == "U"))
    return info


def trtrs(uplo: str, trans: str, diag: str, A: MatrixView, B: MatrixView) -> int:
    """B = op(A)^-1 B, for a triangular A that is checked for singularity"""
    if not (info := _singularity(diag, A)):
        trsm("L", uplo, trans, diag, 1, A, B)
    return info


def _singularity(diag: str, A: MatrixView) -> int:
    return 0 if diag == "U" else first_zero_pivot(A)
