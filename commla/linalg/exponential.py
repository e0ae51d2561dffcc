"""The matrix exponential, by scaling and squaring with a Padé approximant."""

import math

import numpy as np

from commla.checks import Call
from commla.linalg.factors import lu_factor
from commla.linalg.norms import norm
from commla.linalg.parts import add_to_diagonal
from commla.linalg.products import matmul, transform
from commla.linalg.solves import lu_solve
from commla.matrix import DistMatrix
from commla.runtime.profile import phase

# For each degree, the size of a matrix up to which the approximant is exact to double precision.
REACH = {7: 0.95, 13: 4.25}


@phase("expm")
def expm(A: DistMatrix) -> DistMatrix:
    """The exponential of a square matrix.

    Parameters
    ----------
    A : (n, n) DistMatrix
        Without infinities and NaNs.

    Returns
    -------
    (n, n) DistMatrix
        In the layout of `A`.

    References
    ----------
    A. H. Al-Mohy and N. J. Higham, "A new scaling and squaring algorithm for the matrix
    exponential", SIAM J. Matrix Anal. Appl. 31(3), 2009.

    Examples
    --------
    >>> commla.expm(commla.scatter([[0, 2], [0, 0]])).gather().round(6).tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    with Call("expm", A) as call:
        call.finite(call.square("A", A))
    if not A.size:
        return A.copy()
    # The first halvings keep the sixth power from overflowing.
    halvings = max(0, math.frexp(abs(A).max())[1] - np.finfo(A.dtype).maxexp // 16)
    X = A * 2.0**-halvings
    X2 = _product(X, X)
    X4 = _product(X2, X2)
    powers = [X2, X4, _product(X2, X4)]
    # The norms of powers can be far below the powers of the norm, which would halve too often.
    size = max(norm(powers[1], 1) ** (1 / 4), norm(powers[2], 1) ** (1 / 6))
    degree = 7 if size <= REACH[7] and not _rounding_halvings(X, 7) else 13
    more = math.ceil(math.log2(max(1, size / REACH[degree])))
    more = max(more, _rounding_halvings(X, degree))
    for exponent, power in zip((1, 2, 4, 6), (X, *powers), strict=True):
        power *= 2.0 ** (-more * exponent)
    # exp(X) = (even - odd)^-1 (even + odd), where those are the two halves of one polynomial
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    odd, even = _product(X, _polynomial(weights[1::2], powers)), _polynomial(weights[::2], powers)
    del X, X2, X4, powers
    factor = lu_factor(even - odd, overwrite_a=True, check_finite=False)
    result = lu_solve(factor, transform(odd, even, beta=1), overwrite_b=True, check_finite=False)
    for _ in range(halvings + more):
        result, odd = matmul(result, result, out=odd), result
    return result


def _product(A: DistMatrix, B: DistMatrix) -> DistMatrix:
    return matmul(A, B, out=A.copy())


def _polynomial(weights: list[float], powers: list[DistMatrix]) -> DistMatrix:
    """Of Y, from Y, Y^2 and Y^3: up to degree 6, with one product beyond degree 3."""

    def combination(factors: list[float]) -> DistMatrix:
        total = factors[0] * powers[0]
        for factor, power in zip(factors[1:], powers[1:], strict=True):
            transform(power, total, alpha=factor, beta=1)
        return total

    total = combination(weights[1:4])
    add_to_diagonal(total, weights[0])
    if len(weights) > 4:
        matmul(powers[2], combination(weights[4:]), out=total, beta=1)
    return total


def _rounding_halvings(X: DistMatrix, degree: int) -> int:
    """How many keep the error's first term small without cancellation, as a power of |X| shows."""
    sizes, order, logarithm = abs(X), 2 * degree + 1, 0.0
    sums = np.ones(X.shape[0], sizes.dtype)
    for power in range(order):
        sums = sums @ sizes
        if not (largest := float(sums.max())):
            return 0
        sums /= largest
        logarithm += math.log2(largest) * (power > 0)  # of ‖ |X|^order ‖₁ / ‖X‖₁
    coefficient = 1 / math.comb(2 * degree, degree) / math.factorial(order)
    excess = logarithm + math.log2(coefficient / (np.finfo(X.dtype).eps / 2))
    return max(0, math.ceil(excess / (2 * degree)))
