"""Cholesky and LU factorizations, and determinants."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, LinAlgWarning

from commla.algorithms import cholesky as cholesky_algorithm
from commla.algorithms.lu import lu
from commla.algorithms.reductions import diagonal
from commla.algorithms.trapezoid import zero_above
from commla.checks import Call
from commla.layout.grid import GridShape
from commla.matrix import DistMatrix, wrap
from commla.transfer.view import MatrixView


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class CholeskyFactor(NamedTuple):
    """What `cho_factor` returns and `cho_solve` takes. One triangle of `c` holds the factor."""

    c: DistMatrix
    lower: bool

    def slogdet(self) -> SlogdetResult:
        """The sign and the logarithm of the factored matrix's determinant."""
        with Call("CholeskyFactor.slogdet", self.c) as call:
            C = call.square("c", self.c)
        return _slogdet(diagonal(C).repeat(2))


class _LUPair(NamedTuple):
    lu: DistMatrix
    piv: NDArray[np.integer[Any]]


class LUFactor(_LUPair):
    """What `lu_factor` returns and `lu_solve` takes. Row `i` was swapped with row `piv[i]`."""

    info = 0
    """The first zero on U's diagonal, counted from one; zero if there is none."""

    def slogdet(self) -> SlogdetResult:
        """The sign and the logarithm of the factored matrix's determinant."""
        with Call("LUFactor.slogdet", self.lu) as call:
            LU = call.square("lu", self.lu)
            swaps = call.pivots(self.piv, LU.shape[0])
        return _slogdet(_signed_pivots(LU, swaps))


def cholesky(
    a: DistMatrix,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: DistMatrix | None = None,
    grid: tuple[int, int, int] | None = None,
) -> DistMatrix:
    """Compute the Cholesky factor U of `a = U^H U`, or L of `a = L L^H`.

    Parameters
    ----------
    a : (n, n) DistMatrix
        Hermitian and positive definite.
    lower : bool, optional
        Whether to read the lower triangle and return L, in place of the upper one and U.
    overwrite_a : bool, optional
        Whether the memory of `a` may be reused.
    check_finite : bool, optional
        Whether to refuse infinities and NaNs.
    out : (n, n) DistMatrix, optional
        It may be `a`. Without it, the factor stays in the layout that it was made in.
    grid : (int, int, int), optional
        Overrules the planner: the rows, columns and layers of ranks.

    Returns
    -------
    (n, n) DistMatrix
        The factor, with zeros in its other triangle.

    Raises
    ------
    LinAlgError
        If `a` is not positive definite.

    Examples
    --------
    >>> a = commla.scatter([[4, 2], [2, 10]])
    >>> commla.cholesky(a, lower=True).gather().tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    factor = _cho_factor("cholesky", a, lower, overwrite_a, check_finite, out, grid).c
    zero_above(factor.view if lower else factor.view.T)
    return factor


def cho_factor(
    a: DistMatrix,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: DistMatrix | None = None,
    grid: tuple[int, int, int] | None = None,
) -> CholeskyFactor:
    """Compute the Cholesky factor for `cho_solve`. The parameters are those of `cholesky`.

    Returns
    -------
    CholeskyFactor
        The pair `(c, lower)`. The other triangle of `c` is not cleared.

    Examples
    --------
    >>> factor = commla.cho_factor(commla.scatter([[4, 2], [2, 10]]))
    >>> round(np.exp(factor.slogdet().logabsdet))
    36
    """
    return _cho_factor("cho_factor", a, lower, overwrite_a, check_finite, out, grid)


def _cho_factor(
    name: str,
    a: DistMatrix,
    lower: bool,
    overwrite_a: bool,
    check_finite: bool,
    out: DistMatrix | None,
    grid: tuple[int, int, int] | None,
) -> CholeskyFactor:
    with Call(name, a, out) as call:
        call.flags(lower=lower)
        A, target, sides = _checked(call, call.square("a", a), overwrite_a, check_finite, out, grid)
    factor = cholesky_factor(A, lower, target, overwrite_a, sides)
    return CholeskyFactor(wrap(factor, out), bool(lower))


def cholesky_factor(
    A: MatrixView,
    lower: bool,
    out: MatrixView | None,
    overwrite: bool,
    grid: GridShape | None,
) -> MatrixView:
    """L or U, for arguments that have been checked."""
    if not lower:  # A^T = L L^H makes A = U^H U with U = L^T
        flipped = A.T
        A, out = flipped, flipped if out is A else out and out.T
    L, info = cholesky_algorithm.cholesky(A, out, overwrite, grid)
    if info:
        raise LinAlgError(f"{info}-th leading minor of the array is not positive definite")
    return L if lower else L.T


def lu_factor(
    a: DistMatrix,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: DistMatrix | None = None,
    grid: tuple[int, int, int] | None = None,
) -> LUFactor:
    """Compute `P a = L U` for `lu_solve`, with tournament pivoting.

    Parameters
    ----------
    a : (m, n) DistMatrix
    overwrite_a : bool, optional
        Whether the memory of `a` may be reused.
    check_finite : bool, optional
        Whether to refuse infinities and NaNs.
    out : (m, n) DistMatrix, optional
        It may be `a`. Without it, the factors stay in the layout that they were made in.
    grid : (int, int, int), optional
        Overrules the planner: the rows, columns and layers of ranks.

    Returns
    -------
    LUFactor
        The pair `(lu, piv)`. `lu` holds U, and L without its unit diagonal. `piv` is a NumPy
        vector on every rank: row `i` was swapped with row `piv[i]`.

    Warns
    -----
    LinAlgWarning
        If `a` is exactly singular.

    References
    ----------
    L. Grigori, J. W. Demmel and H. Xiang, "CALU: a communication optimal LU factorization
    algorithm", SIAM J. Matrix Anal. Appl. 32(4), 2011.

    Examples
    --------
    >>> lu, piv = commla.lu_factor(commla.scatter([[1, 3], [2, 4]]))
    >>> lu.gather().tolist(), piv.tolist()
    ([[2.0, 4.0], [0.5, 1.0]], [1, 1])
    """
    factor = _quiet_lu_factor(a, overwrite_a, check_finite, out, grid)
    if factor.info:
        message = f"Diagonal number {factor.info} is exactly zero. Singular matrix."
        warnings.warn(message, LinAlgWarning, stacklevel=2)
    return factor


def _quiet_lu_factor(
    a: DistMatrix,
    overwrite_a: bool,
    check_finite: bool,
    out: DistMatrix | None = None,
    grid: tuple[int, int, int] | None = None,
) -> LUFactor:
    with Call("lu_factor", a, out) as call:
        A, target, sides = _checked(call, call.matrix("a", a), overwrite_a, check_finite, out, grid)
    factors, swaps, info = lu(A, target, overwrite_a, sides)
    factor = LUFactor(wrap(factors, out), swaps.astype(np.int32))
    factor.info = info
    return factor


def slogdet(a: DistMatrix) -> SlogdetResult:
    """The sign and the logarithm of the determinant's magnitude; (0, -inf) if it is zero."""
    with Call("slogdet", a) as call:
        call.square("a", a)
    return _quiet_lu_factor(a, overwrite_a=False, check_finite=True).slogdet()


def det(a: DistMatrix, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The determinant, in double precision. That of a large matrix often overflows: see `slogdet`.

    Examples
    --------
    >>> commla.det(commla.scatter([[1, 3], [2, 4]])).item()
    -2.0
    """
    with Call("det", a) as call:
        call.square("a", a)
    factor = _quiet_lu_factor(a, overwrite_a, check_finite)
    pivots = _signed_pivots(factor.lu.view, factor.piv)
    pivots = pivots.astype(np.result_type(pivots, np.float64))
    with np.errstate(all="ignore"):
        partial = pivots.cumprod()
        if np.isfinite(partial).all() and (abs(partial) >= np.finfo(np.float64).tiny).all():
            return pivots.prod()
        sign, logarithm = _slogdet(pivots)  # as the product may have left the range only on its way
        parts = np.array([sign]).view(np.float64)  # an infinite size must not make a zero part NaN
        return np.where(parts, parts * np.exp(logarithm), 0).view(pivots.dtype)[0]


def _signed_pivots(LU: MatrixView, swaps: NDArray[Any]) -> NDArray[Any]:
    """The numbers whose product is the determinant."""
    values = diagonal(LU)
    return np.where(swaps == np.arange(len(values)), values, -values)


def _checked(
    call: Call,
    A: MatrixView,
    overwrite: bool,
    check_finite: bool,
    out: DistMatrix | None,
    grid: Sequence[int] | None,
) -> tuple[MatrixView, MatrixView | None, GridShape | None]:
    target = None if out is None else call.output(out, A.shape, A.dtype)
    call.flags(overwrite_a=overwrite)
    if check_finite:
        call.finite(A)
    if overwrite and target is None:
        A = call.overwritable(A)
    return call.apart(A, target, may_coincide=True), target, call.grid(grid)


def _slogdet(factors: NDArray[Any]) -> SlogdetResult:
    """Of a product of numbers, worked out in double precision."""
    kind, real_kind = factors.dtype.type, factors.real.dtype.type
    if not factors.all():
        return SlogdetResult(kind(0), real_kind(-np.inf))
    factors = factors.astype(np.result_type(factors, np.float64))
    with np.errstate(all="ignore"):
        sign = np.sign(np.prod(np.sign(factors)))
        return SlogdetResult(kind(sign), real_kind(np.log(abs(factors)).sum()))
