"""The unitary factor of a square matrix, by the dynamically weighted Halley iteration.

Each step maps the singular values x to x (a + b x^2) / (1 + c x^2), with the weights that bring the
least of them nearest to one: Y. Nakatsukasa, Z. Bai and F. Gygi, SIAM J. Matrix Anal. Appl. 31(5),
2010. Their steps by QR allow any weights, but are stable only with sorted rows and pivoted columns,
which TSQR lacks. So here the weights are capped, and every step takes a Cholesky factorization.
"""

import math

import numpy as np

from commla.algorithms.cholesky import cholesky
from commla.algorithms.inverse import invert_triangle
from commla.algorithms.planning import new_matrix
from commla.algorithms.reductions import frobenius_norm
from commla.algorithms.syrk import rank_k_update
from commla.algorithms.trapezoid import fill_diagonal
from commla.algorithms.trsm import Triangle, solve_triangular
from commla.runtime.profile import phase
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView

# The weights for this singular value multiply any smaller one by 12. Rounding errors grow with c,
# which they keep near 40.
LEAST_AIM = 0.1


@phase("polar")
def unitary_factor(R: MatrixView) -> MatrixView:
    """U in R = U H, for an upper triangle whose largest entry is near one.

    Singular values that are only rounding errors may stay below one in U.
    """
    epsilon, size = float(np.finfo(R.dtype).eps), frobenius_norm(R)
    X, Y, L = (new_matrix(R, R.shape) for _ in range(3))
    finish(transfer(Move(R, X)))
    invert_triangle(Triangle(X, lower=False))
    least = 1 / size / frobenius_norm(X)  # no singular value of R / size is smaller
    least = min(least, 1) if least > epsilon / R.shape[0] else epsilon / R.shape[0]
    finish(transfer(Move(R, X, 1 / size)))
    while 1 - least > 4 * epsilon:
        # X = (b / c) X + (a - b / c) X (L L^H)^-1, where L L^H = I + c X^H X
        a, b, c = _weights(max(least, LEAST_AIM))
        L.scale(0)
        fill_diagonal(L, 1)
        rank_k_update(X.H, L, lower=True, conjugate=True, alpha=c, beta=1)
        cholesky(L, L, False, None)
        finish(transfer(Move(X, Y)))
        solve_triangular([Triangle(L, lower=True), Triangle(L.H, lower=False)], Y.H)
        finish(transfer(Move(Y, X, a - b / c, b / c)))
        least *= (a + b * least**2) / (1 + c * least**2)
    return X


def _weights(least: float) -> tuple[float, float, float]:
    square = least**2
    gamma = (4 * (1 - square) / square**2) ** (1 / 3)
    root = math.sqrt(1 + gamma)
    a = root + math.sqrt(2 - gamma + 2 * (2 - square) / (square * root))
    b = (a - 1) ** 2 / 4
    return a, b, a + b - 1
