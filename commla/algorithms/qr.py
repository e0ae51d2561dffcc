"""QR of any shape: by TSQR alone if the matrix is tall and narrow, or else panel by panel."""

from __future__ import annotations

from commla.algorithms.planning import allocating, plan_within_limit
from commla.algorithms.trapezoid import fill_diagonal
from commla.algorithms.tsqr import panel_reflector, tsqr
from commla.algorithms.update import product_pieces
from commla.backend import Array
from commla.backend.householder import has_lapack
from commla.layout.axis import cut_up
from commla.layout.constructors import block_cyclic, default_layout
from commla.layout.grid import Grid
from commla.layout.layout import Layout, whole
from commla.runtime.options import current_options
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import finish, perform
from commla.transfer.moves import Move, pipeline, transfer
from commla.transfer.team import Place, on_grid
from commla.transfer.view import MatrixView
from commla.tuning.qr import QRPlan, plan_qr, tsqr_layout


@phase("qr")
def qr(
    A: MatrixView, inner: int, form_q: bool = True, overwrite: bool = False
) -> tuple[MatrixView | None, MatrixView]:
    """A = Q R, where Q has `inner` columns: min(A.shape), or as many as rows."""
    (m, n), context = A.shape, A.context
    if 0 in A.shape:
        Q = _identity(A, default_layout((m, inner), context.size)) if form_q else None
        return Q, _zeros(A, default_layout((inner, n), context.size))
    job = A.shape, inner * form_q, A.dtype.itemsize
    choices = current_options().block_size, has_lapack(A.backend)
    plan = plan_within_limit(context, lambda machine: plan_qr(*job, machine, *choices))
    if plan.width == n and inner * form_q <= n:
        return _tall(A, inner, plan, form_q, overwrite)

    def cyclic(m: int, n: int) -> Layout:
        return block_cyclic((m, n), plan.width, plan.grid)

    work, R = _working_copy(A, cyclic(m, n), overwrite), _zeros(A, cyclic(inner, n))
    Q = _identity(A, cyclic(m, inner)) if form_q else None
    with pipeline(context), on_grid(Grid(work.layout.ranks[:, :, None]), work) as place:
        if place:
            _by_panels(work, Q, R, place, plan)
    return Q, R


def _tall(
    A: MatrixView, inner: int, plan: QRPlan, form_q: bool, overwrite: bool
) -> tuple[MatrixView | None, MatrixView]:
    n, context = A.shape[1], A.context
    R = _zeros(A, default_layout((inner, n), context.size))
    Q, cells = _working_copy(A, tsqr_layout(A.layout, context.size), overwrite), {}
    with pipeline(context), on_grid(Grid(Q.layout.ranks[:, :, None]), Q) as place:
        if place:
            heights = list(Q.layout.rows.sizes)
            r = tsqr(place.column, A.backend, Q.local, heights, 0, plan.leaf_rows, form_q)
            cells = {} if r is None else {(0, 0): A.backend.adopt(r, A.dtype)}
        finish(transfer(Move(Q.holding(whole((n, n), (Q.layout.ranks.item(0),)), cells), R[:n])))
    return Q if form_q else None, R


def _by_panels(
    A: MatrixView, Q: MatrixView | None, R: MatrixView, place: Place, plan: QRPlan
) -> None:
    """Fill in R, and Q from the identity. Each panel of A is overwritten with its reflector Y."""
    a, backend, i, j = A.local, A.backend, place.i, place.j
    rows, cols, steps, xp = A.layout.rows, A.layout.cols, min(A.shape), A.backend.xp
    panels = cut_up(0, steps, plan.width)
    kept: dict[int, Array] = {}  # the T of each panel in this grid column

    def block(M: MatrixView, down: slice, across: slice) -> Array:
        top, bottom, _ = down.indices(M.shape[0])
        left, right, _ = across.indices(M.shape[1])
        return M.local[
            M.layout.rows.local_slice(i, top, bottom), M.layout.cols.local_slice(j, left, right)
        ]

    def factor_panel(k: slice) -> Array:
        """Returns S, which its grid row needs."""
        Y, p, width = block(A, slice(k.start, None), k), rows.part_at(k.start), k.stop - k.start
        heights, kept[k.start] = list(rows.sliced(k.start, A.shape[0]).sizes), A.panel(width, width)
        S, r = panel_reflector(place.column, A, Y, kept[k.start], heights, p, plan.leaf_rows)
        if i == p:
            block(R, k, k)[...] = r
            if Q is not None:
                block(Q, k, k)[...] = xp.diag(S[:, 0])
        return S

    def shared(k: slice, S: Array = None) -> tuple[Array, Array]:
        """A panel's Y and T, and S, along the grid's rows. Its owners don't wait for the others."""
        q, width = cols.part_at(k.start), k.stop - k.start
        if j == q:
            Y, T = block(A, slice(k.start, None), k), kept[k.start]
        else:
            Y, T = A.panel(len(a) - rows.below(i, k.start), width), A.panel(width, width)
        messages = place.row.broadcast(Y, q) + place.row.broadcast(T, q)
        if S is not None and i == rows.part_at(k.start):
            messages += place.row.broadcast(S, q)
        messages.wait()
        return Y, T

    def reflect(Y: Array, T: Array, C: Array, turn: int, adjoint: bool) -> None:
        """C = (I - Y T Y^H) C, or with T^H"""
        Z = A.panel(Y.shape[1], C.shape[1])
        perform(product_pieces(backend, Y.T, C, Z, 1, 0, True))
        finish(place.column.allreduce(Z, turn % place.column.size))
        backend.multiply_triangular(T.T if adjoint else T, Z, lower=adjoint, conj=adjoint)
        perform(product_pieces(backend, Y, Z, C))

    def reflector(k: slice) -> tuple[Array, Array, Array]:
        S = factor_panel(k) if j == cols.part_at(k.start) else A.panel(k.stop - k.start, 1)
        return *shared(k, S), S

    Y, T, S = reflector(panels[0])
    for turn, k in enumerate(tracked(panels, "qr", A.context.rank, shrinking=True)):
        # [S R12; A22] = (I - Y T^H Y^H) [A12; A22]: first in the next panel, which is sent ahead.
        below, following = slice(k.start, None), panels[min(turn + 1, len(panels) - 1)]
        is_next = following is not k and j == cols.part_at(following.start)
        if is_next:
            reflect(Y, T, block(A, below, following), turn, True)
            ahead = reflector(following)
        rest = slice(following.stop if is_next else k.stop, None)
        reflect(Y, T, block(A, below, rest), turn, True)
        if i == rows.part_at(k.start):
            right = slice(k.stop, None)
            xp.multiply(S.conj(), block(A, k, right), out=block(R, k, right))
        if following is not k:
            Y, T, S = ahead if is_next else reflector(following)
    if Q is None:
        return
    for turn, k in enumerate(tracked(panels[::-1], "qr: forming Q", A.context.rank)):
        reflect(*shared(k), block(Q, slice(k.start, None), slice(k.start, None)), turn, False)


def _working_copy(A: MatrixView, layout: Layout, overwrite: bool) -> MatrixView:
    if overwrite and A.layout == layout and not (A.conj or A.row_major):
        return A
    with allocating(A.context, layout):
        copy = A.new(layout, padded=True)
    finish(transfer(Move(A, copy)))
    return copy


def _zeros(like: MatrixView, layout: Layout) -> MatrixView:
    with allocating(like.context, layout):
        M = like.new(layout)
    M.scale(0)  # now, on all ranks at once: each would else stop for its new pages in its own turn
    return M


def _identity(like: MatrixView, layout: Layout) -> MatrixView:
    Q = _zeros(like, layout)
    fill_diagonal(Q, 1)
    return Q
