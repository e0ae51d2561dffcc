"""The singular value decomposition of a tall matrix, from that of its small triangle R."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.planning import require_room
from commla.algorithms.qr import qr
from commla.comm.agreement import Agreement
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import fetch
from commla.layout.layout import whole
from commla.plan.qr import SQUARES


class TallSVD(NamedTuple):
    """A = Q U diag(s) V^H, with s falling. U and V are square, and on one rank."""

    Q: Shards
    U: Shards
    s: NDArray[Any]
    V: Shards


def tall_svd(A: Shards, overwrite: bool, reserved: int = 0) -> TallSVD:
    n, context, backend = A.shape[1], A.context, A.backend
    require_room(context, reserved + SQUARES * n * n * A.dtype.itemsize)
    Q, R = qr(A, n, overwrite=overwrite, reserved=reserved)
    assert Q is not None
    (R,) = finish(fetch((R, whole(R.shape, (0,)))))
    U, V, s = R.new(), R.new(), np.empty(n, np.finfo(A.dtype).dtype)
    with Agreement(context, "svd"):
        if R.cells and n:
            if not backend.is_finite(R.local):  # LAPACK may never return from such a matrix
                raise np.linalg.LinAlgError("SVD did not converge: the matrix has infs or NaNs")
            U.local[...], values, vh = backend.xp.linalg.svd(R.local)
            V.local[...], s[:] = vh.conj().T, backend.to_host(values)
    finish(context.broadcast(s, 0))
    return TallSVD(Q, U, s, V)
