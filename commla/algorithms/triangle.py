"""Masking and mirroring one triangle of a matrix in any layout."""

import math

from commla.algorithms.slabs import slab_bytes
from commla.algorithms.trapezoid import make_diagonal_real, zero_above
from commla.backend import HOST
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, transfer

WIDTH = 256  # of the diagonal blocks, which take several passes where the rest takes one


def adjoint(A: Shards, conjugate: bool) -> Shards:
    """The view that equals A if A is Hermitian, or without `conjugate`, symmetric."""
    return A.H if conjugate else A.T


def keep_band(A: Shards, below: int | None, above: int | None) -> None:
    """Clear all but so many diagonals below and above the main one; None keeps that side."""
    for side, diagonals in (A.T, below), (A, above):
        if diagonals is not None:
            zero_above(side, diagonals)


def mirror_lower(A: Shards, conjugate: bool) -> None:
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
