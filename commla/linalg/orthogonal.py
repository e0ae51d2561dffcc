"""The QR factorization, and least squares."""

from typing import Any

import numpy as np

from commla.algorithms import qr as qr_algorithm
from commla.algorithms.svd import tall_svd
from commla.arithmetic import as_given
from commla.checks import Call, shards_of
from commla.linalg.norms import norm
from commla.linalg.products import matmul
from commla.linalg.right_hand_side import RightHandSide
from commla.matrix import DistMatrix

DRIVERS = (None, "gelsd", "gelsy", "gelss")


def qr(
    a: DistMatrix,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[DistMatrix, ...]:
    """`(Q, R)` with `a = Q R`, at any condition number. R's diagonal is real and not negative.

    Q is square unless `mode="economic"`, which a tall matrix wants. `mode="r"` returns `(R,)`.
    There is no `pivoting` and no "raw" mode, and `lwork` has no effect.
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
    factors = qr_algorithm.qr(A, inner, mode != "r", overwrite_a, call.reserved_bytes)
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
    """`(x, residues, rank, s)`, where x is the shortest vector that minimizes `|b - a x|`.

    Singular values `s` below `cond` times the largest count as zero. `residues` holds the squared
    norm of each residual if `a` is tall and of full rank, and is empty otherwise. One rank takes
    the SVD of a triangle of order `min(a.shape)`, whatever the `lapack_driver`.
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
        cond = -1 if cond is None else float(cond)
        call.depends_on(cond=cond, lapack_driver=lapack_driver)
        call.flags(overwrite_a=overwrite_a)
        if check_finite:
            call.finite(A, B)
        if overwrite_a:
            A = call.apart(call.overwritable(A), B)
    if A.dtype != dtype:
        A, overwrite_a = DistMatrix(A).astype(dtype).shards, True
    svd = tall_svd(A if m >= n else A.H, overwrite_a, call.reserved_bytes)
    Q, U, V, rhs = map(DistMatrix, (svd.Q, svd.U, svd.V, B))
    cutoff = (np.finfo(dtype).eps if cond < 0 else cond) * svd.s.max(initial=0)
    rank = int(np.count_nonzero(svd.s > cutoff))
    U, s, V = U[:, :rank], svd.s[:rank, None], V[:, :rank]
    residues = np.empty(0, s.dtype)
    if m >= n:  # a = Q U s V^H
        projection = Q.H @ rhs
        x = V @ (U.H @ projection / s)
        if m > n and rank == n:
            residual = matmul(Q, projection, out=rhs.astype(dtype), alpha=-1, beta=1)
            residues = norm(residual, axis=0, check_finite=False) ** 2
            residues = residues[0] if np.ndim(b) == 1 else residues
    else:  # a = V s U^H Q^H
        x = Q @ (U @ (V.H @ rhs / s))
    x = x if shards_of(b) else as_given(x.shards, b)
    if lapack_driver == "gelsy":
        return x, np.empty(0, s.dtype), rank, None
    return x, residues, rank, svd.s
