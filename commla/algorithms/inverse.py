"""Inverses in place, by sweeps along the diagonal: of a triangle, and from two factors.

A triangle's inverse X solves T X = I, right-looking, with each finished block row of X taking the
place of T's. The three take n^3 / 3, 2 n^3 / 3 and 4 n^3 / 3 flops.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from commla.algorithms.matmul import matmul
from commla.algorithms.planning import MemoryLimitError, allocating, plan_within_limit
from commla.algorithms.solve import permute_rows
from commla.algorithms.syrk import rank_k_update
from commla.algorithms.trapezoid import (
    fill_diagonal,
    scale_lower,
    transfer_lower,
    zero_above,
)
from commla.algorithms.trsm import Triangle, solve_triangular
from commla.layout.axis import Indices, cut_up
from commla.runtime.options import current_options
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.transfer.view import MatrixView
from commla.tuning.inverse import plan_sweep


def first_zero_pivot(T: MatrixView) -> int:
    """LAPACK's `info`: the first zero on the diagonal, counted from one, or else zero."""
    zeros = []
    for array, i, j, positions in T.diagonal_entries():
        if not (values := array[i, j]).all():
            zeros.append(int(positions[T.backend.to_host(values) == 0][0]) + 1)
    return T.context.first(min(zeros, default=None)) or 0


@phase("inverse")
def invert_triangle(triangle: Triangle) -> None:
    """T = T^-1. The other triangle, and a unit diagonal, stay as they are.

    Solving with the transpose makes X T - I small, as in LAPACK.
    """
    T, lower, unit = flipped = Triangle(triangle.T.T, not triangle.lower, triangle.unit)
    with _panels(T, forward=lower) as panels:
        for k in panels:
            X1 = _block_row_of_inverse(flipped, k)
            if lower:
                transfer_lower(X1, T[k, : k.stop], k.start - unit)
            else:
                transfer_lower(X1.T, T[k, k.start :].T, -unit)


@phase("inverse")
def invert_from_cholesky(L: MatrixView) -> None:
    """L = (L L^H)^-1 = L^-H L^-1, in the lower triangle alone."""
    invert_triangle(Triangle(L, lower=True))
    _adjoint_times_lower(L)


@phase("inverse")
def invert_from_lu(LU: MatrixView, order: Indices) -> None:
    """LU = A^-1 = X P, for A[order] = L U.

    X solves X L = U^-1, as in LAPACK. The product U^-1 L^-1 would leave a larger X A - I.
    """
    invert_triangle(Triangle(LU, lower=False))
    with _panels(LU, forward=False) as panels:
        for k in panels:
            # X1 = (Y1 - X2 L21) L11^-1, where Y1 is this block column of U^-1
            X1, L1, width = LU[:, k], LU[k.start :, k].copy(temporary=True), k.stop - k.start
            scale_lower(X1, 0, -k.start - 1)
            matmul(LU[:, k.stop :], L1[width:], X1, -1, 1)
            solve_triangular([Triangle(L1[:width].T, lower=False, unit=True)], X1.T)
    columns = LU.T
    permute_rows(columns, order.argsort(), columns)


def _block_row_of_inverse(triangle: Triangle, k: slice) -> MatrixView:
    """X1 = T11^-1 [B10, I], and then [B20, B21] -= T21 X1; B has replaced T's earlier columns."""
    T, lower, unit = triangle
    known, rest = np.s_[: k.stop, k.stop :] if lower else np.s_[k.start :, : k.start]
    X1, T21 = T[k, known].copy(temporary=True), T[rest, k].copy(temporary=True)
    X11 = X1[:, k] if lower else X1[:, : k.stop - k.start]
    X11.scale(0)
    fill_diagonal(X11, 1)
    solve_triangular([Triangle(T[k, k], lower, unit)], X1, k.start if lower else 0)
    T[rest, k].scale(0)
    matmul(T21, X1, T[rest, known], -1, 1)
    return X1


def _adjoint_times_lower(L: MatrixView) -> None:
    """L = L^H L, in the lower triangle alone: the sum of R^H R over its block rows R."""
    with _panels(L, forward=True, narrow=True) as panels:
        for k in panels:
            R = L[k, : k.stop].copy(temporary=True)
            zero_above(R[:, k])
            scale_lower(L[k, : k.stop], 0, k.start)
            _add_gram(R, L[: k.stop, : k.stop])


def _add_gram(R: MatrixView, C: MatrixView) -> None:
    """C += R^H R in the lower triangle. It is too late to refuse, so what doesn't fit is halved."""
    half = C.shape[0] // 2
    try:
        rank_k_update(R.H, C, lower=True, conjugate=True, alpha=1, beta=1)
    except MemoryLimitError:
        if not half:
            raise
        _add_gram(R[:, :half], C[:half, :half])
        matmul(R[:, half:].H, R[:, :half], C[half:, :half], 1, 1)
        _add_gram(R[:, half:], C[half:, half:])


def sweep_plan(A: MatrixView, narrow: bool = False) -> tuple[int, int]:
    """The width and the bytes of the panels. Raises MemoryError if an inverse would not fit."""
    planner = partial(plan_sweep, A.layout, A.dtype, current_options().block_size, narrow)
    return plan_within_limit(A.context, planner)


@contextmanager
def _panels(A: MatrixView, forward: bool, narrow: bool = False) -> Iterator[Iterable[slice]]:
    """The steps, in a block that reserves the workspace of their panels."""
    n, context = A.shape[0], A.context
    width, nbytes = sweep_plan(A, narrow)
    with allocating(context, None, 2 * nbytes, A.backend):  # for them, and for the products' copies
        panels = cut_up(0, n, width)
    with context.workspace.reserve(nbytes):
        yield tracked(panels if forward else panels[::-1], "inverse", context.rank)
