"""SciPy and NumPy on whole matrices: on rank 0, with the cores of all the ranks of its node."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from mpi4py import MPI
from threadpoolctl import ThreadpoolController

from benchmarks.libraries.base import Call
from benchmarks.operands import Operands
from benchmarks.probes import Matrix

POLL_SECONDS = 0.004


def prepare(operands: Operands) -> Call:
    arrays = [part.local for part in operands.parts]
    return Call(partial(operands.operation.scipy, operands.problem, *arrays), _for_check)


class Node:
    """Rank 0's node, which it can have to itself."""

    def __init__(self, world: MPI.Comm) -> None:
        self._world = world
        places = world.allgather((MPI.Get_processor_name(), _affinity()))
        neighbours = [cores for name, cores in places if name == places[0][0]]
        self._cores = set().union(*neighbours)
        self.threads = min(len(neighbours), len(self._cores) or len(neighbours))

    def alone(self, work: Callable[[], object]) -> None:
        """Collective. Rank 0 works, and the others sleep: a blocking MPI call would spin."""
        if self._world.size == 1:
            work()
            return
        if self._world.rank == 0:
            with _pinned(self._cores), _thread_pools().limit(limits=self.threads):
                work()
        done = self._world.Ibarrier()
        while not done.Test():
            time.sleep(POLL_SECONDS)


_thread_pools = cache(ThreadpoolController)


def _affinity() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


@contextmanager
def _pinned(cores: set[int]) -> Iterator[None]:
    """The threads that BLAS starts inherit these cores, even if the launcher bound the rank."""
    if own := _affinity():
        os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        if own:
            os.sched_setaffinity(0, own)


def _for_check(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_for_check, result))
    if np.ndim(result) == 2:
        block = (*map(np.arange, result.shape), result)
        return Matrix(result.shape, result.dtype, [block], MPI.COMM_SELF)
    return result
