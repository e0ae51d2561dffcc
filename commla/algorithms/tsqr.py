"""Householder QR of a tall, narrow matrix by a tree, in which only triangles cross between ranks.

J. Demmel, L. Grigori, M. Hoemmen and J. Langou, SIAM J. Sci. Comput. 34(1), 2012.
"""

from itertools import pairwise

import numpy as np

from commla.backend import Array, Backend
from commla.backend.householder import BlockQR, block_qr, reconstruct
from commla.layout.axis import Axis
from commla.transfer.team import Team
from commla.transfer.view import MatrixView


def tsqr(
    team: Team,
    backend: Backend,
    a: Array,
    heights: list[int],
    root: int,
    leaf_rows: int,
    form_q: bool = True,
) -> Array | None:
    """A = Q R, where Q overwrites each rank's rows. The root gets R, with no negative diagonal.

    `heights` are all the ranks' numbers of rows, which together are no fewer than the columns.
    """
    n, xp = a.shape[1], backend.xp
    r, expand = _by_leaves(backend, a, leaf_rows)
    levels, host = team.fan_in(root, heights, n)
    pending = []
    for seats in levels:
        stack = backend.allocate((seats[-1][1].stop, n), a.dtype)
        team.stack([r], [stack], seats).wait()
        r, expand_stack = _by_leaves(backend, stack, leaf_rows)
        pending.append((expand_stack, stack, seats))
    if host is None:
        signs = xp.where(r.diagonal().real < 0, -1, 1).astype(a.dtype)
        R, x = xp.triu(signs[:, None] * r), xp.diag(signs)
    else:
        R, x = None, backend.allocate(r.shape, a.dtype)
        team.send(r, host).wait()
    if not form_q:
        return R
    # Q = diag(Q1, Q2, ...) X. Reflections keep each block of X triangular, like its block of R's.
    if host is not None:
        team.receive(x, host).wait()
    for expand_stack, stack, seats in reversed(pending):
        expand_stack(x)
        messages = team.nothing()
        for guest, rows in seats[1:]:
            messages += team.send(stack[rows], guest)
        messages.wait()
        x = stack[seats[0][1]]
    expand(x)
    return R


def panel_reflector(
    team: Team, A: MatrixView, Y: Array, T: Array, heights: list[int], root: int, leaf_rows: int
) -> tuple[Array, Array]:
    """panel = (I - Y T Y^H) [S R; 0], where Y overwrites a panel of A, and all ranks get T.

    The root has the top square. It gets the diagonal of the unitary S as a column, and R.
    """
    backend, width, xp = A.backend, len(T), A.backend.xp
    R = tsqr(team, backend, Y, heights, root, leaf_rows)
    U, S = A.panel(width, width), A.panel(width, 1)
    if team.me == root:
        top = np.array(backend.to_host(Y[:width]), order="F")
        for given, array in zip((*reconstruct(top), top), (S, T, U), strict=True):
            backend.copy(backend.from_host(given), array)
        Y[:width] = xp.tril(U, -1) + xp.eye(width, dtype=A.dtype)
    (team.broadcast(U, root) + team.broadcast(T, root)).wait()
    # Y2 = Q2 U^-1
    backend.solve_triangular(U.T, Y[width if team.me == root else 0 :].T, lower=True)
    return S, R


def _by_leaves(backend: Backend, a: Array, leaf_rows: int) -> BlockQR:
    """The same tree within one rank, with leaves that stay in cache."""
    m, n = a.shape
    if not m:
        return BlockQR(a, lambda _: None)
    if m <= leaf_rows:
        return block_qr(backend, a)
    leaves = Axis.even(m, -(-m // leaf_rows))
    triangles = Axis.consecutive([min(n, size) for size in leaves.sizes])
    stack, pending = backend.allocate((triangles.extent, n), a.dtype), []
    for leaf, place in zip(_runs(leaves), _runs(triangles), strict=True):
        stack[place], expand_leaf = block_qr(backend, a[leaf])
        pending.append((expand_leaf, place))
    r, expand_stack = _by_leaves(backend, stack, leaf_rows)

    def expand(x: Array) -> None:
        expand_stack(x)
        for expand_leaf, place in pending:
            expand_leaf(stack[place])

    return BlockQR(r, expand)


def _runs(axis: Axis) -> list[slice]:
    return [slice(*ends) for ends in pairwise(axis.edges.tolist())]
