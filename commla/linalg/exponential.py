"""The matrix exponential, by scaling and squaring with a Padé approximant."""

import math

import numpy as np

from commla.algorithms.pattern import find_pattern
from commla.checks import Call
from commla.linalg.factors import lu_factor
from commla.linalg.norms import norm
from commla.linalg.parts import add_to_diagonal, fill_diagonal
from commla.linalg.products import matmul, transform
from commla.linalg.solves import lu_solve
from commla.matrix import DistMatrix
from commla.runtime.profile import phase

# For each degree, the size of a matrix up to which the approximant is exact to double precision.
REACH = {7: 0.95, 13: 4.25}
TRIANGULAR = "lower triangular", "upper triangular"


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
        if (M := call.matrix("A", A)).shape[0] != M.shape[1]:
            raise np.linalg.LinAlgError(f"expected square matrix, but A has shape {M.shape}")
        call.finite(M)
    if not A.size:
        return A.copy()
    halvings, X = 0, A.copy()
    powers, size = _powers(X)
    if not size < math.inf:  # below one, no entry can make them overflow
        halvings = math.frexp(abs(A / 2).max())[1] + 1
        X = A * 2.0 ** -(halvings // 2) * 2.0 ** -(halvings - halvings // 2)
        del powers
        powers, size = _powers(X)
    degree = 7 if size <= REACH[7] and not _rounding_halvings(X, 7) else 13
    more = math.ceil(math.log2(max(1, size / REACH[degree])))
    more = max(more, _rounding_halvings(X, degree))
    for exponent, power in zip((1, 2, 4, 6), (X, *powers), strict=True):
        for _ in range(exponent if more else 0):  # at once, the factor might underflow
            power *= 2.0**-more
    # exp(X) = (even - odd)^-1 (even + odd), where those are the two halves of one polynomial
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    odd, even = _product(X, _polynomial(weights[1::2], powers)), _polynomial(weights[::2], powers)
    del X, powers
    factor = lu_factor(even - odd, overwrite_a=True, check_finite=False)
    result = lu_solve(factor, transform(odd, even, beta=1), overwrite_b=True, check_finite=False)
    # Squaring would multiply the errors of a triangle's diagonal, which is known exactly.
    exponents = A.diagonal() if halvings + more and find_pattern(M) in TRIANGULAR else None
    for left in reversed(range(halvings + more + 1)):
        if exponents is not None:
            with np.errstate(all="ignore"):
                values = np.exp(exponents * np.float64(2.0**-left)).astype(A.dtype)
            fill_diagonal(result, values)
        if left:
            result, odd = matmul(result, result, out=odd), result
    return result


def _powers(X: DistMatrix) -> tuple[list[DistMatrix], float]:
    """X^2, X^4 and X^6, and the size that they show, which can be far below X's norm."""
    X2 = _product(X, X)
    X4 = _product(X2, X2)
    X6 = _product(X2, X4)
    sizes = [norm(power, 1, check_finite=False) ** (1 / k) for power, k in ((X4, 4), (X6, 6))]
    return [X2, X4, X6], float(np.max(sizes))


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
