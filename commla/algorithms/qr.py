"""QR of any shape: by TSQR alone if the matrix is tall and narrow, or else panel by panel.

TSQR is Householder QR by a tree, in which only triangles cross between ranks.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from commla.algorithms.matmul import matmul
from commla.algorithms.planning import allocating, plan_within_limit
from commla.algorithms.trapezoid import fill_diagonal
from commla.backend.householder import block_qr, has_lapack
from commla.layout.axis import Axis
from commla.layout.constructors import default_layout
from commla.layout.layout import Layout
from commla.runtime.options import current_options
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, fetch, transfer
from commla.transfer.view import MatrixView
from commla.tuning.factor import next_level
from commla.tuning.qr import QRPlan, by_rows, plan_qr, tsqr_layout


@phase("qr")
@np.errstate(all="ignore")  # a warning that is an error would stop one rank alone
def qr(
    A: MatrixView, inner: int, form_q: bool = True, overwrite: bool = False
) -> tuple[MatrixView | None, MatrixView]:
    """A = Q R, where Q has `inner` columns: min(A.shape), or as many as rows."""
    n, context = A.shape[1], A.context
    R = _zeros(A, default_layout((inner, n), context.size))
    if 0 in A.shape:
        return _identity(A, inner) if form_q else None, R
    job = A.shape, inner * form_q, A.dtype.itemsize
    choices = current_options().block_size, has_lapack(A.backend)
    plan = plan_within_limit(context, lambda machine: plan_qr(*job, machine, *choices))

    if plan.width == n and inner * form_q <= n:
        Q = _working_copy(A, tsqr_layout(A.layout, context.size), overwrite)
        finish(transfer(Move(finish(tsqr(Q, plan.leaf_rows, form_q)), R[:n])))
        return Q if form_q else None, R

    with context.workspace.reserve(plan.workspace_bytes):
        return _by_panels(A, R, plan, form_q, overwrite), R


def _by_panels(
    A: MatrixView, R: MatrixView, plan: QRPlan, form_q: bool, overwrite: bool
) -> MatrixView | None:
    """Fills in R, and returns Q."""
    (m, n), inner, context = A.shape, R.shape[0], A.context
    work = _working_copy(A, default_layout(A.shape, context.size), overwrite)
    steps = min(m, n)
    panels = [slice(at, min(at + plan.width, steps)) for at in range(0, steps, plan.width)]
    rotations = _zeros(A, default_layout((plan.width, steps), context.size))
    for k in tracked(panels, "qr", context.rank, shrinking=True):
        W, S = work[k.start :, k], rotations[: k.stop - k.start, k]
        _factor_panel(W, S, R[k, k], plan)
        # [R12; A22] = (I - W W^H) [A12; A22], and R12 = S^H R12
        _reflect(W, work[k.start :, k.stop :])
        matmul(S.H, work[k, k.stop :], R[k, k.stop :])
    if not form_q:
        return None
    Q = _identity(A, inner)
    for k in tracked(panels[::-1], "qr: forming Q", context.rank):
        finish(transfer(Move(rotations[: k.stop - k.start, k], Q[k, k])))
        _reflect(work[k.start :, k], Q[k.start :, k.start :])
    return Q


def _factor_panel(panel: MatrixView, S: MatrixView, R: MatrixView, plan: QRPlan) -> None:
    """panel = (I - W W^H) [S R; 0] with a unitary S, where W overwrites the panel.

    If U Σ V^H is the top of TSQR's Q, then S = -U V^H and W = (Q V + [U; 0]) (I + Σ)^-1/2. No sum
    there can cancel, whatever the panel's condition.
    """
    width, xp = panel.shape[1], panel.backend.xp
    Q = _working_copy(panel, by_rows(panel.shape, panel.context.size), overwrite=False)
    triangle = finish(tsqr(Q, plan.leaf_rows))
    (top,) = finish(fetch((Q[:width], triangle.layout)))
    U, V, rotation = top.new(), top.new(), top.new()
    if top.cells:
        u, sigma, vh = xp.linalg.svd(xp.nan_to_num(top.local))  # a NaN would fail this rank alone
        rotation.local[...] = -u @ vh
        U.local[...], V.local[...] = u / xp.sqrt(1 + sigma), vh.conj().T / xp.sqrt(1 + sigma)
    matmul(Q, V, panel)
    finish(transfer(Move(U, panel[:width], beta=1), Move(rotation, S), Move(triangle, R)))


def _reflect(W: MatrixView, C: MatrixView) -> None:
    """C = (I - W W^H) C"""
    matmul(W, matmul(W.H, C), C, -1, 1)


def _working_copy(A: MatrixView, layout: Layout, overwrite: bool) -> MatrixView:
    if overwrite and A.layout == layout and not (A.conj or A.row_major):
        return A
    with allocating(A.context, layout):
        copy = A.new(layout, padded=True)
    finish(transfer(Move(A, copy)))
    return copy


def _zeros(like: MatrixView, layout: Layout) -> MatrixView:
    with allocating(like.context, layout):
        return like.new(layout, zeroed=True)


def _identity(A: MatrixView, columns: int) -> MatrixView:
    Q = _zeros(A, default_layout((A.shape[0], columns), A.context.size))
    fill_diagonal(Q, 1)
    return Q


async def tsqr(A: MatrixView, leaf_rows: int, form_q: bool = True) -> MatrixView:
    """A = Q R, where Q overwrites A. Returns R, on one rank, with no negative on its diagonal.

    A is no wider than tall, and each rank holds whole rows of it in at most one array.
    """
    n, xp = A.shape[1], A.backend.xp
    leaves = [Axis.even(size, max(1, -(-size // leaf_rows))) for size in A.layout.rows.sizes]
    triangles = [Axis.consecutive(tuple(min(n, size) for size in a.sizes)) for a in leaves]
    stacked = Axis.consecutive(tuple(axis.extent for axis in triangles))
    S = A.new(Layout(stacked, A.layout.cols, A.layout.owners))

    # A = diag(Q1, Q2, ...) S, where S is the leaves' triangles, stacked
    pending = []
    for (part, _), array in A.cells.items():
        for leaf, place in zip(_runs(leaves[part]), _runs(triangles[part]), strict=True):
            S.local[place], expand = block_qr(A.backend, array[leaf])
            pending.append((expand, S.local[place]))

    # S = X R, where X overwrites S
    if any(axis.count > 1 for axis in leaves):
        R = await tsqr(S, leaf_rows, form_q)
    elif stacked.count > 1:
        (X,) = await fetch((S, next_level(S.layout)), borrow=False)
        R = await tsqr(X, leaf_rows, form_q)
        if form_q:
            await transfer(Move(X, S))
    else:
        R = S.copy()
        if R.cells:
            signs = xp.where(R.local.diagonal().real < 0, -1, 1).astype(R.dtype)
            R.local[...] = xp.triu(signs[:, None] * R.local)
            S.local[...] = xp.diag(signs)

    # Q = diag(Q1, Q2, ...) X. Reflections keep each block of X triangular, like its block of S.
    for expand, x in pending if form_q else ():
        expand(x)
    return R


def _runs(axis: Axis) -> list[slice]:
    return [slice(*ends) for ends in pairwise(axis.edges.tolist())]
