"""Operations that touch each entry once: copies, sums and norms."""

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

import commla
from benchmarks.operations.description import Operand, Operation, Problem, op, output, stored
from benchmarks.probes import Matrix, difference, row_sums

ORDS = {"F": "fro", "1": 1, "I": np.inf}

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


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def norm_residual(p: Problem, result: float, A: Matrix) -> float:
    if p.norm == "F":
        return relative_error(result, np.sqrt(row_sums(A.mapped(lambda x: abs(x) ** 2)).sum()))
    return relative_error(result, row_sums(op(A.mapped(abs), "T" if p.norm == "1" else "N")).max())


TABLE = [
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
