"""Solving a system from its matrix: factor, judge the condition, and solve."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, LinAlgWarning

from commla.algorithms.condition import inverse_norm
from commla.algorithms.reductions import hermitian_norm
from commla.algorithms.triangle import keep_band
from commla.checks import Call, shards_of
from commla.creation import eye
from commla.linalg.factors import CholeskyFactor, cho_factor, quiet_lu_factor
from commla.linalg.norms import matrix_norm
from commla.linalg.products import transform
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
    solver = _factored(a, structure, lower, overwrite_a, grid)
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
    inverse = eye(A.shape[0], layout=a.layout, dtype=a.dtype, device=a.device, comm=a.comm)
    _factored(a, structure, lower, overwrite_a, grid)(inverse, out=inverse)
    return inverse


def _structure(call: Call, assume_a: str | None) -> str:
    structure = ALIASES.get(assume_a, str(assume_a))
    if structure not in STRUCTURES:
        raise ValueError(f"{assume_a!r} is not a recognized matrix structure")
    call.depends_on(assume_a=structure)
    return structure


def _factored(
    a: DistMatrix, structure: str, lower: bool, overwrite: bool, grid: tuple[int, int, int] | None
) -> Solver:
    """Factor `a`, and warn if it is ill-conditioned."""
    if structure in BANDS:
        a, overwrite = a.copy(), True
        keep_band(a.shards, *BANDS[structure])
    if structure in ("symmetric", "hermitian"):
        full = _mirrored(a if lower else a.T, conjugate=structure == "hermitian")
        a, overwrite = full if lower else full.T, True
    solver: Solver
    if structure == "positive definite":
        size = hermitian_norm(a.shards if lower else a.shards.T)
        solver = partial(_cho_solve, cho_factor(a, lower, overwrite, False, grid=grid))
    else:
        size = matrix_norm(a.shards, 1)
        if structure.endswith("triangular"):
            solver = partial(solve_triangular, a, lower=structure.startswith("lower"))
        elif (factor := quiet_lu_factor(a, overwrite, False, grid=grid)).info:
            raise LinAlgError(f"Matrix is singular: pivot {factor.info} is exactly zero.")
        else:
            solver = partial(lu_solve, factor)
    solver = partial(solver, check_finite=False)
    if a.size:
        _judge_condition(solver, size, a.shape[0], a.dtype)
    return solver


def _mirrored(a: DistMatrix, conjugate: bool) -> DistMatrix:
    """The full matrix whose lower triangle is that of `a`."""
    full, below = a.copy(), a.copy()
    keep_band(full.shards, None, 0)
    keep_band(below.shards, None, -1)
    if conjugate:  # as in LAPACK, the diagonal's imaginary parts are not read
        for array, i, j, _ in full.shards.diagonal_entries():
            array[i, j] = array[i, j].real
    return transform(below.H if conjugate else below.T, full, beta=1)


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
