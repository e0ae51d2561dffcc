"""Solving with a factor or a triangle."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError

from commla.algorithms.inverse import first_zero_pivot
from commla.algorithms.solve import Factored
from commla.algorithms.trsm import Triangle
from commla.arithmetic import as_given
from commla.backend.swaps import order_after
from commla.checks import Call, view_of
from commla.matrix import DistMatrix, wrap
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView

RightHandSide = DistMatrix | ArrayLike


class System:
    """`B`, and the matrix `X` in which it becomes the solution. Making one changes nothing.

    A DistMatrix gives the solution its layout, and a NumPy array that every rank holds gets one
    back. `out` may be `b` itself.
    """

    def __init__(
        self,
        call: Call,
        A: MatrixView,
        b: RightHandSide,
        out: DistMatrix | None,
        overwrite_b: bool,
        check_finite: bool,
    ) -> None:
        self.b, self.out = b, out
        B = call.operand("b", b)
        if B.shape[0] != A.shape[0]:
            raise ValueError(f"shapes of a {A.shape} and b {B.shape} are incompatible")
        if check_finite:
            call.finite(B)
        self.dtype = dtype = np.promote_types(A.dtype, B.dtype)
        call.flags(overwrite_b=overwrite_b)
        self.result = None if out is None else call.output(out, B.shape, dtype)
        if self.result is not None and np.can_cast(dtype, self.result.dtype):
            self.X = self.result
        elif (overwrite_b or not view_of(b)) and B.dtype == dtype and out is None:
            self.X = B = call.overwritable(B)
        else:
            self.X = B.new(dtype=dtype, row_major=B.row_major)
        self.B = call.apart(B, self.X, may_coincide=True)

    def solved_with(self, factored: Factored) -> Any:
        factored.solve(self.B, self.X)
        return self.solution()

    def solution(self) -> Any:
        """X, as the caller gets it."""
        if self.result is None:
            return wrap(self.X) if view_of(self.b) else as_given(self.X, self.b)
        if self.result is not self.X:
            finish(transfer(Move(self.X, self.result)))
        return self.out


def solve_triangular(
    a: DistMatrix,
    b: RightHandSide,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    out: DistMatrix | None = None,
) -> Any:
    """Solve `a x = b` with one triangle of `a`.

    Parameters
    ----------
    a : (n, n) DistMatrix
    b : (n, k) DistMatrix, or (n,) or (n, k) array_like
        An array must be the same on every rank.
    trans : {0, 1, 2, "N", "T", "C"}, optional
        Solve with `a`, `a^T` or `a^H`.
    lower : bool, optional
        Whether to read the lower triangle, in place of the upper one.
    unit_diagonal : bool, optional
        Whether to take the diagonal for ones.
    overwrite_b : bool, optional
        Whether the memory of `b` may be reused.
    check_finite : bool, optional
        Whether to refuse infinities and NaNs.
    out : (n, k) DistMatrix, optional
        Takes the solution. It may be `b`.

    Returns
    -------
    x : DistMatrix or ndarray
        `out`, if it was given. Otherwise of the kind, shape and layout of `b`.

    Raises
    ------
    LinAlgError
        If the diagonal has a zero.

    Examples
    --------
    >>> commla.solve_triangular(commla.scatter([[2, 1], [0, 4]]), [4, 8])
    array([1., 2.])
    """
    with Call("solve_triangular", a) as call:
        A = call.square("a", a)
        system = System(call, A, b, out, overwrite_b, check_finite)
        call.flags(lower=lower, unit_diagonal=unit_diagonal)
        if check_finite:
            call.finite(A)
        triangle = Triangle(call.apart(A, system.X), bool(lower), bool(unit_diagonal))
        factored = _transposed(call, Factored((triangle,)), trans)
        call.works_in_steps(A, system.X)
    require_regular(triangle)
    return system.solved_with(factored)


def require_regular(triangle: Triangle) -> None:
    if not triangle.unit and (info := first_zero_pivot(triangle.T)):
        raise LinAlgError(f"singular matrix: resolution failed at diagonal {info - 1}")


def cho_solve(
    c_and_lower: tuple[DistMatrix, bool],
    b: RightHandSide,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    out: DistMatrix | None = None,
) -> Any:
    """Solve `a x = b`, given the Cholesky factor of `a`.

    Parameters
    ----------
    c_and_lower : (DistMatrix, bool)
        What `cho_factor(a)` returned.
    b : (n, k) DistMatrix, or (n,) or (n, k) array_like
        An array must be the same on every rank.
    overwrite_b : bool, optional
        Whether the memory of `b` may be reused.
    check_finite : bool, optional
        Whether to refuse infinities and NaNs.
    out : (n, k) DistMatrix, optional
        Takes the solution. It may be `b`.

    Returns
    -------
    x : DistMatrix or ndarray
        `out`, if it was given. Otherwise of the kind, shape and layout of `b`.

    Examples
    --------
    >>> factor = commla.cho_factor(commla.scatter([[4, 2], [2, 10]]))
    >>> commla.cho_solve(factor, [8, 22])
    array([1., 2.])
    """
    with Call("cho_solve", *_items(c_and_lower)) as call:
        c, lower = _pair(c_and_lower, "cho_factor")
        C = call.square("c", c)
        system = System(call, C, b, out, overwrite_b, check_finite)
        call.flags(lower=lower)
        if check_finite:
            call.finite(C)
        C = call.apart(C, system.X)
        call.works_in_steps(C, system.X)
    return system.solved_with(Factored.cholesky(C if lower else C.H))


def lu_solve(
    lu_and_piv: tuple[DistMatrix, ArrayLike],
    b: RightHandSide,
    trans: int | str = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    out: DistMatrix | None = None,
) -> Any:
    """Solve `a x = b`, given the LU factors of `a`.

    Parameters
    ----------
    lu_and_piv : (DistMatrix, array_like)
        What `lu_factor(a)` returned.
    b : (n, k) DistMatrix, or (n,) or (n, k) array_like
        An array must be the same on every rank.
    trans : {0, 1, 2, "N", "T", "C"}, optional
        Solve with `a`, `a^T` or `a^H`.
    overwrite_b : bool, optional
        Whether the memory of `b` may be reused.
    check_finite : bool, optional
        Whether to refuse infinities and NaNs.
    out : (n, k) DistMatrix, optional
        Takes the solution. It may be `b`.

    Returns
    -------
    x : DistMatrix or ndarray
        `out`, if it was given. Otherwise of the kind, shape and layout of `b`.

    Examples
    --------
    >>> factor = commla.lu_factor(commla.scatter([[1, 3], [2, 4]]))
    >>> commla.lu_solve(factor, [7, 10])
    array([1., 2.])
    """
    with Call("lu_solve", *_items(lu_and_piv)) as call:
        lu, piv = _pair(lu_and_piv, "lu_factor")
        LU = call.square("lu", lu)
        system = System(call, LU, b, out, overwrite_b, check_finite)
        swaps = call.pivots(piv, LU.shape[0])
        factored = Factored.lu(call.apart(LU, system.X), order_after(swaps, len(swaps)))
        factored = _transposed(call, factored, trans)
        call.works_in_steps(LU, system.X)
    return system.solved_with(factored)


def _items(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _pair(value: object, maker: str) -> tuple[Any, ...]:
    if len(items := _items(value)) != 2:
        raise TypeError(f"expected the pair that {maker} returns, got {type(value).__name__}")
    return items


def _transposed(call: Call, A: Factored, trans: int | str) -> Factored:
    for code, letter in enumerate("NTC"):
        if trans in (code, letter):
            call.depends_on(trans=code)
            return A if letter == "N" else A.T if letter == "T" else A.H
    raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', got {trans!r}")
