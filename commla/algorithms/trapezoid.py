"""Changing a lower trapezoid, the entries with `j <= i + offset`, and nothing else of a matrix.

An upper trapezoid is the lower one of the transposed view.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from commla.algorithms.planning import slab_bytes
from commla.backend import HOST, Array
from commla.layout.layout import Cell
from commla.layout.staircase import SIDE, Staircase
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, fetch, transfer
from commla.transfer.view import MatrixView

MAX_BLOCK = 256
BLOCK_COPIES = 8  # of a diagonal block, that fit in the workspace beside what works on them


def diagonal_block_size(M: MatrixView) -> int:
    """The side of the diagonal blocks that algorithms copy, in order to treat them as full."""
    entries = slab_bytes(M, BLOCK_COPIES) // M.dtype.itemsize
    return min(MAX_BLOCK, 1 << math.isqrt(entries).bit_length() >> 1)


def _lower_views(A: MatrixView, offset: int) -> Iterator[tuple[Cell, slice, slice, Array]]:
    """Local patches that cover the trapezoid, to be changed in place before the next is taken.

    A patch on the diagonal is a copy, of which only the trapezoid's entries are written back.
    """
    for cell, array in A.cells.items():
        for rows, cols, mask in Staircase(A.layout, cell, offset, SIDE).masked_patches():
            view = array[rows, cols]
            if mask is None:
                yield cell, rows, cols, view
            else:
                copy = view.copy(order="K")
                yield cell, rows, cols, copy
                A.backend.xp.copyto(view, copy, where=A.backend.from_host(mask))


def _stored(A: MatrixView, value: complex) -> complex:
    """What a scalar is for A's arrays."""
    return value.conjugate() if A.conj else value


def scale_lower(A: MatrixView, factor: complex, offset: int = 0) -> None:
    if factor != 1:
        for *_, view in _lower_views(A, offset):
            A.backend.scale(view, _stored(A, factor))


def fill_lower(A: MatrixView, value: complex, offset: int = 0) -> None:
    for *_, view in _lower_views(A, offset):
        view[...] = _stored(A, value)


def zero_above(A: MatrixView, offset: int = 0) -> None:
    """Clear all but the trapezoid."""
    fill_lower(A.T, 0, -offset - 1)


def fill_diagonal(A: MatrixView, value: complex) -> None:
    for array, i, j, _ in A.diagonal_entries():
        array[i, j] = _stored(A, value)


def make_diagonal_real(A: MatrixView) -> None:
    for array, i, j, _ in A.diagonal_entries() if A.dtype.kind == "c" else ():
        array[i, j] = array[i, j].real


@np.errstate(all="ignore")
def copy_lower(
    source: MatrixView, target: MatrixView, offset: int = 0, alpha: complex = 1, beta: complex = 0
) -> None:
    """target = alpha source + beta target, in one layout, so that nothing is communicated."""
    scaling = _stored(target, alpha), _stored(target, beta)
    conj = source.conj != target.conj
    for cell, rows, cols, view in _lower_views(target, offset):
        target.backend.copy(source.cells[cell][rows, cols], view, *scaling, conj)


def transfer_lower(move: Move, offset: int = 0) -> None:
    """target = alpha source + beta target, between any layouts."""
    source, target, alpha, beta = move.source, move.target, move.alpha, move.beta
    if alpha == 0:  # the source is not read, so its NaNs stay out
        scale_lower(target, beta, offset)
        return
    if source.layout == target.layout:
        copy_lower(source, target, offset, alpha, beta)
        return
    m, n = target.shape
    block, full = diagonal_block_size(target), max(0, offset)
    if full:
        finish(transfer(Move(source[:, :full], target[:, :full], alpha, beta)))
    for left in range(full, min(n, m + offset), block):
        cols, top = slice(left, left + block), left - offset
        crossed, below = (slice(top, top + block), cols), (slice(top + block, m), cols)
        rest = Move(source[below], target[below], alpha, beta)
        (corner,) = finish(fetch((source[crossed], target[crossed].layout), also=[rest]))
        copy_lower(corner, target[crossed], 0, alpha, beta)


def lower_moves(source: MatrixView, target: MatrixView, width: int) -> Iterator[Move]:
    """The whole diagonal blocks of this width and all below them, and hardly anything above."""
    n = min(source.shape)
    for left in range(0, n, width):
        panel = slice(left, None), slice(left, min(n, left + width))
        yield Move(source[panel], target[panel])


WIDTH = 256  # of the diagonal blocks, which take several passes where the rest takes one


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
    image = adjoint(A, conjugate)
    width = math.isqrt(slab_bytes(A, copies=2) // A.dtype.itemsize)
    width = min(width, WIDTH) if A.backend is HOST else width
    for start in range(0, A.shape[0], width):
        k, beyond = slice(start, start + width), slice(start + width, None)
        zero_above(A[k, k])
        upper = image[k, k].copy()
        zero_above(upper.T, -1)
        finish(transfer(Move(upper, A[k, k], beta=1), Move(image[k, beyond], A[k, beyond])))
    if conjugate:
        make_diagonal_real(A)
