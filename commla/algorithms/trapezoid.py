"""Changing a lower trapezoid, the entries with `j <= i + offset`, and nothing else of a matrix.

An upper trapezoid is the lower one of the transposed view.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from commla.backend import Array
from commla.layout.layout import Cell
from commla.layout.staircase import SIDE, Staircase, column_tops
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView


def lower_patches(
    A: MatrixView, cell: Cell, offset: int, side: int = SIDE
) -> Iterator[tuple[slice, slice, Array]]:
    """Local rectangles that cover the trapezoid; on the diagonal, copies with zeros above it."""
    array, stairs = A.cells[cell], Staircase(A.layout, cell, offset, side)
    patches, tops = stairs.patches(slice(None), slice(None))
    for top, bottom, left, right, crossed in patches.tolist():
        upper, rest = slice(top, top + crossed), slice(top + crossed, bottom)
        cols = slice(left, right)
        if crossed:
            shape = crossed, right - left
            kept = A.backend.allocate(shape, A.dtype, row_major=A.row_major, zeroed=True)
            A.backend.copy(array[upper, cols], kept, 1, 0, False, tops[cols] - top)
            yield upper, cols, kept
        if rest.start < bottom:
            yield rest, cols, array[rest, cols]


def _stored(A: MatrixView, value: complex) -> complex:
    """What a scalar is for A's arrays."""
    return value.conjugate() if A.conj else value


def scale_lower(A: MatrixView, factor: complex, offset: int = 0) -> None:
    """Zero clears NaNs too."""
    if factor != 1:
        copy_lower(A, A, offset, factor)


def fill_lower(A: MatrixView, value: complex, offset: int = 0) -> None:
    entry = A.backend.from_host(np.full((1, 1), _stored(A, value), A.dtype))
    for cell, array in A.cells.items():
        everywhere = A.backend.xp.broadcast_to(entry, array.shape)
        A.backend.copy(everywhere, array, tops=column_tops(A.layout, cell, offset))


def zero_above(A: MatrixView, offset: int = 0) -> None:
    """Clear all but the trapezoid."""
    scale_lower(A.T, 0, -offset - 1)


def fill_diagonal(A: MatrixView, value: complex) -> None:
    for array, i, j, _ in A.diagonal_entries():
        array[i, j] = _stored(A, value)


def make_diagonal_real(A: MatrixView) -> None:
    for array, i, j, _ in A.diagonal_entries() if A.dtype.kind == "c" else ():
        array[i, j] = array[i, j].real


def copy_lower(
    source: MatrixView, target: MatrixView, offset: int = 0, alpha: complex = 1, beta: complex = 0
) -> None:
    """Local. target = alpha source + beta target, in one layout."""
    formula = _stored(target, alpha), _stored(target, beta), source.conj != target.conj
    for cell, array in target.cells.items():
        tops = column_tops(target.layout, cell, offset)
        target.backend.copy(source.cells[cell], array, *formula, tops)


def transfer_lower(
    source: MatrixView, target: MatrixView, offset: int = 0, alpha: complex = 1, beta: complex = 0
) -> None:
    """target = alpha source + beta target, between any layouts."""
    if alpha == 0:  # the source is not read, so its NaNs stay out
        scale_lower(target, beta, offset)
    elif source.layout == target.layout:
        copy_lower(source, target, offset, alpha, beta)
    else:
        finish(transfer(Move(source, target, alpha, beta, offset)))


def adjoint(A: MatrixView, conjugate: bool) -> MatrixView:
    """The view that equals A if A is Hermitian, or without `conjugate`, symmetric."""
    return A.H if conjugate else A.T


def keep_band(A: MatrixView, below: int | None, above: int | None) -> None:
    """Clear all but so many diagonals below and above the main one; None keeps that side."""
    for side, diagonals in (A.T, below), (A, above):
        if diagonals is not None:
            zero_above(side, diagonals)


def mirror_lower(A: MatrixView, conjugate: bool) -> None:
    """Overwrite the upper triangle with the lower one's transpose, or its adjoint.

    With `conjugate` the diagonal becomes real: as in LAPACK, its imaginary parts are not read.
    """
    transfer_lower(adjoint(A, conjugate).T, A.T, -1)
    if conjugate:
        make_diagonal_real(A)
