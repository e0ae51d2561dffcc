"""Solving with a factor or a triangle."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError

from commla.algorithms.factored import Factored
from commla.algorithms.inverse import first_zero_pivot
from commla.algorithms.swaps import order_after
from commla.algorithms.triangular import Triangle
from commla.checks import Call
from commla.layout.axis import Indices
from commla.linalg.right_hand_side import RightHandSide, System
from commla.matrix import DistMatrix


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
    """Solve `a x = b` with one triangle of `a`; `trans` 1 or "T" for a^T, 2 or "C" for a^H."""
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
    """Solve `a x = b`, given `cho_factor(a)`."""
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
    """Solve `a x = b`, given `lu_factor(a)`; `trans` 1 for a^T, 2 for a^H."""
    with Call("lu_solve", *_items(lu_and_piv)) as call:
        lu, piv = _pair(lu_and_piv, "lu_factor")
        LU = call.square("lu", lu)
        system = System(call, LU, b, out, overwrite_b, check_finite)
        factored = Factored.lu(call.apart(LU, system.X), _row_order(call, piv, LU.shape[0]))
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


def _row_order(call: Call, piv: ArrayLike, n: int) -> Indices:
    swaps = np.asarray(piv)
    valid = swaps.shape == (n,) and (
        n == 0 or (swaps.dtype.kind in "iu" and 0 <= swaps.min() <= swaps.max() < n)
    )
    if not valid:
        raise ValueError(f"piv must be {n} row numbers from 0 to {n - 1}")
    call.shared_array("piv", swaps)
    return order_after(swaps.astype(np.int64), n)
