"""The least time that a case could take on this hardware."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI
from scipy.linalg import get_blas_funcs

from benchmarks.operands import Operands
from benchmarks.timing import sample, timed_together

COMPLEX_SHARE = 5 / 8  # of the order, for about as many flops
LONG_SECONDS = 0.1


class Limit:
    """Times a local GEMM of this order, or a local copy, on all ranks at once."""

    def __init__(self, order: int) -> None:
        self._order = order
        self._gemms: dict[Any, tuple[Callable[[], Any], float]] = {}
        self._best_rates: dict[Any, float] = {}

    def seconds(self, operands: Operands) -> float:
        """A long case gets a new measurement of the rate, and a brief one the best so far."""
        flops, dtype = operands.operation.real_flops(operands.case), operands.problem.dtype
        if not flops:
            source = operands.inputs[0].storage
            return _best_time(partial(np.copyto, source.copy(order="K"), source))
        if dtype not in self._best_rates:
            self._measure_rate(dtype)
            self._measure_rate(dtype)
        seconds = flops / self._best_rates[dtype]
        return seconds if seconds < LONG_SECONDS else flops / self._measure_rate(dtype)

    def _measure_rate(self, dtype: np.dtype[Any]) -> float:
        if dtype not in self._gemms:
            n = int(self._order * COMPLEX_SHARE) if dtype.kind == "c" else self._order
            a, b, c = np.random.default_rng(0).random((3, n, n)).astype(dtype)
            gemm = partial(
                get_blas_funcs("gemm", dtype=dtype), 1, a.T, b.T, c=c.T, overwrite_c=True
            )
            self._gemms[dtype] = gemm, (8 if dtype.kind == "c" else 2) * n**3 * MPI.COMM_WORLD.size
        gemm, flops = self._gemms[dtype]
        rate = flops / _best_time(gemm)
        self._best_rates[dtype] = max(rate, self._best_rates.get(dtype, 0))
        return rate


def _best_time(call: Callable[[], Any]) -> float:
    return sample(lambda: timed_together(call, MPI.COMM_WORLD)[0])
