"""Running coroutines that communicate: to their end, or behind local work.

A task awaits MPI requests, so an algorithm's communication reads as straight-line code while
its driver decides whether to wait or to compute. One task runs at a time, which makes every
rank start its transfers in the same order.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine, Generator, Iterable
from types import coroutine
from typing import Any, TypeVar

import numpy as np

from commla.backend import HOST, Backend, cuda_backend
from commla.comm.mpi import MPI
from commla.comm.profile import charged

T = TypeVar("T")
Task = Coroutine[Any, Any, T]

EAGER_POLLS = 200  # before a wait starts to offer its core to other processes


@coroutine
def any_of(requests: list[MPI.Request]) -> Generator[list[MPI.Request], None, None]:
    """Resume when at least one of the requests has completed."""
    yield requests


async def completion(request: MPI.Request) -> None:
    await any_of([request])


@charged("waiting")
def wait(requests: list[MPI.Request]) -> None:
    """Block until a request completes. MPI's own wait spins, starving ranks on shared cores."""
    polls = 0
    while MPI.Request.Testsome(requests) == []:
        polls += 1
        if polls > EAGER_POLLS:
            os.sched_yield()


@np.errstate(all="ignore")  # a warning that is an error would stop one rank and hang the rest
def finish(task: Task[T]) -> T:
    try:
        while True:
            wait(task.send(None))
    except StopIteration as end:
        return end.value


@np.errstate(all="ignore")
def overlap(task: Task[T], work: Iterable[Callable[[], object]], backend: Backend = HOST) -> T:
    """Start a task, do the pieces of work, and return the task's result.

    MPI moves data only inside its calls, so the task gets a turn after every piece. A GPU takes
    all the pieces at once, and runs the task's kernels beside them.
    """
    if backend is not HOST:
        with cuda_backend().beside(work):
            return finish(task)
    pieces = iter(work)
    try:
        requests = task.send(None)
        while True:
            if not _ready(requests):
                if piece := next(pieces, None):
                    piece()
                    continue
                wait(requests)
            requests = task.send(None)
    except StopIteration as end:
        result: T = end.value
    for piece in pieces:
        piece()
    return result


@charged("transfer")
def _ready(requests: list[MPI.Request]) -> bool:
    """One call may only advance a message's handshake, so ask a few times."""
    test = MPI.Request.Testsome
    return bool(test(requests) or test(requests) or test(requests) or test(requests))
