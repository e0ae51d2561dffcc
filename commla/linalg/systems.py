"""Solving a system from its matrix: factor, judge the condition, and solve."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, LinAlgWarning

from commla.algorithms.condition import inverse_norm
from commla.algorithms.inverse import invert_from_cholesky, invert_from_lu, invert_triangle
from commla.algorithms.reductions import hermitian_norm
from commla.algorithms.swaps import order_after
from commla.algorithms.triangle import keep_band, mirror_lower
from commla.algorithms.triangular import Triangle
from commla.checks import Call, shards_of
from commla.linalg.factors import CholeskyFactor, LUFactor, cho_factor, quiet_lu_factor
from commla.linalg.norms import matrix_norm
from commla.linalg.solves import RightHandSide, cho_solve, lu_solve, solve_triangular
from commla.matrix import DistMatrix

Solver = Callable[..., Any]
"""`solver(b, trans=0, **keywords)`, with the keywords of `lu_solve`."""

ALIASES = {
    None: "general",
    "gen": "general",
    "pos": "positive definite",
    "sym": "symmetric",
    "her": "hermitian",
}
BANDS = {  # the diagonals below and above the main one that are read
    "diagonal": (0, 0),
    "tridiagonal": (1, 1),
    "lower triangular": (None, 0),
    "upper triangular": (0, None),
}
STRUCTURES = ("general", "banded", "positive definite", "symmetric", "hermitian", *BANDS)
SAFE_MARGIN = 1e4  # a first estimate this far from the warning's threshold needs no refining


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
) -> Any:
    """Solve `a x = b`, or `a^T x = b` if `transposed`.

    `assume_a` takes SciPy's structures. "pos" uses Cholesky; it, "sym" and "her" read only the
    triangle that `lower` names. Raises LinAlgError if `a` is singular, and warns if it is so
    ill-conditioned that the solution may have no correct digit.
    """
    with Call("solve", a) as call:
        A, B = call.square("a", a), call.operand("b", b)
        if B.shape[0] != A.shape[0]:
            raise ValueError(f"shapes of a {A.shape} and b {B.shape} are incompatible")
        dtype = np.result_type(A.dtype, B.dtype)
        if out is not None:
            call.output(out, B.shape, dtype)
        if check_finite:
            call.finite(A, B)
        structure = _structure(call, assume_a)
        call.flags(lower=lower, overwrite_a=overwrite_a, transposed=transposed)
        if overwrite_a:
            a = DistMatrix(call.apart(A, B, shards_of(out)))
    if A.dtype != dtype:
        a, overwrite_a = a.astype(dtype), True
    solver, _ = _factored(a, structure, lower, overwrite_a, grid)
    return solver(b, trans=int(bool(transposed)), overwrite_b=overwrite_b, out=out)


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
        A = call.square("a", a)
        if check_finite:
            call.finite(A)
        structure = _structure(call, assume_a)
        call.flags(lower=lower, overwrite_a=overwrite_a)
        X = call.overwritable(A) if overwrite_a else A.copy()
    inverse, reserved = DistMatrix(X), call.reserved_bytes
    match _factored(inverse, structure, lower, True, grid, in_place=True)[1]:
        case CholeskyFactor():
            L = X if lower else X.H
            invert_from_cholesky(L, reserved)
            mirror_lower(L, conjugate=True)
        case LUFactor(_, piv):
            invert_from_lu(X, order_after(piv.astype(np.int64), len(piv)), reserved)
        case Triangle() as triangle:
            invert_triangle(triangle, reserved)
    return inverse


def _structure(call: Call, assume_a: str | None) -> str:
    structure = ALIASES.get(assume_a, str(assume_a))
    if structure not in STRUCTURES:
        raise ValueError(f"{assume_a!r} is not a recognized matrix structure")
    call.depends_on(assume_a=structure)
    return structure


def _factored(
    a: DistMatrix,
    structure: str,
    lower: bool,
    overwrite: bool,
    grid: tuple[int, int, int] | None,
    *,
    in_place: bool = False,
) -> tuple[Solver, CholeskyFactor | LUFactor | Triangle]:
    """Factor `a`, and warn if it is ill-conditioned."""
    mirrored = structure in ("symmetric", "hermitian")
    if (mirrored or structure in BANDS) and not in_place:
        a, overwrite = a.copy(), True
    if structure in BANDS:
        keep_band(a.shards, *BANDS[structure])
    if mirrored:
        mirror_lower(a.shards if lower else a.shards.T, conjugate=structure == "hermitian")
    solver: Solver
    factor: CholeskyFactor | LUFactor | Triangle
    out = a if in_place else None
    if structure == "positive definite":
        size = hermitian_norm(a.shards if lower else a.shards.T)
        factor = cho_factor(a, lower, overwrite, False, out=out, grid=grid)
        solver = partial(_cho_solve, factor)
    else:
        size = matrix_norm(a.shards, 1)
        if structure.endswith("triangular"):
            factor = Triangle(a.shards, structure.startswith("lower"))
            solver = partial(solve_triangular, a, lower=factor.lower)
        elif (factor := quiet_lu_factor(a, overwrite, False, out, grid)).info:
            raise LinAlgError(f"Matrix is singular: pivot {factor.info} is exactly zero.")
        else:
            solver = partial(lu_solve, factor)
    solver = partial(solver, check_finite=False)
    if a.size:
        _judge_condition(solver, size, a.shape[0], a.dtype)
    return solver, factor


def _cho_solve(factor: CholeskyFactor, b: RightHandSide, trans: int = 0, **keywords: Any) -> Any:
    """A Hermitian matrix is its own adjoint, and its transpose is its conjugate."""
    return cho_solve((factor.c.conj() if trans == 1 else factor.c, factor.lower), b, **keywords)


def _judge_condition(solver: Solver, size: float, n: int, dtype: np.dtype[Any]) -> None:
    epsilon = float(np.finfo(dtype).eps)
    suspicious = 1 / (SAFE_MARGIN * epsilon * size) if size else 0
    condition = size * inverse_norm(solver, partial(solver, trans=2), n, dtype, suspicious)
    if not condition * epsilon <= 1:
        message = f"Ill-conditioned matrix (rcond={1 / condition:.6g}): result may not be accurate."
        warnings.warn(message, LinAlgWarning, stacklevel=4)
