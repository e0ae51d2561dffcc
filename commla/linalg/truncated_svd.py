"""The largest singular values and their vectors, by randomized subspace iteration."""

import operator
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import LinAlgWarning

from commla.algorithms.planning import require_room
from commla.algorithms.svd import tall_svd
from commla.checks import Call
from commla.comm.profile import phase
from commla.comm.progress import tracked
from commla.creation import random, scatter
from commla.linalg.norms import norm
from commla.linalg.orthogonal import qr
from commla.matrix import DistMatrix

SOLVERS = ("arpack", "lobpcg", "propack")
OVERSAMPLING = 20
BASES = 5  # matrices of the subspace's width that exist at once, on either side
ROUNDINGS = 8  # in a residual that is as small as it gets, for each √width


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
    """`(u, s, vh)` for the `k` largest singular values, which rise in the NumPy vector `s`.

    A subspace of `ncv` vectors is refined until each `|A v - s u| <= tol s`, or is rounding error;
    after `maxiter` rounds it warns instead. A larger `ncv` takes fewer rounds. Without `rng` the
    start is the same in every run. Every `solver` is the same method, and `which` must be "LM".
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
        width = 2 * k + OVERSAMPLING
        # The whole space, if it is not much larger, takes a single round.
        width = int(ncv or (order if order <= 2 * width else width))
        rounds = int(maxiter or 10 * order)
        seed = int(np.random.default_rng(0 if rng is None else rng).integers(1 << 62))
        call.depends_on(k=k, ncv=width, tol=tol, maxiter=rounds, vectors=return_singular_vectors)
        call.finite(M)
        bases = BASES * sum(M.shape) * width * M.dtype.itemsize
        require_room(call.context, bases // call.context.size)
    seed = call.context.from_root(seed)
    start = random((order, width), seed=seed, dtype=A.dtype, device=A.device, comm=A.comm)
    start -= 0.5
    if v0 is not None:
        start[:, :1] = np.reshape(v0, (-1, 1))
    wide = A.shape[0] < A.shape[1]
    U, s, V = _iterate(A.H if wide else A, start, k, tol, rounds)
    U, V = (V, U) if wide else (U, V)
    if not return_singular_vectors:
        return s
    u = None if return_singular_vectors == "vh" else U
    return u, s, None if return_singular_vectors == "u" else V.H.copy()


def _iterate(
    A: DistMatrix, V: DistMatrix, k: int, tol: float, rounds: int
) -> tuple[DistMatrix, NDArray[Any], DistMatrix]:
    noise = ROUNDINGS * np.finfo(A.dtype).eps * (np.sqrt(V.shape[1]) + max(A.shape) ** 0.25)
    Y = A @ V
    for _ in tracked(range(rounds), "svds", A.comm.rank, open_ended=True):
        Q, _ = qr(Y, overwrite_a=True, mode="economic", check_finite=False)
        # The best triplets within Q's span have A^H U = V s.
        basis, left, s, right = tall_svd((A.H @ Q).shards, overwrite=True)
        U, V = Q @ DistMatrix(right), DistMatrix(basis) @ DistMatrix(left)
        del Q, basis
        Y = A @ V
        if s[0] == 0:
            break
        residuals = norm((Y[:, :k] - U[:, :k] * s[:k]) / s[0], axis=0, check_finite=False)
        if (residuals <= tol * s[:k] / s[0] + noise).all():
            break
        # Y spans A A^H U. Shifting that by half of the least s² about halves the rounds.
        if s[-1] > 0:
            Y -= U * (s[-1] / 2 * (s[-1] / s))
    else:
        message = f"svds left a residual of {residuals.max():.1e} |A| after {rounds} rounds."
        warnings.warn(f"{message} Raise maxiter, ncv or tol.", LinAlgWarning, stacklevel=4)
    rising = np.eye(V.shape[1], k, dtype=A.dtype)[:, ::-1]
    reverse = scatter(rising, device=A.device, comm=A.comm)
    return U @ reverse, s[:k][::-1].copy(), V @ reverse
