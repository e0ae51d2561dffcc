"""The QR factorization, and least squares."""

from typing import Any

import numpy as np

from commla.algorithms import qr as qr_algorithm
from commla.algorithms.planning import allocating
from commla.algorithms.svd import TallSVD, tall_svd
from commla.arithmetic import as_given
from commla.checks import Call, view_of
from commla.linalg.norms import norm
from commla.linalg.products import matmul
from commla.linalg.solves import RightHandSide
from commla.matrix import DistMatrix
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView

DRIVERS = (None, "gelsd", "gelsy", "gelss")


def qr(
    a: DistMatrix,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[DistMatrix, ...]:
    """The factorization `a = Q R`, with Q orthonormal to rounding at any condition number.

    Parameters
    ----------
    a : (m, n) DistMatrix
    overwrite_a : bool
        Allow `a` to be destroyed.
    lwork : int, optional
        Has no effect.
    mode : {"full", "economic", "r"}
        "economic", which a tall matrix wants, keeps `min(m, n)` columns of Q and rows of R.
    pivoting : bool
        Must be False.
    check_finite : bool
        Refuse infinities and NaNs.

    Returns
    -------
    Q : DistMatrix
        Left out with `mode="r"`, whose result is `(R,)`.
    R : DistMatrix
        Upper triangular, with a diagonal that is real and not negative.

    References
    ----------
    J. Demmel, L. Grigori, M. Hoemmen and J. Langou, "Communication-optimal parallel and sequential
    QR and LU factorizations", SIAM Journal on Scientific Computing 34(1), 2012.

    Examples
    --------
    >>> import commla
    >>> Q, R = commla.qr(commla.random((100, 5)), mode="economic")
    >>> Q.shape, R.shape
    ((100, 5), (5, 5))
    """
    with Call("qr", a) as call:
        A = call.matrix("a", a)
        if mode not in ("full", "qr", "r", "economic", "raw"):
            raise ValueError("Mode argument should be one of ['full', 'r', 'economic', 'raw']")
        if pivoting or mode == "raw":
            raise NotImplementedError("qr has neither column pivoting nor the 'raw' mode")
        call.depends_on(mode=mode)
        call.flags(overwrite_a=overwrite_a)
        m = A.shape[0]
        if mode in ("full", "qr") and m * m * A.dtype.itemsize > call.context.total_memory:
            raise MemoryError(f"a full Q of shape {(m, m)} does not fit: use mode='economic'")
        if check_finite:
            call.finite(A)
        if overwrite_a:
            A = call.overwritable(A)
    inner = min(A.shape) if mode == "economic" else m
    factors = qr_algorithm.qr(A, inner, mode != "r", overwrite_a)
    return tuple(DistMatrix(M) for M in factors if M is not None)


def lstsq(
    a: DistMatrix,
    b: RightHandSide,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Any, Any, int, Any]:
    """The shortest x that minimizes `|b - a x|`.

    Parameters
    ----------
    a : (m, n) DistMatrix
    b : DistMatrix or ndarray
        Of shape (m, k), or a vector. An ndarray must be the same on every rank.
    cond : float, optional
        Singular values up to `cond` times the largest count as zero. The default is NumPy's:
        `max(m, n) ε`, with the ε of double precision, in which a single-precision `a` is solved
        if it may be rank-deficient. A negative value stands for the ε of `a`.
    overwrite_a, overwrite_b : bool
        Allow the argument to be destroyed.
    check_finite : bool
        Refuse infinities and NaNs.
    lapack_driver : {"gelsd", "gelsy", "gelss"}, optional
        All are the same method: a QR factorization, and the SVD of its triangle.

    Returns
    -------
    x : DistMatrix or ndarray
        Of the same kind as `b`.
    residues : ndarray
        The squared norm of each residual if `a` is tall and of full rank, and otherwise empty.
    rank : int
    s : ndarray or None
        The singular values, falling. With "gelsy" it is None, and `residues` is empty.

    Examples
    --------
    >>> import commla, numpy as np
    >>> x, _, rank, _ = commla.lstsq(commla.zeros((6, 4)) + 1, np.full(6, 8.0))
    >>> rank, x.round(6)
    (1, array([2., 2., 2., 2.]))
    """
    with Call("lstsq", a) as call:
        A, B = call.matrix("a", a), call.operand("b", b)
        (m, n), dtype = A.shape, np.result_type(A.dtype, B.dtype)
        if B.shape[0] != m:
            raise ValueError(
                "Shape mismatch: a and b should have the same number of rows "
                f"({m} != {B.shape[0]})."
            )
        if lapack_driver not in DRIVERS:
            raise ValueError(f'LAPACK driver "{lapack_driver}" is not found')
        cond = None if cond is None else float(cond)
        call.depends_on(cond=cond, lapack_driver=lapack_driver)
        call.flags(overwrite_a=overwrite_a)
        if check_finite:
            call.finite(A, B)
        if overwrite_a:
            A = call.apart(call.overwritable(A), B)
    svd, cond = _svd_and_cutoff(A if m >= n else A.H, dtype, cond, overwrite_a)
    Q, U, V, rhs = map(DistMatrix, (svd.Q, svd.U, svd.V, B))
    cutoff, real = cond * svd.s.max(initial=0), np.finfo(dtype).dtype
    rank = int(np.count_nonzero(svd.s > cutoff))
    U, s, V = U[:, :rank], svd.s[:rank, None], V[:, :rank]
    residues = np.empty(0, real)
    if m >= n:  # a = Q U s V^H
        projection = Q.H @ rhs
        x = V @ (U.H @ projection / s)
        if m > n and rank == n:
            residual = matmul(Q, projection, out=rhs.astype(Q.dtype), alpha=-1, beta=1)
            residues = norm(residual, axis=0, check_finite=False).astype(real) ** 2
            residues = residues[0] if np.ndim(b) == 1 else residues
    else:  # a = V s U^H Q^H
        x = Q @ (U @ (V.H @ rhs / s))
    x = x if x.dtype == dtype else x.astype(dtype)
    x = x if view_of(b) else as_given(x.view, b)
    if lapack_driver == "gelsy":
        return x, np.empty(0, real), rank, None
    return x, residues, rank, svd.s.astype(real)


def _svd_and_cutoff(
    A: MatrixView, dtype: np.dtype[Any], cond: float | None, overwrite: bool
) -> tuple[TallSVD, float]:
    """The SVD of a matrix that is not wide, in `dtype` or better, and the `cond` that applies."""

    def svd_in(dtype: np.dtype[Any], overwrite: bool) -> TallSVD:
        if A.dtype == dtype:
            return tall_svd(A, overwrite)
        with allocating(A.context, A.layout):
            converted = A.new(dtype=dtype, row_major=A.row_major)
        finish(transfer(Move(A, converted)))
        return tall_svd(converted, True)

    m, epsilon, double = A.shape[0], float(np.finfo(dtype).eps), np.result_type(dtype, np.float64)
    if cond is not None:
        return svd_in(dtype, overwrite), epsilon if cond < 0 else cond
    cond = m * float(np.finfo(double).eps)
    # With single precision's ε, a million rows would cut at a tenth of the largest value.
    if dtype != double:
        svd = svd_in(dtype, overwrite=False)
        if (svd.s > min(m * epsilon, epsilon**0.5) * svd.s.max(initial=0)).all():
            return svd, cond
        del svd
    return svd_in(double, overwrite), cond
