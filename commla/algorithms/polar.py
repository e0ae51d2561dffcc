"""The unitary factor of a square matrix, by the QR-based dynamically weighted Halley iteration.

Each step maps the singular values x to x (a + b x^2) / (1 + c x^2), with the weights that bring the
least of them nearest to one. Six steps are enough in double precision. Y. Nakatsukasa, Z. Bai and
F. Gygi, SIAM J. Matrix Anal. Appl. 31(5), 2010.
"""

import math

import numpy as np

from commla.algorithms.cholesky import cholesky
from commla.algorithms.inverse import invert_triangle
from commla.algorithms.matmul import matmul
from commla.algorithms.planning import new_matrix
from commla.algorithms.qr import qr
from commla.algorithms.reductions import frobenius_norm
from commla.algorithms.syrk import rank_k_update
from commla.algorithms.trapezoid import fill_diagonal
from commla.algorithms.trsm import Triangle, solve_triangular
from commla.runtime.profile import phase
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView

MAX_CHOLESKY_WEIGHT = 100  # I + c X^H X is then conditioned well enough to be formed


@phase("polar")
def unitary_factor(R: MatrixView) -> MatrixView:
    """U in R = U H, for an upper triangle whose largest entry is near one.

    Singular values that are only rounding errors may stay below one in U.
    """
    epsilon, size = float(np.finfo(R.dtype).eps), frobenius_norm(R)
    X = new_matrix(R, R.shape)
    finish(transfer(Move(R, X)))
    invert_triangle(Triangle(X, lower=False))
    least = 1 / size / frobenius_norm(X)  # no singular value of R / size is smaller
    least = min(least, 1) if least > epsilon / R.shape[0] else epsilon / R.shape[0]
    finish(transfer(Move(R, X, 1 / size)))
    while 1 - least > 4 * epsilon:
        a, b, c = _weights(least)
        (_step_by_qr if c > MAX_CHOLESKY_WEIGHT else _step_by_cholesky)(X, a, b, c)
        least *= (a + b * least**2) / (1 + c * least**2)
    return X


def _weights(least: float) -> tuple[float, float, float]:
    square = least**2
    gamma = (4 * (1 - square) / square**2) ** (1 / 3)
    root = math.sqrt(1 + gamma)
    a = root + math.sqrt(2 - gamma + 2 * (2 - square) / (square * root))
    b = (a - 1) ** 2 / 4
    return a, b, a + b - 1


def _step_by_qr(X: MatrixView, a: float, b: float, c: float) -> None:
    """X = (b / c) X + (a - b / c) / √c Q1 Q2^H, where [√c X; I] = [Q1; Q2] R."""
    n = X.shape[0]
    stacked = new_matrix(X, (2 * n, n))
    finish(transfer(Move(X, stacked[:n], math.sqrt(c))))
    fill_diagonal(stacked[n:], 1)
    Q = qr(stacked, n, overwrite=True)[0]
    assert Q is not None
    del stacked
    matmul(Q[:n], Q[n:].H, X, (a - b / c) / math.sqrt(c), b / c)


def _step_by_cholesky(X: MatrixView, a: float, b: float, c: float) -> None:
    """X = (b / c) X + (a - b / c) X (L L^H)^-1, where L L^H = I + c X^H X."""
    L, Y = new_matrix(X, X.shape), new_matrix(X, X.shape)
    fill_diagonal(L, 1)
    rank_k_update(X.H, L, lower=True, conjugate=True, alpha=c, beta=1)
    cholesky(L, L, False, None)
    finish(transfer(Move(X, Y)))
    solve_triangular([Triangle(L, lower=True), Triangle(L.H, lower=False)], Y.H)
    finish(transfer(Move(Y, X, a - b / c, b / c)))
