"""Solving a system from its matrix: factor, judge the condition, and solve."""

import warnings
from typing import Any

import numpy as np
from scipy.linalg import LinAlgWarning

from commla.algorithms.condition import estimate_condition
from commla.algorithms.inverse import (
    invert_from_cholesky,
    invert_from_lu,
    invert_triangle,
    sweep_plan,
)
from commla.algorithms.triangle import mirror_lower
from commla.checks import Call
from commla.comm.tasks import finish
from commla.comm.transfer import Move, transfer
from commla.linalg.mixed import SolveReport, solve_mixed
from commla.linalg.norms import matrix_norm
from commla.linalg.right_hand_side import RightHandSide, System
from commla.linalg.structure import Structure
from commla.matrix import DistMatrix


def solve(
    a: DistMatrix,
    b: RightHandSide,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
    *,
    out: DistMatrix | None = None,
    grid: tuple[int, int, int] | None = None,
    precision: str = "full",
    full_output: bool = False,
) -> Any:
    """Solve `a x = b`, or `a^T x = b` if `transposed`.

    `assume_a` takes SciPy's structures. "pos" uses Cholesky; it, "sym" and "her" read only the
    triangle that `lower` names. Raises LinAlgError if `a` is singular, and warns if it is so
    ill-conditioned that the solution may have no correct digit.

    `precision="mixed"` factors in single precision and refines the solution to the backward error
    of double precision; if that fails, it factors again in double. With `full_output`, the result
    is `(x, report)`, and the `SolveReport` says what was done.
    """
    with Call("solve", a) as call:
        A, structure = call.square("a", a), Structure(call, assume_a, lower)
        system = System(call, A, b, out, overwrite_b, check_finite)
        if check_finite:
            call.finite(A)
        if precision not in ("full", "mixed"):
            raise ValueError(f"precision must be 'full' or 'mixed', got {precision!r}")
        call.depends_on(precision=precision)
        call.flags(overwrite_a=overwrite_a, transposed=transposed)
        sides, given = call.grid(grid), A
        if is_copied := structure.changes_entries or A.dtype != system.dtype:
            A, overwrite_a = A.new(dtype=system.dtype, row_major=A.row_major), True
        elif overwrite_a:
            A = call.overwritable(call.apart(A, system.B, system.X))
        call.works_in_steps(A, system.X)
    if is_copied:
        finish(transfer(Move(given, A)))
        structure.impose(A)

    report = SolveReport(A.dtype)
    if precision == "mixed":
        report = solve_mixed(A, structure, transposed, system, sides, call.reserved_bytes)
    if report.dtype != A.dtype:
        x = system.solution()
    else:
        norm = structure.norm(A)
        factored = structure.factor(A, None, overwrite_a, sides, call.reserved_bytes)
        _warn_if_ill_conditioned(estimate_condition(factored, norm, call.reserved_bytes), A.dtype)
        x = system.solved_with(factored.T if transposed else factored)
    return (x, report) if full_output else x


def inv(
    a: DistMatrix,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
    grid: tuple[int, int, int] | None = None,
) -> DistMatrix:
    """The inverse, in the layout of `a`. Raises and warns as `solve` does."""
    with Call("inv", a) as call:
        A, structure = call.square("a", a), Structure(call, assume_a, lower)
        if check_finite:
            call.finite(A)
        call.flags(overwrite_a=overwrite_a)
        sides = call.grid(grid)
        X = call.overwritable(A) if overwrite_a else A.new(row_major=A.row_major)
        sweep_plan(X, call.reserved_bytes)  # to be refused before the factors take a's place
    if not overwrite_a:
        finish(transfer(Move(A, X)))
    structure.impose(X)
    norm, reserved = structure.norm(X), call.reserved_bytes
    factored = structure.factor(X, X, True, sides, reserved)
    first = factored.triangles[0]
    if factored.rows is not None:
        invert_from_lu(X, factored.rows, reserved)
    elif structure.is_definite:
        invert_from_cholesky(first.T, reserved)
        mirror_lower(first.T, conjugate=True)
    else:
        invert_triangle(first, reserved)
    _warn_if_ill_conditioned(norm * matrix_norm(X, 1), X.dtype)
    return DistMatrix(X)


def _warn_if_ill_conditioned(condition: float, dtype: np.dtype[Any]) -> None:
    if not condition * float(np.finfo(dtype).eps) <= 1:
        message = f"Ill-conditioned matrix (rcond={1 / condition:.6g}): result may not be accurate."
        warnings.warn(message, LinAlgWarning, stacklevel=3)
