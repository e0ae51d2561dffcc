"""Products and sums that read, or change, only one triangle of a matrix.

`lower` names that triangle. With `conjugate` a matrix is Hermitian, and without it symmetric.
"""

import operator
from typing import Any

import numpy as np

from commla.algorithms import syrk
from commla.algorithms.trapezoid import transfer_lower
from commla.algorithms.trmm import multiply_triangular, symmetric_product
from commla.algorithms.trsm import Triangle
from commla.checks import Call
from commla.matrix import DistMatrix, wrap
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView


def rank_k_update(
    a: DistMatrix,
    out: DistMatrix,
    *,
    lower: bool = False,
    conjugate: bool = True,
    alpha: complex = 1,
    beta: complex = 0,
) -> DistMatrix:
    """`out = alpha a a^H + beta out` in one triangle: BLAS's herk and syrk. Returns `out`."""
    with Call("rank_k_update", a, out) as call:
        A = call.matrix("a", a)
        keywords = _keywords(call, lower, conjugate, alpha, beta, real=("alpha", "beta"))
        C = _output(call, out, (A.shape[0], A.shape[0]), keywords, A)
        A = call.apart(A, C)
    syrk.rank_k_update(A, C, **keywords)
    return out


def rank_2k_update(
    a: DistMatrix,
    b: DistMatrix,
    out: DistMatrix,
    *,
    lower: bool = False,
    conjugate: bool = True,
    alpha: complex = 1,
    beta: complex = 0,
) -> DistMatrix:
    """`out = alpha a b^H + (alpha a b^H)^H + beta out` in one triangle: her2k and syr2k."""
    with Call("rank_2k_update", a, b, out) as call:
        A, B = call.matrix("a", a), call.matrix("b", b)
        if A.shape != B.shape:
            raise ValueError(f"a and b must have one shape, got {A.shape} and {B.shape}")
        keywords = _keywords(call, lower, conjugate, alpha, beta, real=("beta",))
        C = _output(call, out, (A.shape[0], A.shape[0]), keywords, A, B)
        A, B = call.apart(A, C), call.apart(B, C)
    syrk.rank_2k_update(A, B, C, **keywords)
    return out


def matmul_symmetric(
    a: DistMatrix,
    b: DistMatrix,
    *,
    lower: bool = False,
    conjugate: bool = True,
    out: DistMatrix | None = None,
    alpha: complex = 1,
    beta: complex = 0,
) -> DistMatrix:
    """`out = alpha a b + beta out` from one triangle of `a`: BLAS's hemm and symm."""
    with Call("matmul_symmetric", a, b, out) as call:
        A, B = _factors(call, a, b)
        keywords = _keywords(call, lower, conjugate, alpha, beta)
        if out is None and keywords["beta"] != 0:
            raise ValueError("beta scales out, but no out was given")
        C = _result(call, out, keywords, A, B)
        A, B = call.apart(A, C), call.apart(B, C)
        call.works_in_steps(A, C)
    symmetric_product(A, B, C, **keywords)
    return wrap(C, out)


def matmul_triangular(
    a: DistMatrix,
    b: DistMatrix,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    out: DistMatrix | None = None,
    alpha: complex = 1,
) -> DistMatrix:
    """`alpha a b` with one triangle of `a`: BLAS's trmm. `out` may be `b` itself."""
    with Call("matmul_triangular", a, b, out) as call:
        A, B = _factors(call, a, b)
        call.flags(lower=lower, unit_diagonal=unit_diagonal, in_place=out is b)
        alpha = call.scalar("alpha", alpha)
        X = _result(call, out, {"alpha": alpha, "beta": 0}, A, B)
        A, B = call.apart(A, X), call.apart(B, X, may_coincide=True)
        call.works_in_steps(A, X)
    if out is not b:
        finish(transfer(Move(B, X)))
    triangle = Triangle(A, bool(lower), bool(unit_diagonal))
    multiply_triangular(triangle, X, alpha)
    return wrap(X, out)


def transform_triangle(
    a: DistMatrix,
    out: DistMatrix,
    *,
    lower: bool = False,
    k: int = 0,
    alpha: complex = 1,
    beta: complex = 0,
) -> DistMatrix:
    """`transform`, for the entries that NumPy's `triu(a, k)`, or `tril` if `lower`, would keep."""
    with Call("transform_triangle", a, out) as call:
        A = call.matrix("a", a)
        keywords = _keywords(call, lower, False, alpha, beta)
        call.depends_on(k=(k := operator.index(k)))
        C = _output(call, out, A.shape, keywords, A)
        A = call.apart(A, C)
    ends = (A, C) if lower else (A.T, C.T)
    transfer_lower(*ends, k if lower else -k, keywords["alpha"], keywords["beta"])
    return out


def _factors(call: Call, a: DistMatrix, b: DistMatrix) -> tuple[MatrixView, MatrixView]:
    A, B = call.square("a", a), call.matrix("b", b)
    if A.shape[1] != B.shape[0]:
        raise ValueError(f"shapes of a {A.shape} and b {B.shape} do not align")
    return A, B


def _keywords(
    call: Call,
    lower: bool,
    conjugate: bool,
    alpha: complex,
    beta: complex,
    real: tuple[str, ...] = (),
) -> dict[str, Any]:
    """The checked keywords; the `real` scalars would otherwise spoil a Hermitian result."""
    call.flags(lower=lower, conjugate=conjugate)
    scalars = {"alpha": call.scalar("alpha", alpha), "beta": call.scalar("beta", beta)}
    for name in real if conjugate else ():
        if scalars[name].imag:
            raise ValueError(f"{name} must be real for a Hermitian result, got {scalars[name]}")
    return {"lower": bool(lower), "conjugate": bool(conjugate), **scalars}


def _dtype(keywords: dict[str, Any], operands: tuple[MatrixView, ...]) -> np.dtype[Any]:
    return np.result_type(*(M.dtype for M in operands), keywords["alpha"], keywords["beta"])


def _output(
    call: Call,
    out: DistMatrix,
    shape: tuple[int, int],
    keywords: dict[str, Any],
    *operands: MatrixView,
) -> MatrixView:
    return call.output(out, shape, _dtype(keywords, operands))


def _result(
    call: Call, out: DistMatrix | None, keywords: dict[str, Any], A: MatrixView, B: MatrixView
) -> MatrixView:
    """`out`, or else a new matrix in the layout of B."""
    if out is None:
        return B.new(dtype=_dtype(keywords, (A, B)), row_major=B.row_major)
    return _output(call, out, B.shape, keywords, A, B)
