"""Finds ScaLAPACK's fastest grid and block size in a few runs."""

from functools import cache

from mpi4py import MPI

from benchmarks.cases import Case, Cyclic
from benchmarks.libraries.base import Prepare
from benchmarks.operands import Operands
from benchmarks.operations import OPERATIONS
from benchmarks.timing import sample
from benchmarks.trial import Trial

MOST_FLOPS_A_RANK = 5e10


def best_layout(case: Case, scalapack: Prepare) -> Cyclic:
    """The best grid at the first block size, then the best block size on that grid.

    A long case is searched at half its size.
    """
    if len(case.layouts) == 1:
        return case.layout
    if OPERATIONS[case.operation].real_flops(case) > MOST_FLOPS_A_RANK * case.ranks:
        case = case.shrunk(2)

    @cache
    def seconds(layout: Cyclic) -> float:
        return sample(Trial(scalapack, Operands(case.on(layout), MPI.COMM_WORLD)).run)

    grid = min((x for x in case.layouts if x.block == case.layout.block), key=seconds).grid
    return min((x for x in case.layouts if x.grid == grid), key=seconds)
