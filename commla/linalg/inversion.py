"""Inverting a matrix in place, by the method that suits its structure."""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError

from commla.algorithms.column_order import column_order
from commla.algorithms.gather import dealt
from commla.algorithms.inverse import invert_from_cholesky, invert_from_lu, invert_triangle
from commla.algorithms.matmul import matmul
from commla.algorithms.planning import allocating
from commla.algorithms.reductions import diagonal, frobenius_norm
from commla.algorithms.solve import permute_rows
from commla.algorithms.trapezoid import mirror_lower
from commla.algorithms.trmm import symmetric_product
from commla.layout.grid import GridShape
from commla.linalg.factors import cholesky_factor
from commla.linalg.structure import Structure
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView

GENERAL = Structure("general", lower=False)
PROBES = 4
MAX_IMBALANCE = 3


def invert(
    X: MatrixView, structure: Structure, source: MatrixView | None, grid: GridShape | None
) -> None:
    """X = X^-1. If there is a `source` that X was copied from, it saves a further copy."""
    if structure.is_mirrored:
        _invert_mirrored(X, structure, source, grid)
        return
    factored = structure.factor(X, X, True, grid)
    first = factored.triangles[0]
    if factored.rows is not None:
        invert_from_lu(X, factored.rows)
    elif structure.is_definite:
        _invert_definite(first.T)
    else:
        invert_triangle(first)


def invert_if_definite(X: MatrixView, grid: GridShape | None) -> bool:
    """X = X^-1, for a Hermitian X. Unless it is clearly positive definite, it stays as it is."""
    before = diagonal(X)
    if not (before.real > 0).all():
        return False
    with suppress(LinAlgError):
        cholesky_factor(X, True, X, True, grid)
        # A pivot that is all rounding error is left to LU, which may find it to be exactly zero.
        if (diagonal(X).real ** 2 / before.real > len(before) * np.finfo(X.dtype).eps).all():
            _invert_definite(X)
            return True
    mirror_lower(X.T, conjugate=True)
    for array, i, j, positions in X.diagonal_entries():
        array[i, j] = X.backend.from_host(before[positions])
    return False


def _invert_definite(L: MatrixView) -> None:
    invert_from_cholesky(L)
    mirror_lower(L, conjugate=True)


def _invert_mirrored(
    X: MatrixView, structure: Structure, A: MatrixView | None, grid: GridShape | None
) -> None:
    """LU promises only a small X A - I. If A X - I is larger, a better order of columns follows."""
    if A is None:
        with allocating(X.context, X.layout):
            A = X.copy()
    invert(X, GENERAL, None, grid)
    if not _is_lopsided(A, structure, X):
        return
    _load(A, structure, X)
    order, columns = column_order(X, grid), X.T
    _load(A, structure, X)
    # A[:, order]^-1 = A^-1[order]
    permute_rows(columns, order, columns)
    invert(X, GENERAL, None, grid)
    permute_rows(X, order.argsort(), X)


def _load(A: MatrixView, structure: Structure, X: MatrixView) -> None:
    """X = the matrix that A stands for."""
    finish(transfer(Move(A, X)))
    structure.impose(X)


def _is_lopsided(A: MatrixView, structure: Structure, X: MatrixView) -> bool:
    """Whether A X - I is much larger than X A - I, as a few random vectors Z see them."""
    z = np.random.default_rng(0).standard_normal((A.shape[0], PROBES)).astype(A.dtype)
    Z = dealt(z, A.context, A.backend)
    lower, conjugate = structure.lower, structure.name == "hermitian"
    times_a = partial(symmetric_product, A, lower=lower, conjugate=conjugate)
    left, right, AZ = Z.copy(), Z.copy(), Z.new()
    times_a(Z, AZ, alpha=1, beta=0)
    matmul(X, AZ, left, 1, -1)
    times_a(matmul(X, Z), right, alpha=1, beta=-1)
    return frobenius_norm(right) > MAX_IMBALANCE * frobenius_norm(left)
