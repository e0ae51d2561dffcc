"""Products, and operations that touch each entry once: how each library spells them."""

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

import commla
from benchmarks.cases import INTO_B, Operand, Operation, Problem, dominant, op, output, stored
from benchmarks.probes import Matrix, backward_error, difference, row_sums

SQUARE_FLAT_TALL_LONG = ((1, 1, 1), (2, 2, 1 / 8), (8, 1 / 4, 1 / 4), (1 / 4, 1 / 4, 8))
SQUARE_FLAT_LONG = ((1, 1), (2, 1 / 8), (1 / 4, 8))
MANY_ONE_FEW_COLUMNS = ((1, 1), (1, 0), (1, 1 / 8))
ORDS = {"F": "fro", "1": 1, "I": np.inf}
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


PRODUCTS = [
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

one_pass = partial(Operation, sizes="mn", shapes=((1, 1), (4, 1 / 4), (1 / 4, 4)), flops=None)


def source_and_output(p: Problem) -> list[Operand]:
    return [stored(p.m, p.n, p.trans), output(p.m, p.n)]


def source_alone(p: Problem) -> list[Operand]:
    return [Operand((p.m, p.n))]


def numpy_op(a: Any, trans: str) -> Any:
    return a if trans == "N" else a.T if trans == "T" else a.T.conj()


def numpy_copy(a: Any, out: Any) -> Any:
    np.copyto(out, a)
    return out


def numpy_tradd(p: Problem, a: Any, b: Any) -> Any:
    kept = np.tri(p.m, p.n, dtype=bool) if p.lower else np.tri(p.n, p.m, dtype=bool).T
    return np.add(b, numpy_op(a, p.trans), out=b, where=kept)


def tradd_residual(p: Problem, result: Matrix, A: Matrix, B: Matrix) -> float:
    return difference(result, B + op(A.triangle(p.lower == (p.trans == "N")), p.trans))


def mpi_allreduce(comm: Any, x: Any, out: Any) -> Any:
    comm.Allreduce(x, out)
    return out


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def norm_residual(p: Problem, result: float, A: Matrix) -> float:
    if p.norm == "F":
        return relative_error(result, np.sqrt(row_sums(A.mapped(lambda x: abs(x) ** 2)).sum()))
    return relative_error(result, row_sums(op(A.mapped(abs), "T" if p.norm == "1" else "N")).max())


ONE_PASS = [
    one_pass(
        "gemr2d",
        operands=source_and_output,
        native=lambda p, A, B: commla.transform(A, B),
        scalapack="gemr2d m n A B ictxt -> B",
        scipy=lambda p, a, b: numpy_copy(a, b),
        residual=lambda p, result, A, _: difference(result, A),
    ),
    one_pass(
        "tran",
        operands=lambda p: [Operand((p.n, p.m)), output(p.m, p.n)],
        native=lambda p, A, B: commla.transform(A.T, B),
        scalapack="tran|tranu m n 1.0 A 0.0 B -> B",
        scipy=lambda p, a, b: numpy_copy(a.T, b),
        residual=lambda p, result, A, _: difference(result, A.T),
    ),
    one_pass(
        "geadd",
        options={"trans": "NTC"},
        operands=source_and_output,
        native=lambda p, A, B: commla.transform(op(A, p.trans), B, beta=1),
        scalapack="geadd trans m n 1.0 A 1.0 B -> B",
        scipy=lambda p, a, b: np.add(b, numpy_op(a, p.trans), out=b),
        residual=lambda p, result, A, B: difference(result, op(A, p.trans) + B),
    ),
    one_pass(
        "tradd",
        options={"uplo": "LU", "trans": "NT"},
        shapes=((1, 1),),
        operands=source_and_output,
        native=lambda p, A, B: commla.transform_triangle(op(A, p.trans), B, lower=p.lower, beta=1),
        scalapack="tradd uplo trans m n 1.0 A 1.0 B -> B",
        scipy=numpy_tradd,
        residual=tradd_residual,
    ),
    one_pass(
        "lange",
        options={"norm": "".join(ORDS)},
        operands=source_alone,
        native=lambda p, A: commla.norm(A, ORDS[p.norm], check_finite=False),
        scalapack="lange norm m n A work -> value",
        scipy=lambda p, a: linalg.norm(a, ORDS[p.norm], check_finite=False),
        residual=norm_residual,
    ),
    one_pass(
        "square",
        operands=source_and_output,
        native=lambda p, A, B: np.square(A, out=B),
        scalapack=None,
        scipy=lambda p, a, b: np.square(a, out=b),
        residual=lambda p, result, A, _: difference(result, A.mapped(np.square)),
        native_only=True,
    ),
    one_pass(
        "sum",
        operands=source_alone,
        native=lambda p, A: A.sum(axis=1),
        scalapack=None,
        scipy=lambda p, a: a.sum(axis=1),
        residual=lambda p, result, A: relative_error(result, row_sums(A)),
        native_only=True,
    ),
    one_pass(
        "tril",
        operands=source_alone,
        native=lambda p, A: commla.tril(A),
        scalapack=None,
        scipy=lambda p, a: np.tril(a),
        residual=lambda p, result, A: difference(result, A.triangle(lower=True)),
        native_only=True,
    ),
]

# Each rank's vector is one column of a matrix, so the result is that matrix's row sums.
ALLREDUCE = Operation(
    "allreduce",
    sizes="n",
    shapes=(),
    operands=lambda p: [Operand((p.n, p.ranks)), output(p.n, p.ranks)],
    flops=None,
    native=lambda p, x, out: commla.collectives.allreduce(x, out=out),
    scalapack=None,
    scipy=None,
    mpi=mpi_allreduce,
    residual=lambda p, result, A, _: relative_error(result, row_sums(A)),
    native_only=True,
)

TABLE = [*PRODUCTS, *ONE_PASS, ALLREDUCE]
