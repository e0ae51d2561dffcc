"""Householder QR of one local block, whose Q is formed later, already multiplied by a triangle."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from commla.backend import Array, Backend, blas
from commla.backend.blas import INTEGER, is_column_major
from commla.backend.triangles import apply_triangle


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
