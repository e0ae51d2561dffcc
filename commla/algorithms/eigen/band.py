"""The first stage: Q^H A Q is a band matrix, where Q is one block reflector for each panel."""

from functools import partial

from commla.algorithms.adjoint import share_adjoint
from commla.algorithms.tsqr import panel_reflector
from commla.algorithms.update import LowerUpdate, product_pieces
from commla.backend import Array, Backend
from commla.backend.copy import span
from commla.layout.axis import Axis, cut_up
from commla.layout.grid import Grid
from commla.layout.layout import Layout, Owners, whole
from commla.layout.staircase import SIDE, Staircase
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import Work, finish, look_ahead, perform
from commla.transfer.moves import fetch, pipeline
from commla.transfer.team import Place, on_grid
from commla.transfer.view import MatrixView
from commla.tuning.qr import LEAF_BYTES


@phase("to band")
def reduce_to_band(A: MatrixView, b: int) -> MatrixView:
    """A is block-cyclic in blocks of b, with zeros above its diagonal.

    Returns the band's block columns, each from its diagonal block down, as sums of 2b x n. What is
    left of A is the reflectors, as a unit lower triangle in `A[b:]`.
    """
    owners = Owners(A.layout.ranks.T[None], partial=True)
    band = A.new(Layout(Axis.even(2 * b, 1), A.layout.cols, owners), zeroed=True)
    with pipeline(A.context), on_grid(Grid(A.layout.ranks[:, :, None]), A) as place:
        if place:
            _reduce_on_grid(A, band.local, place, b)
    return band


def _reduce_on_grid(A: MatrixView, band: Array, place: Place, b: int) -> None:
    """A rank has Y and W for its rows, and Yc and Wc for its columns."""
    a, backend, (i, j), n = A.local, A.backend, (place.i, place.j), A.shape[0]
    rows, cols, trailing = A.layout.rows, A.layout.cols, LowerUpdate(A, b)
    stairs, diagonal = Staircase(A.layout, (i, j), 0, SIDE), rows.common_indices(i, cols, j)[:2]

    def factor_panel(k: slice, Y: Array, T: Array) -> None:
        """panel = (I - Y T Y^H) [R; 0], where R goes to the band. The last panel may be wide."""
        own, width, p = cols.local_slice(j, k.start, k.stop), len(T), rows.part_at(k.stop)
        panel, heights = a[len(a) - len(Y) :, own], list(rows.sliced(k.stop, n).sizes)
        leaf_rows = max(2 * width, LEAF_BYTES // (width * A.dtype.itemsize))
        S, R = panel_reflector(place.column, A, panel[:, :width], T, heights, p, leaf_rows)
        backend.copy(panel[:, :width], Y)
        if i == p:
            band[b : b + width, own][:, :width] = S * R
            if width < b:
                rest, Z = band[b : b + width, own][:, width:], A.panel(width, b - width)
                backend.copy(panel[:, width:], rest)
                backend.gemm(Y.T, rest, Z, 1, 0, True)
                backend.multiply_triangular(T.T, Z, lower=True, conj=True)
                backend.gemm(Y, Z, rest, -1, 1)

    def multiply(start: int, Y: Array, Yc: Array, W: Array, Wc: Array) -> None:
        """W = A22 Y = L Y + L^H Y, where L is the lower triangle with half of the diagonal."""
        top, left = len(a) - len(Y), a.shape[1] - len(Yc)
        patches, _ = stairs.patches(slice(top, None), slice(left, None))
        L = a[top:, left:]
        backend.scale(W, 0)
        backend.scale(Wc, 0)
        a[diagonal] *= 0.5
        for y0, y1, x0, x1, _ in patches.tolist():
            backend.gemm(L[y0:y1, x0:x1], Yc[x0:x1], W[y0:y1], 1, 1)
            backend.gemm(L[y0:y1, x0:x1].T, Y[y0:y1], Wc[x0:x1], 1, 1, True)
        a[diagonal] *= 2
        finish(place.column.allreduce(Wc, rows.part_at(start)))
        # Each index is among the columns of just one rank in its grid row.
        if runs := dict(cols.sliced(start, n).intersect(j, rows.sliced(start, n), True)).get(i):
            backend.axpby([(0, Wc, W, runs, span(W.shape[1]), 1, 1, False, None)])
        finish(place.row.allreduce(W, cols.part_at(start)))

    for k in tracked(cut_up(0, n, b), "eigh: to a band", A.context.rank, shrinking=True):
        own, q = cols.local_slice(j, k.start, k.stop), cols.part_at(k.start)
        A11 = a[rows.local_slice(i, k.start, k.stop), own]
        backend.copy(A11, band[: len(A11), own])
        backend.scale(A11, 0)
        if not (width := min(b, n - k.stop)):
            break
        top, left = rows.below(i, k.stop), cols.below(j, k.stop)
        YW, WY = A.panel(len(a) - top, 2 * width), A.panel(a.shape[1] - left, 2 * width)
        Y, W, Wc, Yc = YW[:, :width], YW[:, width:], WY[:, :width], WY[:, width:]
        T, M = A.panel(width, width), A.panel(width, width)
        if j == q:
            factor_panel(k, Y, T)
        (place.row.broadcast(Y, q) + place.row.broadcast(T, q)).wait()
        finish(share_adjoint(A, place, k.stop, Y, Yc))
        # X = A22 Y T, and W = X - Y T^H Y^H X / 2
        multiply(k.stop, Y, Yc, W, Wc)
        backend.multiply_triangular(T.T, W.T, lower=True)
        backend.gemm(Y.T, W, M, 1, 0, True)
        finish(place.column.allreduce(M, rows.part_at(k.stop)))
        backend.multiply_triangular(T.T, M, lower=True, conj=True)
        backend.gemm(Y, M, W, -0.5, 1)
        # A22 -= Y W^H + W Y^H
        finish(share_adjoint(A, place, k.stop, W, Wc))
        perform(trailing.add(YW, WY.T, top, left, -1, 1, False, True))


@phase("from band")
def apply_reflectors(A: MatrixView, b: int, width: int, Z: MatrixView) -> None:
    """Z = Q Z, from what `reduce_to_band` has left of A. Each rank has whole columns of Z."""
    n, backend, z = A.shape[0], Z.backend, Z.local if Z.cells else None

    async def panel(k: slice) -> MatrixView:
        Y = A[k.start + b :, k]
        (copy,) = await fetch((Y, whole(Y.shape, takers)), background=True)
        return copy

    def reflect(panel: MatrixView) -> Work:
        """Z = (I - Y T Y^H) Z. As that is unitary, T^-1 + T^-H = Y^H Y; T's diagonal is real."""
        if not panel.cells or z is None:
            return
        Y, rows, count = panel.local, z[n - panel.shape[0] :], panel.shape[1]
        G, X = A.panel(count, count), Z.panel(count, z.shape[1])
        yield from product_pieces(backend, Y.T, Y, G, 1, 0, True)
        yield partial(_halve_diagonal, backend, G)
        yield from product_pieces(backend, Y.T, rows, X, 1, 0, True)
        yield partial(backend.solve_triangular, G, X, lower=False)
        yield from product_pieces(backend, Y, X, rows)

    takers, panels = tuple(Z.layout.ranks[0].tolist()), cut_up(0, n - b, width)[::-1]
    with pipeline(A.context):
        Y = finish(panel(panels[0]))
        for k in tracked(panels[1:], "eigh: from the band", A.context.rank):
            Y = look_ahead(panel(k), reflect(Y), backend)
        perform(reflect(Y))


def _halve_diagonal(backend: Backend, square: Array) -> None:
    places = backend.xp.arange(len(square))
    square[places, places] *= 0.5
