"""The singular value decomposition, and what follows from it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.matmul import matmul
from commla.algorithms.planning import new_matrix
from commla.algorithms.svd import singular_values, tall_svd
from commla.algorithms.trapezoid import mirror_lower
from commla.checks import Call
from commla.matrix import DistMatrix
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer


def svd(
    a: DistMatrix,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """Compute `a = U diag(s) Vh`, with orthonormal columns in U and rows in Vh.

    Parameters
    ----------
    a : (m, n) DistMatrix
    full_matrices : bool, optional
        Whether U and Vh are square. Otherwise they are (m, k) and (k, n), with k = min(m, n).
    compute_uv : bool, optional
        With False the result is `s` alone.
    overwrite_a : bool, optional
        Whether the memory of `a` may be reused.
    check_finite : bool, optional
        Whether to refuse infinities and NaNs before any work is done.
    lapack_driver : {"gesdd", "gesvd"}, optional
        Both mean the same method.

    Returns
    -------
    U : DistMatrix
    s : (k,) ndarray
        The singular values, falling, on every rank.
    Vh : DistMatrix

    Examples
    --------
    >>> U, s, Vh = commla.svd(commla.scatter([[3, 0], [0, -4], [0, 0]]), full_matrices=False)
    >>> U.shape, s.round(6), Vh.shape
    ((3, 2), array([4., 3.]), (2, 2))
    """
    with Call("svd", a) as call:
        A = call.matrix("a", a)
        if lapack_driver not in ("gesdd", "gesvd"):
            raise ValueError(f'lapack_driver must be "gesdd" or "gesvd", not "{lapack_driver}"')
        call.flags(full_matrices=full_matrices, compute_uv=compute_uv, overwrite_a=overwrite_a)
        side = max(A.shape)
        if compute_uv and full_matrices and side**2 * A.dtype.itemsize > call.context.total_memory:
            raise MemoryError(
                f"a factor of shape {(side, side)} does not fit: use full_matrices=False"
            )
        if check_finite:
            call.finite(A)
        A = call.overwritable(A) if overwrite_a else A
    is_wide = A.shape[0] < A.shape[1]
    A = A.H if is_wide else A
    if not compute_uv:
        return singular_values(A, overwrite_a)
    Q, small, s, V = tall_svd(A, overwrite_a, full=full_matrices)
    U, k = new_matrix(Q, Q.shape), len(s)
    matmul(Q[:, :k], small, U[:, :k])
    finish(transfer(Move(Q[:, k:], U[:, k:])))
    del Q, small
    left, right = (V, U.H) if is_wide else (U, V.H)
    results = [M if M is U else new_matrix(M, M.shape) for M in (left, right)]
    finish(
        transfer(*(Move(M, X) for M, X in zip((left, right), results, strict=True) if M is not X))
    )
    return DistMatrix(results[0]), s, DistMatrix(results[1])


def svdvals(a: DistMatrix, overwrite_a: bool = False, check_finite: bool = True) -> NDArray[Any]:
    """The singular values, falling, as a NumPy vector on every rank. See `svd`.

    Examples
    --------
    >>> commla.svdvals(commla.scatter([[3, 0], [0, -4]])).round(6)
    array([4., 3.])
    """
    return svd(a, compute_uv=False, overwrite_a=overwrite_a, check_finite=check_finite)


def polar(a: DistMatrix, side: str = "right") -> tuple[DistMatrix, DistMatrix]:
    """Compute `a = u p`, or `a = p u`, where `u` has orthonormal columns or rows.

    Parameters
    ----------
    a : (m, n) DistMatrix
    side : {"right", "left"}, optional
        Where `p` stands.

    Returns
    -------
    u : (m, n) DistMatrix
    p : DistMatrix
        Hermitian and positive semidefinite.

    Examples
    --------
    >>> u, p = commla.polar(commla.scatter([[0, -2], [3, 0]]))
    >>> p.diagonal().round(6)
    array([3., 2.])
    """
    with Call("polar", a) as call:
        call.matrix("a", a)
        if side not in ("right", "left"):
            raise ValueError("`side` must be either 'right' or 'left'")
        call.depends_on(side=side)
    U, s, Vh = svd(a, full_matrices=False)
    vectors = Vh.H if side == "right" else U
    p = (vectors * s[None]) @ vectors.H
    mirror_lower(p.view, conjugate=True)
    return U @ Vh, p


def pinv(
    a: DistMatrix,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    """The Moore-Penrose pseudo-inverse.

    Parameters
    ----------
    a : (m, n) DistMatrix
    atol, rtol : float, optional
        Singular values up to `atol` plus `rtol` times the largest count as zero. The defaults are
        0 and `max(m, n) ε`.
    return_rank : bool, optional
        Whether to return the number of the other singular values too.
    check_finite : bool, optional
        Whether to refuse infinities and NaNs before any work is done.

    Returns
    -------
    (n, m) DistMatrix
    rank : int
        Only with `return_rank`.

    Examples
    --------
    >>> inverse, rank = commla.pinv(commla.zeros((2, 4)) + 0.5, return_rank=True)
    >>> rank, round(inverse.max(), 6).item()
    (1, 0.25)
    """
    with Call("pinv", a) as call:
        A = call.matrix("a", a)
        atol = float(atol or 0)
        rtol = float(max(A.shape) * np.finfo(A.dtype).eps if rtol is None else rtol)
        if atol < 0 or rtol < 0:
            raise ValueError("atol and rtol values must be positive.")
        call.depends_on(atol=atol, rtol=rtol)
    U, s, Vh = svd(a, full_matrices=False, check_finite=check_finite)
    rank = int(np.count_nonzero(s > atol + rtol * s.max(initial=0)))
    inverse = (Vh[:rank].H / s[None, :rank]) @ U[:, :rank].H
    return (inverse, rank) if return_rank else inverse
