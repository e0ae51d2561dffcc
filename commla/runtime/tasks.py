"""Running coroutines that communicate: to their end, or behind local work.

A task awaits MPI requests, so an algorithm's communication reads as straight-line code while
its driver decides whether to wait or to compute. One task runs at a time, which makes every
rank start its transfers in the same order.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator
from time import monotonic
from traceback import walk_tb
from types import coroutine
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from commla.backend import HOST, Backend, cuda_backend
from commla.runtime.mpi import MPI
from commla.runtime.profile import charged

if TYPE_CHECKING:
    from commla.runtime.partners import Partners

T = TypeVar("T")
Task = Coroutine[Any, Any, T]

EAGER_POLLS = 200  # before a wait starts to offer its core to other processes


class _Thread(threading.local):
    partners: Partners | None = None  # those of its latest step
    is_communicating = False


thread = _Thread()


@coroutine
def any_of(requests: list[MPI.Request]) -> Generator[list[MPI.Request], None, None]:
    """Resume when at least one of the requests has completed."""
    yield requests


async def completion(request: MPI.Request) -> None:
    await any_of([request])


@charged("waiting")
def wait(requests: list[MPI.Request], check: Callable[[int], None] | None = None) -> None:
    """Block until a request completes. MPI's own wait spins, and is deaf to Ctrl-C.

    Once a second, `check` gets the seconds so far, and raises if the wait is in vain. By default
    that is the business of the latest step's partners.
    """
    test = MPI.Request.Testsome
    for _ in range(EAGER_POLLS):
        if test(requests) != []:
            return
    if check is None and thread.partners:
        check = thread.partners.check
    start, seconds = monotonic(), 1
    while test(requests) == []:
        os.sched_yield()
        if check and monotonic() - start >= seconds:
            check(seconds)
            seconds += 1


def finish(task: Task[T]) -> T:
    return _run(task, None)


def look_ahead(task: Task[T], work: Iterable[Callable[[], object]], backend: Backend = HOST) -> T:
    """Start a task, do the pieces of work, and return the task's result.

    MPI moves data only inside its calls, so the task gets a turn after every piece. A GPU takes
    all the pieces at once, and runs the task's kernels beside them.
    """
    if backend is not HOST:
        with cuda_backend().beside(work):
            return finish(task)
    return _run(task, iter(work))


@np.errstate(all="ignore")  # a warning that is an error would stop one rank alone
def _run(task: Task[T], pieces: Iterator[Callable[[], object]] | None) -> T:
    """An exception, such as Ctrl-C, ends the use of the communicator: a task must raise none."""
    was_communicating = thread.is_communicating
    try:
        thread.is_communicating = True
        while True:
            requests = task.send(None)
            while pieces and not _ready(requests):
                if piece := next(pieces, None):
                    piece()
                else:
                    pieces = None
            if not pieces:
                wait(requests)
    except StopIteration as end:
        result: T = end.value
    except BaseException as error:
        if thread.partners and thread.partners.abandon():
            _keep_buffers(task, error)
        raise
    finally:
        thread.is_communicating = was_communicating
    for piece in pieces or ():
        piece()
    return result


def _keep_buffers(task: Task[Any], error: BaseException) -> None:
    """MPI may fill those of abandoned requests until it ends, which is after Python does.

    They are variables of the task, or of its frames that the error has unwound. The frames
    themselves would keep the script's files open.
    """
    _, *frames = (frame for frame, _ in walk_tb(error.__traceback__))
    ours = [frame for frame in frames if frame.f_globals.get("__name__", "").startswith("commla.")]
    keep_for_ever([task, *(dict(frame.f_locals) for frame in ours)])


def keep_for_ever(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


@charged("transfer")
def _ready(requests: list[MPI.Request]) -> bool:
    """One call may only advance a message's handshake, so ask a few times."""
    test = MPI.Request.Testsome
    return bool(test(requests) or test(requests) or test(requests) or test(requests))
