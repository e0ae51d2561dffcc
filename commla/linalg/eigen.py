"""Eigenvalues and eigenvectors of symmetric and Hermitian matrices."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError

from commla.algorithms.cholesky import cholesky
from commla.algorithms.eigen.divide import Selection
from commla.algorithms.eigen.solver import (
    eigen_plan,
    eigenpairs,
    from_standard_form,
    to_standard_form,
)
from commla.algorithms.planning import allocating
from commla.checks import Call
from commla.layout.constructors import default_layout
from commla.matrix import DistMatrix
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView
from commla.tuning.flow import held_entries

DRIVERS = (None, "ev", "evd", "evr", "evx", "gv", "gvd", "gvx")


def eigh(
    a: DistMatrix,
    b: DistMatrix | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    subset_by_value: tuple[float, float] | None = None,
    driver: str | None = None,
) -> Any:
    """Solve `a v = w v`, or `a v = w b v`, for symmetric or Hermitian matrices.

    Parameters
    ----------
    a : (n, n) DistMatrix
    b : (n, n) DistMatrix, optional
        Positive definite.
    lower : bool, optional
        Whether to read the lower triangles, in place of the upper ones.
    eigvals_only : bool, optional
        Whether to leave out the eigenvectors, which take most of the time.
    overwrite_a, overwrite_b : bool, optional
        They have no effect: both matrices stay as they are.
    type : {1, 2, 3}, optional
        With `b`: solve `a v = w b v`, `a b v = w v` or `b a v = w v`.
    check_finite : bool, optional
        Whether to refuse infinities and NaNs in the triangles that are not read too.
    subset_by_index : (int, int), optional
        The first and the last of the rising eigenvalues that are wanted, counted from zero.
    subset_by_value : (float, float), optional
        Only the eigenvalues above the first number, and up to the second.
    driver : str, optional
        SciPy's names are accepted, and all mean the same method.

    Returns
    -------
    w : (k,) ndarray
        The eigenvalues, rising, on every rank.
    v : (n, k) DistMatrix
        Unless `eigvals_only`: their eigenvectors as columns, in the layout of `a` if k = n. They
        are orthonormal; with `b`, `v^H b v = I`, or for type 3 `v^H b^-1 v = I`.

    Raises
    ------
    LinAlgError
        If `b` is not positive definite.

    Examples
    --------
    >>> w, v = commla.eigh(commla.scatter([[2, 1], [1, 2]]))
    >>> w.round(6), v.shape
    (array([1., 3.]), (2, 2))
    """
    with Call("eigh", a, b) as call:
        given = [call.square("a", a), *([] if b is None else [call.square("b", b)])]
        if given[-1].shape != given[0].shape:
            raise ValueError(f"wrong b dimensions {given[-1].shape}, should be {given[0].shape}")
        if b is not None and type not in (1, 2, 3):
            raise ValueError('"type" keyword only accepts 1, 2, and 3.')
        if driver not in DRIVERS:
            raise ValueError(f'"{driver}" is unknown. Possible values are {DRIVERS}.')
        call.depends_on(type=1 if b is None else int(type))
        call.flags(lower=lower, eigvals_only=eigvals_only)
        select = _selection(call, given[0].shape[0], subset_by_index, subset_by_value)
        if check_finite:
            call.finite(*given)
        A, *metric = given if lower else [M.H for M in given]
        if metric:
            dtype = np.result_type(A.dtype, metric[0].dtype)
            entries = sum(int(held_entries(M.layout, M.context.size).max()) for M in given)
            copies = [M.new(dtype=dtype, row_major=M.row_major) for M in (A, *metric)]
            call.works_in_steps(*copies)
    if not metric:
        values, Z = eigenpairs(A, select, not eigvals_only)
        return values if Z is None else (values, DistMatrix(_delivered(Z, given[0])))
    with A.context.workspace.reserve(entries * dtype.itemsize):
        eigen_plan(copies[0], not eigvals_only)  # to be refused before the work
        finish(transfer(*map(Move, (A, *metric), copies)))
        C, L = copies
        if info := cholesky(L, L, False, None)[1]:
            raise LinAlgError(
                f"The leading minor of order {info} of B is not positive definite. The "
                "factorization of B could not be completed and no eigenvalues or eigenvectors "
                "were computed."
            )
        to_standard_form(C, L, type)
        values, Z = eigenpairs(C, select, not eigvals_only)
        if Z is None:
            return values
        Z = _delivered(Z, given[0])
        from_standard_form(Z, L, type)
    return values, DistMatrix(Z)


def eigvalsh(
    a: DistMatrix,
    b: DistMatrix | None = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    subset_by_value: tuple[float, float] | None = None,
    driver: str | None = None,
) -> NDArray[Any]:
    """The eigenvalues that `eigh` finds, without their vectors. The parameters are its own.

    Examples
    --------
    >>> commla.eigvalsh(commla.scatter([[2, 1], [1, 2]]), subset_by_value=(2, 5)).round(6)
    array([3.])
    """
    return eigh(
        a,
        b,
        lower=lower,
        eigvals_only=True,
        overwrite_a=overwrite_a,
        overwrite_b=overwrite_b,
        type=type,
        check_finite=check_finite,
        subset_by_index=subset_by_index,
        subset_by_value=subset_by_value,
        driver=driver,
    )


def _selection(call: Call, n: int, by_index: Any, by_value: Any) -> Selection:
    if by_index is not None and by_value is not None:
        raise ValueError("Either index or value subset can be requested.")
    if by_value is not None:
        low, high = call.facts["subset_by_value"] = tuple(map(float, by_value))
        if not low < high:
            raise ValueError(
                "Requested eigenvalue bounds are not valid. Valid range is (-inf, inf) and "
                f"low < high, but low={low}, high={high} is given"
            )
        return lambda values: slice(*values.searchsorted([low, high], "right").tolist())
    first, last = (0, n - 1) if by_index is None else map(operator.index, by_index)
    call.depends_on(subset_by_index=(first, last))
    if by_index is not None and not 0 <= first <= last < n:
        raise ValueError(
            f"Requested eigenvalue indices are not valid. Valid range is [0, {n - 1}] and "
            f"start <= end, but start={first}, end={last} is given"
        )
    return lambda _: slice(first, last + 1)


def _delivered(Z: MatrixView, A: MatrixView) -> MatrixView:
    """In the layout of the caller's matrix, if they have one shape."""
    layout = A.layout if Z.shape == A.shape else default_layout(Z.shape, A.context.size)
    with allocating(A.context, layout):
        result = Z.new(layout)
    finish(transfer(Move(Z, result)))
    return result
