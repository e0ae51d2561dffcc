"""Running coroutines that communicate: to their end, or behind local work.

A task awaits MPI requests, so an algorithm's communication reads as straight-line code while
its driver decides whether to wait or to compute. One task runs at a time, which makes every
rank start its transfers in the same order.

Compiled, as each step of an algorithm runs a few.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from time import monotonic
from traceback import walk_tb
from typing import TYPE_CHECKING, Any, TypeVar

import cython
from cython import bint, cclass, cfunc
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.cpython.ref import Py_INCREF

from commla.backend import HOST, Backend, cuda_backend
from commla.runtime.mpi import MPI
from commla.runtime.profile import charged, profiles

if TYPE_CHECKING:
    from commla.runtime.partners import Partners

T = TypeVar("T")
Task = Coroutine[Any, Any, T]
Work = Iterable[Callable[[], object]]

EAGER_POLLS = cython.declare(cython.int, 200)  # before a wait offers its core to other processes


class _Thread(threading.local):
    partners: Partners | None = None  # those of its latest step
    is_communicating = False
    poll: Callable[[], bool] | None = None  # for messages that outlast their task, while it's true


thread = _Thread()


@cython.final
@cython.freelist(8)
@cclass
class any_of:
    """Await this to resume when at least one of the requests has completed."""

    requests: Any

    def __init__(self, requests: list[MPI.Request]) -> None:
        self.requests = requests

    def __await__(self) -> Any:
        return iter((self.requests,))


@cython.final
@cclass
class urgent:
    """Await this to say whether other ranks wait for what the task does next.

    While they do, `look_ahead` starts no piece of work, and waits for the task's messages instead.
    """

    is_urgent: Any

    def __init__(self, is_urgent: bool) -> None:
        self.is_urgent = is_urgent

    def __await__(self) -> Any:
        return iter((self.is_urgent,))


async def completion(request: MPI.Request) -> None:
    await any_of([request])


def wait(requests: list[MPI.Request], check: Callable[[int], None] | None = None) -> None:
    """Block until a request completes. MPI's own wait spins, and is deaf to Ctrl-C.

    Once a second, `check` gets the seconds so far, and raises if the wait is in vain. By default
    that is the business of the latest step's partners.
    """
    if profiles():
        with charged("waiting"):
            _wait(requests, check)
    else:
        _wait(requests, check)


@cfunc
def _wait(requests: list, check: Any) -> cython.void:
    test = MPI.Request.Testsome
    for _ in range(EAGER_POLLS):
        if test(requests) != []:
            return
    if check is None and thread.partners:
        check = thread.partners.check
    start, seconds = monotonic(), 1
    while test(requests) == []:
        PyErr_CheckSignals()
        os.sched_yield()
        if check and monotonic() - start >= seconds:
            check(seconds)
            seconds += 1


def finish(task: Task[T]) -> T:
    return _run(task, None)


def look_ahead(task: Task[T], work: Work, backend: Backend = HOST) -> T:
    """Start a task, do the pieces of work, and return the task's result.

    MPI moves data only inside its calls, so the task gets a turn after every piece. A GPU takes
    all the pieces at once, and runs the task's kernels beside them.
    """
    if backend.is_asynchronous:
        with cuda_backend().beside(work):
            return finish(task)
    pieces = iter(work)
    result: T = _run(task, pieces)
    perform(pieces)
    return result


def perform(work: Work) -> None:
    for piece in work:
        piece()
        PyErr_CheckSignals()
        if thread.poll and not thread.poll():
            thread.poll = None


@cfunc
def _run(task: Any, pieces: Iterator[Callable[[], object]] | None) -> Any:
    """An exception, such as Ctrl-C, ends the use of the communicator: a task must raise none."""
    was_communicating, is_urgent = thread.is_communicating, cython.declare(bint, False)
    try:
        thread.is_communicating = True
        while True:
            requests = task.send(None)
            if not isinstance(requests, list):
                is_urgent = requests
                continue
            while pieces is not None and not is_urgent and not _is_ready(requests):
                if piece := next(pieces, None):
                    piece()
                    PyErr_CheckSignals()
                else:
                    pieces = None
            if pieces is None or is_urgent:
                wait(requests)
    except StopIteration as end:
        return end.value
    except BaseException as error:
        if thread.partners and thread.partners.abandon():
            _keep_buffers(task, error)
        raise
    finally:
        thread.is_communicating = was_communicating


def _keep_buffers(task: Task[Any], error: BaseException) -> None:
    """MPI may fill those of abandoned requests until it ends, which is after Python does.

    They are variables of the task, or of its frames that the error has unwound. The frames
    themselves would keep the script's files open.
    """
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    ours = [frame for frame in frames if frame.f_globals.get("__name__", "").startswith("commla.")]
    keep_for_ever(
        [task, [dict(frame.f_locals) for frame in ours if frame.f_globals is not globals()]]
    )


def keep_for_ever(value: object) -> None:
    Py_INCREF(value)


@cfunc
def _is_ready(requests: list) -> bint:
    """One call may only advance a message's handshake, so ask again."""
    test = MPI.Request.Testsome
    return test(requests) != [] or test(requests) != []
