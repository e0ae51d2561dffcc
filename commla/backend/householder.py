"""Householder reflectors: of one local block, whose Q is formed later, and from a given Q."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from commla.backend import HOST, Array, Backend, blas
from commla.backend.blas import INTEGER, is_column_major
from commla.backend.triangles import apply_triangle

NEGLIGIBLE = 1e-30


class BlockQR(NamedTuple):
    """a = Q r, where r has k = min(a.shape) rows."""

    r: Array
    expand: Callable[[Array], None]
    """Overwrite the first columns of `a` with Q x, for an upper trapezoidal x of k rows."""


def has_lapack(backend: Backend) -> bool:
    return backend.device == "cpu"


def block_qr(backend: Backend, a: Array) -> BlockQR:
    """Factor a block that isn't empty. It holds Q, in some form, until that is expanded."""
    return _implicit(a) if has_lapack(backend) and is_column_major(a) else _explicit(backend, a)


def _implicit(a: Array) -> BlockQR:
    """Q = I - V T V^H with V in `a`, which costs a third less than forming Q and multiplying."""
    k, n = min(a.shape), a.shape[1]
    T, work, info = np.zeros((k, k), a.dtype, "F"), np.empty(k * n, a.dtype), np.zeros(1, INTEGER)
    blas.call("geqrt", a.dtype, *a.shape, k, a, T, work, info)

    def expand(x: Array) -> None:
        # Q [x; 0] = [x; 0] + V W, where W = -T V1^H x is upper triangular too
        V1, V2, W = a[:k, :k], a[k:], np.negative(x, order="F")
        apply_triangle("trmm", V1.T, W, lower=False, unit=True, conj=True)
        apply_triangle("trmm", T, W, lower=False, unit=False, conj=False)
        if V2.size:
            apply_triangle("trmm", W.T, V2.T, lower=True, unit=False, conj=False)
        apply_triangle("trmm", V1, W, lower=True, unit=True, conj=False)
        np.add(x, W, out=a[:k, : x.shape[1]])

    return BlockQR(np.triu(a[:k]), expand)


def _explicit(backend: Backend, a: Array) -> BlockQR:
    k = min(a.shape)
    a[:, :k], r = backend.xp.linalg.qr(a)

    def expand(x: Array) -> None:
        a[:, : x.shape[1]] = a[:, :k] @ x

    return BlockQR(r, expand)


def reconstruct(top: Array) -> tuple[Array, Array]:
    """From the top square of an orthonormal Q, a reflector with Q = (I - Y T Y^H) [S; 0].

    Q - [S; 0] = Y U is an LU factorization without pivoting, where the diagonal S has the phases
    that keep each pivot from cancelling. This host array becomes U and the top of Y. Returns S's
    diagonal, and T = -U S^H Y1^-H. G. Ballard et al., J. Parallel Distrib. Comput. 85, 2015.
    """
    signs = np.empty((len(top), 1), top.dtype)
    for j in range(len(top)):
        column, row = top[j:, j : j + 1], top[j : j + 1, j + 1 :]
        HOST.gemm(top[j:, :j], top[:j, j : j + 1], column, -1, 1)
        HOST.gemm(top[j : j + 1, :j], top[:j, j + 1 :], row, -1, 1)
        entry = column.item(0)
        # Any phase will do for an entry so small that its own would be inexact.
        phase = entry / abs(entry) if abs(entry) > NEGLIGIBLE else 1
        signs[j], column[0] = -phase, entry + phase
        column[1:] /= entry + phase
    T = np.multiply(np.triu(top), -signs.conj().T, order="F")
    HOST.solve_triangular(top, T.T, lower=True, unit=True, conj=True)
    return signs, T
