"""Products with one triangle of a matrix, whose other triangle is not read."""

import math
from functools import partial

from commla.algorithms.matmul import matmul
from commla.algorithms.planning import allocating, column_slabs, room, slab_bytes
from commla.algorithms.trapezoid import adjoint, lower_patches, mirror_lower
from commla.algorithms.trsm import Triangle, apply_triangles
from commla.algorithms.update import product_pieces
from commla.layout.staircase import SIDE
from commla.runtime.tasks import Work, finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView
from commla.tuning.flow import held_entries

# With fewer columns in B, a product leaves the triangle where it is, and multiplies it there.
MANY_COLUMNS = 256
MIRRORED_COLUMNS = 1024  # which repay a full copy of a symmetric matrix


def multiply_triangular(triangle: Triangle, B: MatrixView, alpha: complex = 1) -> None:
    """B = alpha T B"""
    T, lower, unit = triangle
    if alpha == 0:  # T is not read, so its NaNs stay out
        B.scale(0)
        return
    if B.shape[1] >= MANY_COLUMNS or T.shape[0] <= MANY_COLUMNS:
        apply_triangles([triangle], B, False)
        B.scale(alpha)
        return
    nbytes = slab_bytes(B, copies=4)
    local = partial(_triangle_pieces, lower, unit, nbytes)
    for cols in column_slabs(B, nbytes):
        X = B[:, cols]
        with B.context.workspace.reserve(2 * nbytes):
            matmul(T, X.copy(), X, alpha, alpha * unit, local=local)


def symmetric_product(
    S: MatrixView,
    B: MatrixView,
    C: MatrixView,
    *,
    lower: bool,
    conjugate: bool,
    alpha: complex,
    beta: complex,
) -> None:
    """C = alpha S B + beta C, from one triangle of S: Hermitian if `conjugate`, else symmetric."""
    copy_bytes = int(held_entries(S.layout, S.context.size).max()) * S.dtype.itemsize
    fits = 2 * copy_bytes <= room(S.context)
    if fits and B.shape[1] >= min(MIRRORED_COLUMNS, S.shape[0]):
        with allocating(S.context, S.layout):
            full = S.new(row_major=S.row_major)
        finish(transfer(Move(S, full)))
        mirror_lower(full if lower else full.T, conjugate)
        with S.context.workspace.reserve(copy_bytes):
            matmul(full, B, C, alpha, beta)
        return
    nbytes = slab_bytes(C, copies=8)
    has_real_diagonal = conjugate and S.dtype.kind == "c"

    def stored(a: MatrixView, b: MatrixView, c: MatrixView, alpha: complex, beta: complex) -> Work:
        yield from _triangle_pieces(lower, has_real_diagonal, nbytes, a, b, c, alpha, beta)
        if has_real_diagonal:
            yield partial(_add_real_diagonal, nbytes, a, b, c, alpha)

    mirrored = partial(_triangle_pieces, not lower, True, nbytes)
    with S.context.workspace.reserve(nbytes):
        matmul(S, B, C, alpha, beta, local=stored)
        matmul(adjoint(S, conjugate), B, C, alpha, 1, local=mirrored)


def _triangle_pieces(
    lower: bool,
    strict: bool,
    nbytes: int,
    a: MatrixView,
    b: MatrixView,
    c: MatrixView,
    alpha: complex,
    beta: complex,
) -> Work:
    """c = alpha a b + beta c, from the entries of the tile a that are in the triangle."""
    backend, view = c.backend, a if lower else a.T
    (cell,), side = view.cells, min(SIDE, math.isqrt(nbytes // a.dtype.itemsize // 2) + 1)
    yield partial(c.scale, beta)
    for rows, cols, t in lower_patches(view, cell, -strict, side):
        rows, cols, t = (rows, cols, t) if lower else (cols, rows, t.T)
        yield from product_pieces(
            backend, t, b.local[cols], c.local[rows], alpha, 1, a.conj, b.conj
        )


def _add_real_diagonal(
    nbytes: int, a: MatrixView, b: MatrixView, c: MatrixView, alpha: complex
) -> None:
    """c += alpha Re(diag(a)) b"""
    ((row_part, col_part),) = a.cells
    i, j, _ = a.layout.rows.common_indices(row_part, a.layout.cols, col_part)
    factors = alpha * a.local[i, j].real[:, None]
    entries = min(c.backend.strip_entries, nbytes // c.dtype.itemsize // 3)  # in each temporary
    step = max(1, entries // (len(i) + 1))
    for left in range(0, c.local.shape[1] if len(i) else 0, step):
        x, y = b.local[:, left : left + step], c.local[:, left : left + step]
        y[i] += factors * (x[j].conj() if b.conj else x[j])
