"""The operations in commla, in place in the caller's arrays as ScaLAPACK's are."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import commla
from benchmarks.cases import Operation
from benchmarks.operands import Indices, Part


def prepare(operation: Operation, parts: list[Part]) -> Callable[[], Any]:
    matrices = [_wrap(part) for part in parts]
    a, out = matrices[0], matrices[-1]
    in_place: dict[str, Any] = {"out": out, "check_finite": False}
    match operation:
        case "matmul":
            return partial(commla.matmul, a, matrices[1], out=out)
        case "matmul_t":
            return partial(commla.matmul, a.T, matrices[1], out=out)
        case "cholesky":
            # Like pdpotrf, and unlike cholesky, cho_factor need not clear the other triangle.
            return partial(commla.cho_factor, a, lower=True, **in_place)
        case "lu":

            def factor() -> Indices:
                _, pivots = commla.lu_factor(a, **in_place)
                return np.asarray(pivots)[parts[0].rows]

            return factor
        case "solve_triangular":
            return partial(commla.solve_triangular, a, out, lower=True, **in_place)
        case "cho_solve":
            cholesky = commla.cho_factor(a, lower=True, out=_wrap(parts[0].copy()))
            return partial(commla.cho_solve, cholesky, out, **in_place)
        case "lu_solve":
            lu = commla.lu_factor(a, out=_wrap(parts[0].copy()))
            return partial(commla.lu_solve, lu, out, **in_place)
        case "solve":
            return partial(commla.solve, a, out, overwrite_a=True, **in_place)
        case "redistribute":
            return partial(commla.transform, a, out)
        case "transpose":
            return partial(commla.transform, a.T, out)


def _wrap(part: Part) -> commla.DistMatrix:
    layout = commla.block_cyclic(part.shape, part.layout.block, part.layout.grid)
    return commla.from_local(part.local, layout)
