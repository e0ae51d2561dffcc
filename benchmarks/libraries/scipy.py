"""The operations in SciPy and NumPy, on whole matrices and in place where they allow it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from benchmarks.cases import Operation
from benchmarks.operands import Part


def prepare(operation: Operation, parts: list[Part]) -> Callable[[], Any]:
    a, out = parts[0].local, parts[-1].local
    into_a: dict[str, Any] = {"overwrite_a": True, "check_finite": False}
    into_b: dict[str, Any] = {"overwrite_b": True, "check_finite": False}
    match operation:
        case "matmul" | "matmul_t":
            b, transpose = parts[1].local, operation == "matmul_t"
            return partial(linalg.blas.dgemm, 1.0, a, b, c=out, trans_a=transpose, overwrite_c=True)
        case "cholesky":
            return partial(linalg.cho_factor, a, lower=True, **into_a)
        case "lu":
            return partial(linalg.lu_factor, a, **into_a)
        case "solve_triangular":
            return partial(linalg.solve_triangular, a, out, lower=True, **into_b)
        case "cho_solve":
            # Out of place, SciPy may return a C-ordered factor, which every solve would then copy.
            cholesky = linalg.cho_factor(a.copy(order="F"), lower=True, **into_a)
            return partial(linalg.cho_solve, cholesky, out, **into_b)
        case "lu_solve":
            return partial(linalg.lu_solve, linalg.lu_factor(a), out, **into_b)
        case "solve":
            return partial(linalg.solve, a, out, assume_a="gen", **(into_a | into_b))
        case "redistribute":
            return partial(np.copyto, out, a)
        case "transpose":
            return partial(np.copyto, out, a.T)
