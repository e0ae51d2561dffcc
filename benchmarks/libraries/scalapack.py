"""The operations in ScaLAPACK."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.binding import Scalapack
from benchmarks.cases import Operation
from benchmarks.operands import Indices, Part


def prepare(library: Scalapack, operation: Operation, parts: list[Part]) -> Callable[[], Any]:
    a, out = parts[0], parts[-1]
    m, n = out.shape
    # A failure shows in the residual, so nothing reads info.
    info = np.zeros(1, dtype=np.intc)
    ipiv = np.zeros(len(a.rows) + a.layout.block, dtype=np.intc)
    bind = library.bind
    match operation:
        case "matmul" | "matmul_t":
            b, trans = parts[1], "T" if operation == "matmul_t" else "N"
            return bind("pdgemm", trans, "N", m, n, b.shape[0], 1.0, a, b, 0.0, out)
        case "cholesky":
            return bind("pdpotrf", "L", n, a, info)
        case "lu":
            pdgetrf = bind("pdgetrf", m, n, a, ipiv, info)

            def factor() -> Indices:
                pdgetrf()
                return ipiv[: len(a.rows)].astype(np.intp) - 1

            return factor
        case "solve_triangular" if n == 1:
            return bind("pdtrsv", "L", "N", "N", m, a, out, 1)
        case "solve_triangular":
            return bind("pdtrsm", "L", "L", "N", "N", m, n, 1.0, a, out)
        case "cho_solve":
            cholesky = a.copy()
            bind("pdpotrf", "L", m, cholesky, info)()
            return bind("pdpotrs", "L", m, n, cholesky, out, info)
        case "lu_solve":
            lu = a.copy()
            bind("pdgetrf", m, m, lu, ipiv, info)()
            return bind("pdgetrs", "N", m, n, lu, ipiv, out, info)
        case "solve":
            return bind("pdgesv", m, n, a, ipiv, out, info)
        case "redistribute":
            return bind("pdgemr2d", m, n, a, out, library.context(a.layout.grid))
        case "transpose":
            return bind("pdtran", m, n, 1.0, a, 0.0, out)
