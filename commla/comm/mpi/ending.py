"""Making a rank that fails end the whole job, or the others would wait for it for ever."""

import atexit
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import FrameType, TracebackType
from typing import Any, NoReturn

from commla.comm.mpi import launcher

LAST_WORDS_SECONDS = 0.5  # an abort drops what other ranks and the launcher have yet to print
INTERRUPT_SECONDS = 5  # for a call into MPI or BLAS to return after Ctrl-C
PIPE_BYTES = 1 << 16


def abort_on_uncaught_exceptions() -> None:
    """That includes Ctrl-C, and `sys.exit` with a failing status."""
    previous_hook, previous_exit = sys.excepthook, sys.exit

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous_hook(kind, error, trace)
        if _has_company():
            _abort_at_exit(error)

    def exit(status: Any = None, /) -> NoReturn:
        if status not in (None, 0) and _has_company():
            raise _FailingExit(status, sys._getframe(1))
        previous_exit(status)

    sys.excepthook, sys.exit = hook, exit
    is_script = bool(sys.orig_argv)  # a program that embeds Python keeps its own signals
    if is_script and threading.current_thread() is threading.main_thread() and _has_company():
        _watch_signals()


def is_orderly() -> bool:
    """Whether this rank is on its way to finalize MPI with the others."""
    may_abort = "mpi4py.run" in sys.modules  # imported below, or by `python -m mpi4py`
    return _running_world() is not None and not may_abort


class _FailingExit(SystemExit):
    """Python has no hook for an uncaught SystemExit, but it reads the `code` with no frame left."""

    def __init__(self, status: object, caller: FrameType | None = None) -> None:
        super().__init__(status)
        self._origin = _as_traceback(caller, f"SystemExit: {status}")

    def __getattribute__(self, name: str) -> Any:
        if name == "code" and sys._getframe().f_back is None:
            if _running_world() is not None:
                sys.stderr.write(self._origin)
            _abort_at_exit(SystemExit(super().__getattribute__(name)))
        return super().__getattribute__(name)


def _as_traceback(frame: FrameType | None, ending: str) -> str:
    return f"Traceback (most recent call last):\n{''.join(traceback.format_stack(frame))}{ending}\n"


def _running_world() -> Any:
    mpi: Any = sys.modules.get("mpi4py.MPI")
    is_running = hasattr(mpi, "COMM_WORLD") and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi.COMM_WORLD if is_running else None


def _has_company() -> bool:
    if hasattr(sys, "ps1"):  # a prompt outlives its exceptions
        return False
    if (world := _running_world()) is not None:
        return world.size > 1
    return "mpi4py.MPI" not in sys.modules and launcher.processes() > 1


def _abort_at_exit(error: BaseException) -> None:
    if _running_world() is not None:
        import_module("mpi4py.run").set_abort_status(error)
        atexit.register(_allow_last_words)
    elif launcher.size_variable() == launcher.HYDRA:
        atexit.register(_die_by_signal)


def _die_by_signal() -> None:
    """Before MPI_Init, MPICH's launcher overlooks an exit status, but not a signal."""
    _allow_last_words()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


def _allow_last_words() -> None:
    with suppress(OSError, ValueError):  # it may be closed
        sys.stdout.flush()
    time.sleep(LAST_WORDS_SECONDS)


def _watch_signals() -> None:
    """Python runs a handler only between its own steps, and faulthandler at once."""
    for number in signal.SIGINT, signal.SIGTERM:  # a forked worker is no rank
        os.register_at_fork(after_in_child=partial(faulthandler.unregister, number))
    # Open MPI's launcher turns Ctrl-C into SIGTERM, as Slurm does its time limit.
    if launcher.rank() == 0 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        faulthandler.register(signal.SIGTERM, 2, all_threads=False, chain=True)
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    delivered = threading.Semaphore(0)

    def interrupt(number: int, frame: FrameType | None) -> None:
        delivered.release()
        signal.default_int_handler(number, frame)

    stacks, inlet = os.pipe()
    signal.signal(signal.SIGINT, interrupt)
    faulthandler.register(signal.SIGINT, inlet, all_threads=False, chain=True)
    threading.Thread(target=_abort_if_stuck, args=(stacks, delivered), daemon=True).start()


def _abort_if_stuck(stacks: int, delivered: threading.Semaphore) -> None:
    """Each Ctrl-C writes to `stacks`, and is `delivered` when it becomes a KeyboardInterrupt."""
    while os.read(stacks, 1):
        if delivered.acquire(timeout=INTERRUPT_SECONDS):
            os.read(stacks, PIPE_BYTES)  # the rest, which is complete by now
            continue
        stuck = sys._current_frames().get(threading.main_thread().ident or 0)
        sys.stderr.write(_as_traceback(stuck, "KeyboardInterrupt"))
        _allow_last_words()
        if (world := _running_world()) is not None:
            world.Abort(128 + signal.SIGINT)
        os.kill(os.getpid(), signal.SIGKILL)
