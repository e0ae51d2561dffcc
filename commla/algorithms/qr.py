"""QR of any shape: by TSQR alone if the matrix is tall and narrow, or else panel by panel."""

from commla.algorithms.matmul import matmul
from commla.algorithms.planning import allocating, plan_within_limit
from commla.algorithms.trapezoid import fill_diagonal
from commla.algorithms.tsqr import tsqr
from commla.backend.householder import has_lapack
from commla.comm import settings
from commla.comm.profile import phase
from commla.comm.progress import tracked
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, fetch, transfer
from commla.layout.constructors import default_layout
from commla.layout.layout import Layout
from commla.plan.qr import QRPlan, by_rows, plan_qr, tsqr_layout


@phase("qr")
def qr(
    A: Shards, inner: int, form_q: bool = True, overwrite: bool = False
) -> tuple[Shards | None, Shards]:
    """A = Q R, where Q has `inner` columns: min(A.shape), or as many as rows."""
    (m, n), context = A.shape, A.context
    R = _zeros(A, default_layout((inner, n), context.size))
    if 0 in A.shape:
        return _identity(A, inner) if form_q else None, R
    job = A.shape, inner * form_q, A.dtype.itemsize
    choices = settings.current().block_size, has_lapack(A.backend)
    plan = plan_within_limit(context, lambda machine: plan_qr(*job, machine, *choices))

    if plan.width == n and inner * form_q <= n:
        Q = _working_copy(A, tsqr_layout(A.layout, context.size), overwrite)
        finish(transfer(Move(finish(tsqr(Q, plan.leaf_rows, form_q)), R[:n])))
        return Q if form_q else None, R

    with context.workspace.reserve(plan.workspace_bytes):
        return _by_panels(A, R, plan, form_q, overwrite), R


def _by_panels(A: Shards, R: Shards, plan: QRPlan, form_q: bool, overwrite: bool) -> Shards | None:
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


def _factor_panel(panel: Shards, S: Shards, R: Shards, plan: QRPlan) -> None:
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


def _reflect(W: Shards, C: Shards) -> None:
    """C = (I - W W^H) C"""
    matmul(W, matmul(W.H, C), C, -1, 1)


def _working_copy(A: Shards, layout: Layout, overwrite: bool) -> Shards:
    if overwrite and A.layout == layout and not (A.conj or A.row_major):
        return A
    with allocating(A.context, layout):
        copy = A.new(layout, padded=True)
    finish(transfer(Move(A, copy)))
    return copy


def _zeros(like: Shards, layout: Layout) -> Shards:
    with allocating(like.context, layout):
        return like.new(layout, zeroed=True)


def _identity(A: Shards, columns: int) -> Shards:
    Q = _zeros(A, default_layout((A.shape[0], columns), A.context.size))
    fill_diagonal(Q, 1)
    return Q
