"""Factorizations, solves and inverses: how each library spells them.

A routine that starts from factors gets a dominant matrix's triangles, which take no time to make.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import aslinearoperator, svds

import commla
from benchmarks.blas import MANY_ONE_FEW_COLUMNS
from benchmarks.cases import IN_PLACE, INTO_B, Operand, Operation, Problem, dominant, op, output
from benchmarks.probes import (
    Matrix,
    backward_error,
    difference,
    gain,
    identity,
    inverse_error,
    magnitude,
    row_swaps,
)

SQUARE = ((1,),)
SINGULAR_VALUES = 6
UPLO = {"uplo": "LU"}
GETRI = "getri n A ipiv work lwork iwork liwork info -> A"

aligned = partial(Operation, scalapack_takes_offsets=False)


def from_cholesky(p: Problem, factor: Matrix) -> Any:
    triangle = factor.triangle(p.lower)
    return triangle @ triangle.H if p.lower else triangle.H @ triangle


def from_lu(factors: Matrix, pivots: Any) -> Any:
    return row_swaps(pivots, factors.shape[0]).T @ factors.lower_times_upper()


def scipy_getri(p: Problem, a: Any) -> Any:
    lwork = int(p.routine("getri_lwork")(p.n)[0].real)
    return p.routine("getri")(a, p.pivots, lwork=lwork, overwrite_lu=True)[0]


def slogdet_residual(p: Problem, result: Any, A: Matrix) -> float:
    """The determinant of 2 I + u vᵀ is 2ⁿ (1 + vᵀu / 2)."""
    sign, logarithm = result
    rest = 1 + (A.diagonal_entries() - 2).sum() / 2
    expected = p.n * np.log(2) + np.log(abs(rest))
    return float(abs(logarithm / expected - 1) + abs(sign - rest / abs(rest)) / p.n)


POSV = aligned(
    "posv",
    sizes="nk",
    options=UPLO,
    shapes=MANY_ONE_FEW_COLUMNS,
    operands=lambda p: [dominant(p.n, written=True), output(p.n, p.k)],
    flops=lambda p: p.n**3 / 3 + 2 * p.n**2 * p.k,
    native=lambda p, A, B: commla.solve(A, B, p.lower, assume_a="pos", out=B, **IN_PLACE),
    scalapack="posv uplo n k A B info -> B",
    scipy=lambda p, a, b: linalg.solve(a, b, p.lower, assume_a="pos", **IN_PLACE | INTO_B),
    residual=lambda p, X, A, B: backward_error(A.mirrored(p.lower), X, B),
)
GESV = aligned(
    "gesv",
    sizes="nk",
    shapes=MANY_ONE_FEW_COLUMNS,
    operands=lambda p: [output(p.n, p.n), output(p.n, p.k)],
    flops=lambda p: 2 * p.n**3 / 3 + 2 * p.n**2 * p.k,
    native=lambda p, A, B: commla.solve(A, B, out=B, **IN_PLACE),
    scalapack="gesv n k A ipiv B info -> B",
    scipy=lambda p, a, b: linalg.solve(a, b, assume_a="gen", **IN_PLACE | INTO_B),
    residual=lambda p, X, A, B: backward_error(A, X, B),
)


def mixed(solver: Operation, assume_a: str) -> Operation:
    """The peers and the limit stay in full precision. It has no shapes, so no sweep draws it."""
    return replace(
        solver,
        name=f"{solver.name}_mixed",
        shapes=(),
        native=lambda p, A, B: commla.solve(
            A, B, p.lower, assume_a=assume_a, check_finite=False, precision="mixed"
        ),
        native_only=True,
    )


SYSTEMS = [
    aligned(
        "potrf",
        sizes="n",
        options=UPLO,
        shapes=SQUARE,
        operands=lambda p: [dominant(p.n, written=True)],
        flops=lambda p: p.n**3 / 3,
        native=lambda p, A: commla.cho_factor(A, p.lower, check_finite=False, out=A).c,
        scalapack="potrf uplo n A info -> A",
        scipy=lambda p, a: linalg.cho_factor(a, p.lower, **IN_PLACE)[0],
        residual=lambda p, factor, A: difference(from_cholesky(p, factor), A.mirrored(p.lower)),
    ),
    aligned(
        "potrs",
        sizes="nk",
        options=UPLO,
        shapes=MANY_ONE_FEW_COLUMNS,
        operands=lambda p: [dominant(p.n), output(p.n, p.k)],
        flops=lambda p: 2 * p.n**2 * p.k,
        native=lambda p, A, B: commla.cho_solve((A, p.lower), B, check_finite=False, out=B),
        scalapack="potrs uplo n k A B info -> B",
        scipy=lambda p, a, b: linalg.cho_solve((a, p.lower), b, **INTO_B),
        residual=lambda p, X, A, B: backward_error(from_cholesky(p, A), X, B),
    ),
    POSV,
    aligned(
        "potri",
        sizes="n",
        options=UPLO,
        shapes=SQUARE,
        operands=lambda p: [dominant(p.n, written=True)],
        flops=lambda p: 2 * p.n**3 / 3,
        native=None,
        scalapack="potri uplo n A info -> A",
        scipy=lambda p, a: p.routine("potri")(a, lower=p.lower, overwrite_c=True)[0],
        residual=lambda p, X, A: inverse_error(from_cholesky(p, A), X.mirrored(p.lower)),
    ),
    aligned(
        "getrf",
        sizes="mn",
        shapes=((1, 1), (4, 1 / 4), (1, 1), (1 / 2, 2)),
        operands=lambda p: [output(p.m, p.n)],
        flops=lambda p: min(p.m, p.n) ** 2 * (max(p.m, p.n) - min(p.m, p.n) / 3),
        native=lambda p, A: commla.lu_factor(A, check_finite=False, out=A),
        scalapack="getrf m n A ipiv info -> A ipiv",
        scipy=lambda p, a: linalg.lu_factor(a, **IN_PLACE),
        residual=lambda p, factors, A: difference(from_lu(*factors), A),
    ),
    aligned(
        "getrs",
        sizes="nk",
        options={"trans": "NTC"},
        shapes=MANY_ONE_FEW_COLUMNS,
        operands=lambda p: [dominant(p.n), output(p.n, p.k)],
        flops=lambda p: 2 * p.n**2 * p.k,
        native=lambda p, A, B: commla.lu_solve(
            (A, p.pivots), B, p.trans_code, check_finite=False, out=B
        ),
        scalapack="getrs trans n k A ipiv B info -> B",
        scipy=lambda p, a, b: linalg.lu_solve((a, p.pivots), b, p.trans_code, **INTO_B),
        residual=lambda p, X, A, B: backward_error(op(from_lu(A, p.pivots), p.trans), X, B),
    ),
    GESV,
    aligned(
        "getri",
        sizes="n",
        shapes=SQUARE,
        operands=lambda p: [dominant(p.n, written=True)],
        flops=lambda p: 4 * p.n**3 / 3,
        native=None,
        scalapack=GETRI,
        scipy=scipy_getri,
        residual=lambda p, X, A: inverse_error(from_lu(A, p.pivots), X),
    ),
    aligned(
        "trtri",
        sizes="n",
        options={"uplo": "LU", "diag": "NU"},
        shapes=SQUARE,
        operands=lambda p: [dominant(p.n, written=True)],
        flops=lambda p: p.n**3 / 3,
        native=None,
        scalapack="trtri uplo diag n A info -> A",
        scipy=lambda p, a: p.routine("trtri")(a, p.lower, p.unit, overwrite_c=True)[0],
        residual=lambda p, X, A: inverse_error(
            A.triangle(p.lower, unit=p.unit), X.triangle(p.lower, unit=p.unit)
        ),
    ),
    aligned(
        "inv",
        sizes="n",
        shapes=SQUARE,
        operands=lambda p: [output(p.n, p.n)],
        flops=lambda p: 2 * p.n**3,
        native=lambda p, A: commla.inv(A, **IN_PLACE),
        scalapack=f"getrf n n A ipiv info; {GETRI}",
        scipy=lambda p, a: linalg.inv(a, **IN_PLACE),
        residual=lambda p, X, A: inverse_error(A, X),
        native_only=True,
    ),
    Operation(
        "slogdet",
        sizes="n",
        shapes=SQUARE,
        operands=lambda p: [Operand((p.n, p.n), "rank one")],
        flops=lambda p: 2 * p.n**3 / 3,
        native=lambda p, A: commla.slogdet(A),
        scalapack=None,
        scipy=lambda p, a: np.linalg.slogdet(a),
        residual=slogdet_residual,
        native_only=True,
    ),
    mixed(GESV, "gen"),
    mixed(POSV, "pos"),
]


def qr_flops(p: Problem) -> float:
    return 2 * p.n**2 * (p.m - p.n / 3)


def qr_residual(p: Problem, result: Any, A: Matrix) -> float:
    """ScaLAPACK's Q has overwritten its R."""
    Q, R = result if isinstance(result, tuple) else (result, result.H @ A)
    return difference(Q.H @ Q, identity(p.n, p.n)) + difference(Q @ R, A)


def lstsq_residual(p: Problem, result: Matrix, A: Matrix, B: Matrix) -> float:
    """The normal equations. ScaLAPACK leaves the solution in the first rows of B."""
    X = identity(p.n, result.shape[0]) @ result
    return magnitude(A.H @ (A @ X - B)) / (gain(A) * magnitude(B))


def svds_residual(p: Problem, result: Any, A: Matrix) -> float:
    U, s, Vh = result
    scaled = U @ aslinearoperator(np.diag(s))
    return difference(A @ Vh.H, scaled) + difference(U.H @ U, identity(len(s), len(s)))


ORTHOGONAL = [
    Operation(
        "qr",
        sizes="mn",
        shapes=((16, 1 / 16), (4, 1 / 4), (1, 1)),
        operands=lambda p: [output(p.m, p.n)],
        flops=lambda p: 2 * qr_flops(p),
        native=lambda p, A: commla.qr(A, mode="economic", **IN_PLACE),
        scalapack="geqrf m n A tau work lwork info; orgqr|ungqr m n n A tau work lwork info -> A",
        scipy=lambda p, a: linalg.qr(a, mode="economic", **IN_PLACE),
        residual=qr_residual,
        scalapack_takes_offsets=False,
        native_only=True,
    ),
    Operation(
        "lstsq",
        sizes="mnk",
        shapes=((16, 1 / 16, 0), (8, 1 / 8, 1 / 32)),
        operands=lambda p: [output(p.m, p.n), output(p.m, p.k)],
        flops=lambda p: qr_flops(p) + 4 * p.m * p.n * p.k,
        native=lambda p, A, B: commla.lstsq(A, B, **IN_PLACE | INTO_B)[0],
        scalapack="gels trans m n k A B work lwork info -> B",
        scipy=lambda p, a, b: linalg.lstsq(a, b, **IN_PLACE | INTO_B)[0],
        residual=lstsq_residual,
        scalapack_takes_offsets=False,
        native_only=True,
    ),
    Operation(
        "svds",
        sizes="mn",
        shapes=((1, 1), (2, 1 / 2)),
        operands=lambda p: [Operand((p.m, p.n), "graded")],
        flops=None,
        native=lambda p, A: commla.svds(A, SINGULAR_VALUES),
        scalapack=None,
        scipy=lambda p, a: svds(a, SINGULAR_VALUES),
        residual=svds_residual,
        native_only=True,
    ),
]

TABLE = [*SYSTEMS, *ORTHOGONAL]
