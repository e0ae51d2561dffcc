"""Solving a system from its matrix: factor, judge the condition, and solve."""

import warnings
from typing import Any

import numpy as np
from scipy.linalg import LinAlgWarning

from commla.algorithms.condition import estimate_condition
from commla.algorithms.inverse import sweep_plan
from commla.algorithms.pattern import find_pattern
from commla.checks import Call
from commla.linalg.inversion import invert, invert_if_definite
from commla.linalg.mixed import SolveReport, solve_mixed
from commla.linalg.norms import matrix_norm
from commla.linalg.solves import RightHandSide, System
from commla.linalg.structure import Structure
from commla.matrix import DistMatrix
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer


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
    """Solve `a x = b`.

    Parameters
    ----------
    a : (n, n) DistMatrix
    b : DistMatrix or ndarray
        Of shape (n, k), or a vector. An ndarray must be the same on every rank.
    lower : bool
        Which triangle is read with "pos", "sym" and "her".
    overwrite_a, overwrite_b : bool
        Allow the argument to be destroyed.
    check_finite : bool
        Refuse infinities and NaNs.
    assume_a : str, optional
        One of SciPy's structures; none is detected. "pos" uses Cholesky.
    transposed : bool
        Solve `a^T x = b`.
    out : DistMatrix, optional
        Takes the solution.
    grid : (rows, cols, layers), optional
        Overrules the factorization's planner.
    precision : {"full", "mixed"}
        "mixed" factors in single precision and refines the solution to the backward error of
        double precision. If that fails, it factors again in double.
    full_output : bool
        Return `(x, report)`.

    Returns
    -------
    x : DistMatrix or ndarray
        Of the same kind as `b`.
    report : SolveReport
        What was done. Only with `full_output`.

    Raises
    ------
    LinAlgError
        If `a` is singular, or with "pos", not positive definite.

    Warns
    -----
    LinAlgWarning
        If `a` is so ill-conditioned that the solution may have no correct digit.

    Examples
    --------
    >>> import commla, numpy as np
    >>> commla.solve(2 * commla.eye(3), np.ones(3))
    array([0.5, 0.5, 0.5])
    """
    with Call("solve", a) as call:
        A, structure = call.square("a", a), Structure.assumed(call, assume_a, lower)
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
        report = solve_mixed(A, structure, transposed, system, sides)
    if report.dtype != A.dtype:
        x = system.solution()
    else:
        norm = structure.norm(A)
        factored = structure.factor(A, None, overwrite_a, sides)
        _warn_if_ill_conditioned(estimate_condition(factored, norm), A.dtype)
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
    """The inverse of `a`. Raises and warns as `solve` does.

    Parameters
    ----------
    a : (n, n) DistMatrix
    overwrite_a : bool
        Allow the inverse to take the place of `a`.
    check_finite : bool
        Refuse infinities and NaNs.
    assume_a : str, optional
        One of SciPy's structures. Without it, a matrix that is exactly triangular, symmetric or
        Hermitian is treated as such, and Cholesky is tried on a Hermitian one.
    lower : bool
        Which triangle is read with "pos", "sym" and "her".
    grid : (rows, cols, layers), optional
        Overrules the factorization's planner.

    Returns
    -------
    (n, n) DistMatrix
        In the layout of `a`.

    Notes
    -----
    As in LAPACK, `X a - I` is small for the inverse X. For a symmetric or Hermitian matrix, so is
    `a X - I`.

    References
    ----------
    J. Du Croz and N. J. Higham, "Stability of methods for matrix inversion", IMA Journal of
    Numerical Analysis 12(1), 1992.

    Examples
    --------
    >>> import commla
    >>> commla.inv(4 * commla.eye(2)).diagonal()
    array([0.25, 0.25])
    """
    with Call("inv", a) as call:
        A, structure = call.square("a", a), Structure.assumed(call, assume_a, lower)
        if check_finite:
            call.finite(A)
        call.flags(overwrite_a=overwrite_a, detects_structure=assume_a is None)
        sides = call.grid(grid)
        X = call.overwritable(A) if overwrite_a else A.new(row_major=A.row_major)
        sweep_plan(X)  # to be refused before the factors take a's place
    if not overwrite_a:
        finish(transfer(Move(A, X)))
    structure.impose(X)
    norm = structure.norm(X)
    if assume_a is None:
        structure = Structure(find_pattern(X), lower=True)
    may_be_definite = assume_a is None and structure.name == "hermitian"
    if not (may_be_definite and invert_if_definite(X, sides)):
        invert(X, structure, None if overwrite_a else A, sides)
    _warn_if_ill_conditioned(norm * matrix_norm(X, 1), X.dtype)
    return DistMatrix(X)


def _warn_if_ill_conditioned(condition: float, dtype: np.dtype[Any]) -> None:
    if not condition * float(np.finfo(dtype).eps) <= 1:
        message = f"Ill-conditioned matrix (rcond={1 / condition:.6g}): result may not be accurate."
        warnings.warn(message, LinAlgWarning, stacklevel=3)
