"""Solving with a factor or a triangle.

A right-hand side is a DistMatrix, whose layout the solution takes, or a NumPy vector or matrix
that every rank holds, and the solution then comes back the same way. `out` may be `b` itself.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError

from commla.algorithms import triangular
from commla.algorithms.permute import permute_rows
from commla.algorithms.reductions import diagonal
from commla.algorithms.swaps import order_after
from commla.algorithms.triangular import Triangle
from commla.arithmetic import as_given
from commla.checks import Call, shards_of
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, transfer
from commla.layout.axis import Indices
from commla.matrix import DistMatrix, wrap

RightHandSide = DistMatrix | ArrayLike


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
        system = _System(call, call.square("a", a), b, out, overwrite_b, check_finite)
        call.flags(lower=lower, unit_diagonal=unit_diagonal)
        T, flipped = _transposed(call, system.A, trans)
        if check_finite:
            call.finite(T)
    if not unit_diagonal and (zeros := np.flatnonzero(diagonal(T) == 0)).size:
        raise LinAlgError(f"singular matrix: resolution failed at diagonal {zeros[0]}")
    system.load()
    system.solve(Triangle(T, bool(lower) != flipped, unit_diagonal))
    return system.solution()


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
        system = _System(call, call.square("c", c), b, out, overwrite_b, check_finite)
        call.flags(lower=lower)
        if check_finite:
            call.finite(system.A)
    L = system.A if lower else system.A.H
    system.load()
    system.solve(Triangle(L, lower=True), Triangle(L.H, lower=False))
    return system.solution()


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
        system = _System(call, call.square("lu", lu), b, out, overwrite_b, check_finite)
        LU, flipped = _transposed(call, system.A, trans)
        order = _row_order(call, piv, LU.shape[0])
    # P A = L U, so A^-1 = U^-1 L^-1 P and A^-T = P^T L^-T U^-T
    system.load(None if flipped else order)
    system.solve(
        Triangle(LU, lower=True, unit=not flipped), Triangle(LU, lower=False, unit=flipped)
    )
    if flipped:
        system.permute(system.X, order.argsort())
    return system.solution()


class _System:
    """A checked right-hand side B, and the matrix X in which it becomes the solution."""

    def __init__(
        self,
        call: Call,
        A: Shards,
        b: RightHandSide,
        out: DistMatrix | None,
        overwrite_b: bool,
        check_finite: bool,
    ) -> None:
        self.call, self.b, self.out = call, b, out
        B = call.operand("b", b)
        if B.shape[0] != A.shape[0]:
            raise ValueError(f"shapes of a {A.shape} and b {B.shape} are incompatible")
        if check_finite:
            call.finite(B)
        dtype = np.result_type(A.dtype, B.dtype)
        call.flags(overwrite_b=overwrite_b)
        self.result = None if out is None else call.output(out, B.shape, dtype)
        if self.result is not None and np.can_cast(dtype, self.result.dtype):
            self.X = self.result
        elif (overwrite_b or not shards_of(b)) and B.dtype == dtype and out is None:
            self.X = B = call.overwritable(B)
        else:
            self.X = B.new(dtype=dtype, row_major=B.row_major)
        self.A, self.B = call.apart(A, self.X), call.apart(B, self.X, may_coincide=True)

    def load(self, order: Indices | None = None) -> None:
        """X = B, or B[order]."""
        if order is not None:
            self.permute(self.B, order)
        elif self.X is not self.B:
            finish(transfer(Move(self.B, self.X)))

    def permute(self, source: Shards, order: Indices) -> None:
        """X = source[order]"""
        permute_rows(source, order, self.X, self.call.reserved_bytes)

    def solve(self, *triangles: Triangle) -> None:
        triangular.solve_triangular(triangles, self.X, self.call.reserved_bytes)

    def solution(self) -> Any:
        if self.result is None:
            return wrap(self.X) if shards_of(self.b) else as_given(self.X, self.b)
        if self.result is not self.X:
            finish(transfer(Move(self.X, self.result)))
        return self.out


def _items(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _pair(value: object, maker: str) -> tuple[Any, ...]:
    if len(items := _items(value)) != 2:
        raise TypeError(f"expected the pair that {maker} returns, got {type(value).__name__}")
    return items


def _transposed(call: Call, A: Shards, trans: int | str) -> tuple[Shards, bool]:
    """The view that `trans` asks for, and whether its triangles have changed places."""
    for code, (letter, view) in enumerate({"N": A, "T": A.T, "C": A.H}.items()):
        if trans in (code, letter):
            call.depends_on(trans=code)
            return view, code > 0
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
