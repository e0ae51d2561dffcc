"""Solving in double precision with factors in single precision."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgError

from commla.algorithms.condition import is_surely_regular
from commla.algorithms.matmul import matmul
from commla.algorithms.planning import MemoryLimitError, allocating
from commla.algorithms.refinement import Refinement
from commla.algorithms.trmm import symmetric_product
from commla.layout.grid import GridShape
from commla.linalg.solves import System
from commla.linalg.structure import Structure
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView

SINGLE = {"d": np.dtype("f"), "D": np.dtype("F")}
SAFE_EXPONENT = 32  # a norm within 2^±32 leaves single precision's range room enough


class SolveReport(NamedTuple):
    """What `solve` did."""

    dtype: np.dtype[Any]
    """Of the factors that gave the solution."""
    iterations: int = 0
    """Solves with the single-precision factors, whether or not they led to the solution."""
    backward_error: float | None = None
    """Of a refined solution: the largest `|b - a x| / (|a| |x| + |b|)` of a column, in 1-norms."""
    fallback: str | None = None
    """Why full precision took the place of mixed precision."""


def solve_mixed(
    A: MatrixView,
    structure: Structure,
    transposed: bool,
    system: System,
    grid: GridShape | None,
) -> SolveReport:
    """Writes the solution to `system.X`, or else changes nothing and reports a fallback."""
    if A.dtype.char not in SINGLE:
        return SolveReport(A.dtype, fallback="the system is in single precision already")
    if structure.is_triangular or 0 in system.B.shape:
        return SolveReport(A.dtype, fallback="there is nothing to gain")
    try:
        single = SINGLE[A.dtype.char]
        refinement = Refinement(system.B, A.dtype, single, structure.is_definite)
        with A.context.workspace.reserve(refinement.workspace_bytes):
            return _refined(A, structure, transposed, system, grid, refinement)
    except MemoryLimitError:
        return SolveReport(A.dtype, fallback="the refinement does not fit in memory_limit")


def _refined(
    A: MatrixView,
    structure: Structure,
    transposed: bool,
    system: System,
    grid: GridShape | None,
    refinement: Refinement,
) -> SolveReport:
    single = SINGLE[A.dtype.char]
    with allocating(A.context, A.layout):
        low = A.new(dtype=single, row_major=A.row_major and structure.is_definite, padded=True)

    M, lower = (A.T, not structure.lower) if transposed else (A, structure.lower)
    norm = structure.norm(A if structure.is_definite else M)
    exponent = min(max(math.frexp(norm)[1], -1000), 1000)
    scale = 2.0 ** (-int(exponent / SAFE_EXPONENT) * SAFE_EXPONENT)
    finish(transfer(Move(A, low, scale)))
    try:
        with A.backend.reduced_precision():
            factored = structure.factor(low, None, True, grid)
    except LinAlgError:
        return SolveReport(A.dtype, fallback="the single-precision factorization failed")
    del low

    def multiply(X: MatrixView, Y: MatrixView) -> None:
        if structure.is_definite:
            symmetric_product(M, X, Y, lower=lower, conjugate=True, alpha=scale, beta=0)
        else:
            matmul(M, X, Y, scale)

    solve = (factored.T if transposed else factored).solve
    iterations, error, condition = refinement.run(multiply, solve, scale * norm)
    if refinement.shows_indefinite:
        return SolveReport(A.dtype, iterations, fallback="the matrix is not positive definite")
    if error is None:
        return SolveReport(A.dtype, iterations, fallback="the refinement did not converge")
    if not is_surely_regular(condition, A.shape[0], A.dtype):
        return SolveReport(A.dtype, iterations, fallback="the matrix may be ill-conditioned")
    refinement.store(system.X, scale)
    return SolveReport(single, iterations, error)
