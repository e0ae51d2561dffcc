"""QR, least squares and the truncated SVD."""

from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import aslinearoperator, svds

import commla
from benchmarks.operations.description import IN_PLACE, INTO_B, Operand, Operation, Problem, output
from benchmarks.probes import Matrix, difference, gain, identity, magnitude

SINGULAR_VALUES = 6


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


TABLE = [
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
