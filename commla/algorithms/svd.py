"""The singular value decomposition of a matrix that is not wide, from that of its triangle R.

A small triangle goes to LAPACK on one rank. A large one is R = W H with a unitary W, and then
H = V S V^H gives U = W V: Y. Nakatsukasa and N. J. Higham, SIAM J. Sci. Comput. 35(3), 2013.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.eigen.solver import eigenpairs, normalize
from commla.algorithms.matmul import matmul
from commla.algorithms.planning import new_matrix, plan_within_limit
from commla.algorithms.polar import unitary_factor
from commla.algorithms.qr import qr
from commla.algorithms.reductions import frobenius_norm
from commla.layout.layout import whole
from commla.runtime.agreement import Agreement
from commla.runtime.options import current_options
from commla.runtime.profile import phase
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, fetch, transfer
from commla.transfer.view import MatrixView
from commla.tuning.eigen import SVDPlan, plan_svd

MAX_SKEW = 200  # roundings for each √n; a stable iteration leaves a few in all

Factors = tuple[MatrixView, NDArray[Any], MatrixView]


class TallSVD(NamedTuple):
    """A = Q U diag(s) V^H, with s falling. U and V are square, and Q may have further columns."""

    Q: MatrixView
    U: MatrixView
    s: NDArray[Any]
    V: MatrixView


@phase("svd")
def tall_svd(A: MatrixView, overwrite: bool, *, full: bool = False) -> TallSVD:
    plan, (m, n) = _plan(A), A.shape
    Q, R = qr(A, m if full else n, True, overwrite)
    assert Q is not None
    return TallSVD(Q, *_triangle_svd(R[:n], plan))


def right_singular_vectors(A: MatrixView) -> MatrixView:
    """V alone, which needs no Q."""
    plan = _plan(A)
    return _triangle_svd(qr(A, A.shape[1], False)[1], plan)[2]


@phase("svd")
def singular_values(A: MatrixView, overwrite: bool) -> NDArray[Any]:
    """Those of a large R are the upper half of the eigenvalues of [0, R^H; R, 0]."""
    plan, n = _plan(A), A.shape[1]
    R = qr(A, n, False, overwrite)[1]
    if plan.is_on_one_rank:
        return _on_one_rank(R, has_vectors=False)[1]
    _require_finite(R)
    with A.context.workspace.reserve(plan.workspace_bytes):
        doubled = new_matrix(R, (2 * n, 2 * n))
        finish(transfer(Move(R, doubled[n:, :n])))
        values, _ = eigenpairs(doubled, lambda _: slice(n, None), has_vectors=False)
    return np.sort(abs(values))[::-1].copy()


def _plan(A: MatrixView) -> SVDPlan:
    is_forced = bool(current_options().block_size)
    return plan_within_limit(A.context, partial(plan_svd, A.shape, A.dtype, is_forced))


def _require_finite(R: MatrixView) -> None:
    """LAPACK may never return from any other matrix."""
    with Agreement(R.context, "svd"):
        if not all(map(R.backend.is_finite, R.cells.values())):
            raise np.linalg.LinAlgError("SVD did not converge: the matrix has infs or NaNs")


def _triangle_svd(R: MatrixView, plan: SVDPlan) -> Factors:
    if plan.is_on_one_rank:
        return _on_one_rank(R, has_vectors=True)
    with R.context.workspace.reserve(plan.workspace_bytes):
        return _by_polar_factors(R)


def _by_polar_factors(R: MatrixView) -> Factors:
    _require_finite(R)
    unit, size, epsilon = normalize(R), frobenius_norm(R), float(np.finfo(R.dtype).eps)
    W = unitary_factor(R) if size else R
    # The eigenvalues rise, so those of -H put the largest singular value first.
    H = matmul(W.H, R, new_matrix(R, R.shape), -1)
    skew = H.copy()
    finish(transfer(Move(H.H, skew, -0.5, 0.5)))
    if frobenius_norm(skew) > MAX_SKEW * R.shape[0] ** 0.5 * epsilon * size:
        raise np.linalg.LinAlgError("SVD did not converge: the polar factor is not Hermitian")
    finish(transfer(Move(skew, H, -1, 1)))
    del skew
    values, Z = eigenpairs(H, lambda _: slice(None), has_vectors=True)
    assert Z is not None
    finish(transfer(Move(Z, H)))
    del Z
    s, U, V = np.maximum(-values, 0), matmul(W, H, R if size else None), H
    if not s[-1] > epsilon**0.5 * s[0]:  # W may fall short of unitary there
        U = qr(U, U.shape[1], overwrite=True)[0] or U
    with np.errstate(over="ignore"):
        return U, s * unit, V


def _on_one_rank(R: MatrixView, has_vectors: bool) -> Factors:
    n, context, backend = R.shape[1], R.context, R.backend
    _require_finite(R)
    (R,) = finish(fetch((R, whole(R.shape, (0,)))))
    U, V, s = R.new(), R.new(), np.empty(n, np.finfo(R.dtype).dtype)
    with Agreement(context, "svd"):
        if R.cells and n and has_vectors:
            U.local[...], values, vh = backend.xp.linalg.svd(R.local)
            V.local[...], s[:] = vh.conj().T, backend.to_host(values)
        elif R.cells and n:
            s[:] = np.linalg.svdvals(backend.to_host(R.local))
    finish(context.broadcast(s, 0))
    return U, s, V
