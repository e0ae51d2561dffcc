"""Changing a lower trapezoid, the entries with `j <= i + offset`, and nothing else of a matrix.

An upper trapezoid is the lower one of the transposed view.
"""

import math
from collections.abc import Iterator

import numpy as np

from commla.algorithms.slabs import slab_bytes
from commla.backend import Array
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, fetch, transfer
from commla.layout.layout import Cell
from commla.plan.staircase import SIDE, Staircase

MAX_BLOCK = 256
BLOCK_COPIES = 8  # of a diagonal block, that fit in the workspace beside what works on them


def diagonal_block_size(M: Shards) -> int:
    """The side of the diagonal blocks that algorithms copy, in order to treat them as full."""
    entries = slab_bytes(M, BLOCK_COPIES) // M.dtype.itemsize
    return min(MAX_BLOCK, 1 << math.isqrt(entries).bit_length() >> 1)


def halves(n: int, block: int) -> tuple[slice, slice]:
    """Two runs of about equal length, of which the first is whole blocks."""
    half = -(-n // (2 * block)) * block
    return slice(0, half), slice(half, n)


def _lower_views(A: Shards, offset: int) -> Iterator[tuple[Cell, slice, slice, Array]]:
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


def _stored(A: Shards, value: complex) -> complex:
    """What a scalar is for A's arrays."""
    return value.conjugate() if A.conj else value


def scale_lower(A: Shards, factor: complex, offset: int = 0) -> None:
    if factor != 1:
        for *_, view in _lower_views(A, offset):
            A.backend.scale(view, _stored(A, factor))


def fill_lower(A: Shards, value: complex, offset: int = 0) -> None:
    for *_, view in _lower_views(A, offset):
        view[...] = _stored(A, value)


def zero_above(A: Shards, offset: int = 0) -> None:
    """Clear all but the trapezoid."""
    fill_lower(A.T, 0, -offset - 1)


def fill_diagonal(A: Shards, value: complex) -> None:
    for array, i, j, _ in A.diagonal_entries():
        array[i, j] = _stored(A, value)


def make_diagonal_real(A: Shards) -> None:
    for array, i, j, _ in A.diagonal_entries() if A.dtype.kind == "c" else ():
        array[i, j] = array[i, j].real


@np.errstate(all="ignore")
def copy_lower(
    source: Shards, target: Shards, offset: int = 0, alpha: complex = 1, beta: complex = 0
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
