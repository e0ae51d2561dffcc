"""The singular value decomposition of a tall matrix, from that of its small triangle R."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.planning import require_room
from commla.algorithms.qr import qr
from commla.layout.layout import whole
from commla.runtime.agreement import Agreement
from commla.runtime.tasks import finish
from commla.transfer.moves import fetch
from commla.transfer.view import MatrixView
from commla.tuning.qr import SQUARES


class TallSVD(NamedTuple):
    """A = Q U diag(s) V^H, with s falling. U and V are square, and on one rank."""

    Q: MatrixView
    U: MatrixView
    s: NDArray[Any]
    V: MatrixView


def tall_svd(A: MatrixView, overwrite: bool) -> TallSVD:
    Q, R = _qr(A, True, overwrite)
    assert Q is not None
    return TallSVD(Q, *_triangle_svd(R))


def right_singular_vectors(A: MatrixView) -> MatrixView:
    """V alone, which needs no Q."""
    _, R = _qr(A, False, False)
    return _triangle_svd(R)[2]


def _qr(A: MatrixView, form_q: bool, overwrite: bool) -> tuple[MatrixView | None, MatrixView]:
    n = A.shape[1]
    require_room(A.context, SQUARES * n * n * A.dtype.itemsize)
    return qr(A, n, form_q, overwrite)


def _triangle_svd(R: MatrixView) -> tuple[MatrixView, NDArray[Any], MatrixView]:
    n, context, backend = R.shape[1], R.context, R.backend
    (R,) = finish(fetch((R, whole(R.shape, (0,)))))
    U, V, s = R.new(), R.new(), np.empty(n, np.finfo(R.dtype).dtype)
    with Agreement(context, "svd"):
        if R.cells and n:
            if not backend.is_finite(R.local):  # LAPACK may never return from such a matrix
                raise np.linalg.LinAlgError("SVD did not converge: the matrix has infs or NaNs")
            U.local[...], values, vh = backend.xp.linalg.svd(R.local)
            V.local[...], s[:] = vh.conj().T, backend.to_host(values)
    finish(context.broadcast(s, 0))
    return U, s, V
