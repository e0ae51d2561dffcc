"""TSQR: Householder QR of a tall matrix by a tree, in which only triangles cross between ranks."""

from itertools import pairwise

from commla.backend.householder import block_qr
from commla.comm.shards import Shards
from commla.comm.transfer import Move, fetch, transfer
from commla.layout.axis import Axis
from commla.layout.layout import Layout
from commla.plan.tree import next_level


async def tsqr(A: Shards, leaf_rows: int, form_q: bool = True) -> Shards:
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
