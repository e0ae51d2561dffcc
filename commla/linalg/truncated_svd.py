"""The largest singular values and their vectors."""

import operator
import warnings
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgWarning

from commla.algorithms.gather import dealt
from commla.algorithms.lanczos import Lanczos
from commla.algorithms.matmul import matmul
from commla.algorithms.planning import plan_within_limit
from commla.algorithms.qr import qr
from commla.algorithms.svd import right_singular_vectors, tall_svd
from commla.checks import Call
from commla.creation import random
from commla.matrix import DistMatrix
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.transfer.view import MatrixView
from commla.tuning.svds import SVDSPlan, plan_svds

SOLVERS = ("arpack", "lobpcg", "propack")
ROUNDINGS = 4  # in the SVD of a square, for each √order


@phase("svds")
def svds(
    A: DistMatrix,
    k: int = 6,
    ncv: int | None = None,
    tol: float = 0,
    which: str = "LM",
    v0: ArrayLike | None = None,
    maxiter: int | None = None,
    return_singular_vectors: bool | str = True,
    solver: str = "arpack",
    rng: int | np.random.Generator | None = None,
) -> Any:
    """The `k` largest singular values of `A`, and their vectors.

    Parameters
    ----------
    A : (m, n) DistMatrix
    k : int
        How many, with `0 < k < min(m, n)`.
    ncv : int, optional
        The vectors that are kept from round to round, `2 k + 20` by default.
    tol : float
        Stop when each `|A v - s u| <= tol s`, or is rounding error.
    which : {"LM"}
    v0 : (min(m, n),) array_like, optional
        One of the starting vectors.
    maxiter : int, optional
        The most rounds, `10 min(m, n)` by default.
    return_singular_vectors : {True, False, "u", "vh"}
        With False the result is `s` alone. With a name, the other factor is None.
    solver : {"arpack", "lobpcg", "propack"}
        All are the same method. "propack" allows `k = min(m, n)`.
    rng : int or numpy.random.Generator, optional
        For the starting vectors, which are otherwise the same in every run.

    Returns
    -------
    u : (m, k) DistMatrix
    s : (k,) ndarray
        In rising order.
    vh : (k, n) DistMatrix

    Warns
    -----
    LinAlgWarning
        If `maxiter` rounds were not enough.

    Notes
    -----
    The method is block Lanczos bidiagonalization with thick restarts. A full SVD takes over if
    that is cheaper and fits in `memory_limit`.

    References
    ----------
    J. Baglama and L. Reichel, "Restarted block Lanczos bidiagonalization methods", Numerical
    Algorithms 43, 2006.

    Examples
    --------
    >>> import commla
    >>> u, s, vh = commla.svds(3 * commla.eye(50), k=2)
    >>> s.round(6)
    array([3., 3.])
    """
    with Call("svds", A) as call:
        M = call.matrix("A", A)
        k, tol, order = operator.index(k), float(tol), min(M.shape)
        if solver not in SOLVERS:
            raise ValueError(f"solver must be one of {SOLVERS}.")
        if not 0 < k < order + (solver == "propack"):
            raise ValueError("`k` must be an integer satisfying `0 < k < min(A.shape)`.")
        if ncv is not None and not k < operator.index(ncv) <= order:
            raise ValueError("`ncv` must be an integer satisfying `k < ncv <= min(A.shape)`.")
        if not 0 <= tol < np.inf:
            raise ValueError("`tol` must be a non-negative floating point value.")
        if which == "SM":
            raise NotImplementedError("svds finds only the largest singular values")
        if which != "LM":
            raise ValueError("`which` must be in {'LM', 'SM'}.")
        if maxiter is not None and operator.index(maxiter) <= 0:
            raise ValueError("`maxiter` must be a positive integer.")
        if return_singular_vectors not in (True, False, "u", "vh"):
            raise ValueError("`return_singular_vectors` must be in {True, False, 'u', 'vh'}.")
        if v0 is not None and (v0 := call.shared_array("v0", v0)).shape != (order,):
            raise ValueError(f"`v0` must have shape {(order,)}.")
        ncv, rounds = ncv and int(ncv), int(maxiter or 10 * order)
        seed = int(np.random.default_rng(0 if rng is None else rng).integers(1 << 62))
        call.depends_on(k=k, ncv=ncv, tol=tol, maxiter=rounds, vectors=return_singular_vectors)
        call.finite(M)
    wide = M.shape[0] < M.shape[1]
    M = M.H if wide else M
    plan = plan_within_limit(M.context, partial(plan_svds, M.shape, k, ncv, M.dtype.itemsize))
    basis = None
    if plan.steps:
        seed, shape = M.context.from_root(seed), (order, plan.block)
        start = random(shape, seed=seed, dtype=A.dtype, device=A.device, comm=A.comm)
        start -= 0.5
        if v0 is not None:
            start[:, :1] = np.reshape(v0, (-1, 1))
        with M.context.workspace.reserve(plan.workspace_bytes):
            basis = _iterate(M, start.view, plan, k, tol, rounds)
    U, s, V = _triplets(M, basis or right_singular_vectors(M)[:, :k])
    U, V = (V, U) if wide else (U, V)
    if not return_singular_vectors:
        return s
    u = None if return_singular_vectors == "vh" else U
    return u, s, None if return_singular_vectors == "u" else V.H.copy()


def _iterate(
    A: MatrixView, start: MatrixView, plan: SVDSPlan, k: int, tol: float, rounds: int
) -> MatrixView | None:
    """The `k` right singular vectors, or None once the full SVD would have been cheaper."""
    lanczos = Lanczos(A, start, plan.capacity)
    epsilon, steps, looked, previous = float(np.finfo(A.dtype).eps), 0, 0, np.inf
    small_svd_error = ROUNDINGS * plan.capacity**0.5 * float(np.finfo(np.float64).eps)
    for done in tracked(range(1, rounds + 1), "svds", A.context.rank, open_ended=True):
        while not lanczos.is_full:
            if steps >= plan.steps:
                return None
            lanczos.step()
            steps += 1
            if lanczos.is_full or plan.repays_a_look(lanczos.size, steps - looked):
                ritz, looked = lanczos.ritz(), steps
                # A product errs by ε |A| in all, of which one direction gets only its share.
                noise = epsilon * ritz.s[0] / A.shape[0] ** 0.5
                allowed = (tol + epsilon + small_svd_error) * ritz.s[:k] + noise
                if (excess := (ritz.residuals[:k] - allowed).max()) <= 0:
                    return lanczos.right_vectors(ritz, k)
        # The small SVD may resolve no residual better than that of the largest value.
        if previous <= excess <= small_svd_error * ritz.s[0]:
            return lanczos.right_vectors(ritz, k)
        previous = excess
        if done < rounds:
            lanczos.restart(ritz, plan.keep)
    residual = ritz.residuals[:k].max() / ritz.s[0]
    message = f"svds left a residual of {residual:.1e} |A| after {rounds} rounds."
    warnings.warn(f"{message} Raise maxiter, ncv or tol.", LinAlgWarning, stacklevel=4)
    return lanczos.right_vectors(ritz, k)


def _triplets(A: MatrixView, basis: MatrixView) -> tuple[DistMatrix, Any, DistMatrix]:
    """The best `A V = U s` with V in the span of the basis, in rising order."""
    k = basis.shape[1]
    V, _ = qr(basis, k)
    assert V is not None
    Q, left, s, right = tall_svd(matmul(A, V), overwrite=True)
    reverse = dealt(np.eye(k, dtype=A.dtype)[::-1].copy(), A.context, A.backend)
    U, V = matmul(Q, matmul(left, reverse)), matmul(V, matmul(right, reverse))
    return DistMatrix(U), s[::-1].copy(), DistMatrix(V)
