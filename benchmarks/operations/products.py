"""The level 3 BLAS."""

from functools import partial
from typing import Any

from scipy import linalg

import commla
from benchmarks.operations.description import (
    INTO_B,
    Operand,
    Operation,
    Problem,
    dominant,
    op,
    output,
    stored,
)
from benchmarks.probes import Matrix, backward_error, difference

SQUARE_FLAT_TALL_LONG = ((1, 1, 1), (2, 2, 1 / 8), (8, 1 / 4, 1 / 4), (1 / 4, 1 / 4, 8))
SQUARE_FLAT_LONG = ((1, 1), (2, 1 / 8), (1 / 4, 8))
MANY_ONE_FEW_COLUMNS = ((1, 1), (1, 0), (1, 1 / 8))
TRIANGLE_OPTIONS = {"side": "LR", "uplo": "LU", "trans": "NTC", "diag": "NU"}


def symmetric_product(name: str, *, conjugate: bool) -> Operation:
    def native(p: Problem, A: Any, B: Any, C: Any) -> Any:
        a, b, c = (A, B, C) if p.left else (A.T, B.T, C.T)
        commla.matmul_symmetric(a, b, lower=p.lower == p.left, conjugate=conjugate, out=c)
        return C

    def residual(p: Problem, result: Matrix, A: Matrix, B: Matrix, _: Matrix) -> float:
        a = A.mirrored(p.lower, conjugate=conjugate)
        return difference(result, a @ B if p.left else B @ a)

    return Operation(
        name,
        sizes="nk",
        options={"side": "LR", "uplo": "LU"},
        prefixes="cz" if conjugate else "sdcz",
        shapes=((1, 1), (1, 1 / 8), (1 / 4, 8)),
        operands=lambda p: [dominant(p.n), Operand((p.rows, p.cols)), output(p.rows, p.cols)],
        flops=lambda p: 2 * p.n**2 * p.k,
        native=native,
        scalapack=f"{name} side uplo rows cols 1.0 A B 0.0 C -> C",
        scipy=lambda p, a, b, c: p.routine(name)(
            1, a, b, c=c, side=not p.left, lower=p.lower, overwrite_c=True
        ),
        residual=residual,
    )


def triangle_update(name: str, factors: str, *, conjugate: bool) -> Operation:
    """A rank-k update from the factor "A", or a rank-2k update from "A B"."""
    count, flip = len(factors.split()), "C" if conjugate else "T"
    update = commla.rank_k_update if count == 1 else commla.rank_2k_update

    def native(p: Problem, *operands: Any) -> Any:
        inputs = [op(X, p.trans) for X in operands[:-1]]
        return update(*inputs, operands[-1], lower=p.lower, conjugate=conjugate)

    def residual(p: Problem, result: Matrix, *operands: Matrix) -> float:
        product = op(operands[0], p.trans) @ op(op(operands[-2], p.trans), flip)
        expected = product if count == 1 else product + op(product, flip)
        return difference(result.mirrored(p.lower, conjugate=conjugate), expected)

    return Operation(
        name,
        sizes="nk",
        options={"uplo": "LU", "trans": "N" + flip},
        prefixes="cz" if conjugate else "sdcz",
        shapes=SQUARE_FLAT_LONG,
        operands=lambda p: [*[stored(p.n, p.k, p.trans)] * count, output(p.n, p.n)],
        flops=lambda p: count * p.n**2 * p.k,
        native=native,
        scalapack=f"{name} uplo trans n k 1.0 {factors} 0.0 {'ABC'[count]} -> {'ABC'[count]}",
        scipy=lambda p, *x: p.routine(name)(
            1, *x[:-1], c=x[-1], trans=p.trans_code, lower=p.lower, overwrite_c=True
        ),
        residual=residual,
    )


def from_the_left(p: Problem, A: Any, B: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The triangle, the columns and the keywords of a native call: B A is (Aᵀ Bᵀ)ᵀ."""
    a, lower = op(A, p.trans), p.lower == (p.trans == "N")
    a, b, lower = (a, B, lower) if p.left else (a.T, B.T, not lower)
    return a, b, {"lower": lower, "unit_diagonal": p.unit, "out": b}


def native_trmm(p: Problem, A: Any, B: Any) -> Any:
    a, b, keywords = from_the_left(p, A, B)
    commla.matmul_triangular(a, b, **keywords)
    return B


def native_trsm(p: Problem, A: Any, B: Any) -> Any:
    a, b, keywords = from_the_left(p, A, B)
    commla.solve_triangular(a, b, check_finite=False, **keywords)
    return B


def blas_triangular(name: str, p: Problem, a: Any, b: Any) -> Any:
    options = {"side": not p.left, "lower": p.lower, "trans_a": p.trans_code, "diag": p.unit}
    return p.routine(name)(1, a, b, overwrite_b=True, **options)


def scipy_trsm(p: Problem, a: Any, b: Any) -> Any:
    if not p.left:
        return blas_triangular("trsm", p, a, b)
    return linalg.solve_triangular(a, b, p.trans_code, p.lower, p.unit, **INTO_B)


def trmm_residual(p: Problem, result: Matrix, A: Matrix, B: Matrix) -> float:
    a = op(A.triangle(p.lower, unit=p.unit), p.trans)
    return difference(result, a @ B if p.left else B @ a)


def trsm_residual(p: Problem, X: Matrix, A: Matrix, B: Matrix) -> float:
    a = op(A.triangle(p.lower, unit=p.unit), p.trans)
    return backward_error(a, X, B) if p.left else backward_error(a.T, X.T, B.T)


TABLE = [
    Operation(
        "gemm",
        sizes="mnk",
        options={"trans": "NTC", "transb": "NTC"},
        shapes=SQUARE_FLAT_TALL_LONG,
        operands=lambda p: [
            stored(p.m, p.k, p.trans),
            stored(p.k, p.n, p.transb),
            output(p.m, p.n),
        ],
        flops=lambda p: 2 * p.m * p.n * p.k,
        native=lambda p, A, B, C: commla.matmul(op(A, p.trans), op(B, p.transb), out=C),
        scalapack="gemm trans transb m n k 1.0 A B 0.0 C -> C",
        scipy=lambda p, a, b, c: p.routine("gemm")(
            1, a, b, c=c, trans_a=p.trans_code, trans_b="NTC".index(p.transb), overwrite_c=True
        ),
        residual=lambda p, result, A, B, _: difference(result, op(A, p.trans) @ op(B, p.transb)),
    ),
    symmetric_product("symm", conjugate=False),
    symmetric_product("hemm", conjugate=True),
    triangle_update("syrk", "A", conjugate=False),
    triangle_update("herk", "A", conjugate=True),
    triangle_update("syr2k", "A B", conjugate=False),
    triangle_update("her2k", "A B", conjugate=True),
    Operation(
        "trmm",
        sizes="nk",
        options=TRIANGLE_OPTIONS,
        shapes=MANY_ONE_FEW_COLUMNS,
        operands=lambda p: [dominant(p.n), output(p.rows, p.cols)],
        flops=lambda p: p.n**2 * p.k,
        native=native_trmm,
        scalapack="trmm side uplo trans diag rows cols 1.0 A B -> B",
        scalapack_for_vector="trmv uplo trans diag n A B 1 -> B",
        scipy=partial(blas_triangular, "trmm"),
        residual=trmm_residual,
    ),
    Operation(
        "trsm",
        sizes="nk",
        options=TRIANGLE_OPTIONS,
        shapes=MANY_ONE_FEW_COLUMNS,
        operands=lambda p: [dominant(p.n), output(p.rows, p.cols)],
        flops=lambda p: p.n**2 * p.k,
        native=native_trsm,
        scalapack="trsm side uplo trans diag rows cols 1.0 A B -> B",
        scalapack_for_vector="trsv uplo trans diag n A B 1 -> B",
        scipy=scipy_trsm,
        residual=trsm_residual,
    ),
]
