"""The least time that a case could take on this hardware."""

from functools import partial

import numpy as np
from mpi4py import MPI
from scipy.linalg.blas import dgemm

from benchmarks.cases import Case
from benchmarks.operands import Part
from benchmarks.timing import timed_together


class Limit:
    """Times a local GEMM of order `n`, or a local copy, on all ranks at once."""

    def __init__(self, n: int) -> None:
        random = np.random.default_rng(0)
        a, b, c = (random.random((n, n)).T for _ in range(3))
        self._gemm = partial(dgemm, 1.0, a, b, c=c, overwrite_c=True)
        self._gemm_flops = 2 * n**3 * MPI.COMM_WORLD.size

    def seconds(self, case: Case, source: Part, twin: Part) -> float:
        """One measurement. `twin` is a copy of `source` whose pages are already mapped."""
        if case.flops:
            return timed_together(self._gemm, MPI.COMM_WORLD)[0] * case.flops / self._gemm_flops
        return timed_together(partial(np.copyto, twin.local, source.local), MPI.COMM_WORLD)[0]
