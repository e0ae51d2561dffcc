"""Stopwatches for one process and for all ranks."""

from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")

BRIEF_SECONDS = 0.02
BRIEF_RUNS = 8


def sample(run: Callable[[], float]) -> float:
    """The seconds that `run` reports: the best of several if it is too brief to trust one."""
    times = [run()]
    while sum(times) < BRIEF_SECONDS and len(times) < BRIEF_RUNS:
        times.append(run())
    return min(times)


def timed(call: Callable[[], T]) -> tuple[float, T]:
    start = perf_counter()
    result = call()
    return perf_counter() - start, result


def timed_together(call: Callable[[], T], comm: "MPI.Comm") -> tuple[float, T]:
    """The slowest rank's seconds, from a barrier."""
    comm.Barrier()
    seconds, result = timed(call)
    return max(comm.allgather(seconds)), result
