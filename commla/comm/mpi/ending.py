"""Making a rank that fails end the whole job, or the others would wait for it for ever."""

import atexit
import ctypes
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import wraps
from importlib import import_module
from types import FrameType, TracebackType
from typing import Any, NoReturn

from commla.comm.mpi import launcher

LAST_WORDS_SECONDS = 0.5  # an abort drops what other ranks and the launcher have yet to print

# `python -m mpi4py` aborts after failures that are not seen here.
_may_abort = "mpi4py.run" in sys.modules


def abort_on_uncaught_exceptions() -> None:
    """That includes Ctrl-C, and `sys.exit` with a failing status."""
    previous_hook, previous_exit = sys.excepthook, sys.exit

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous_hook(kind, error, trace)
        if has_company():
            _abort_at_exit(error)

    @wraps(previous_exit)  # so that it can still be pickled
    def exit(status: Any = None, /) -> NoReturn:
        if status not in (None, 0) and in_main_thread() and has_company():
            raise _FailingExit(status, sys._getframe(1))
        previous_exit(status)

    sys.excepthook, sys.exit = hook, exit


def is_orderly() -> bool:
    """Whether this rank is on its way to finalize MPI with the others."""
    return running_world() is not None and not _may_abort


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def flush_output() -> None:
    with suppress(AttributeError, OSError, ValueError):  # it may be None, or closed
        sys.stdout.flush()


class _FailingExit(SystemExit):
    """Python has no hook for an uncaught SystemExit, but it reads the `code` with no frame left."""

    def __init__(self, status: object, caller: FrameType | None = None) -> None:
        super().__init__(status)
        self._origin = as_traceback(caller, f"SystemExit: {status}")

    def __getattribute__(self, name: str) -> Any:
        if name == "code" and sys._getframe().f_back is None:
            if running_world() is not None:
                sys.stderr.write(self._origin)
            _abort_at_exit(SystemExit(super().__getattribute__(name)))
        return super().__getattribute__(name)


def as_traceback(frame: FrameType | None, ending: str) -> str:
    return f"Traceback (most recent call last):\n{''.join(traceback.format_stack(frame))}{ending}\n"


def running_world() -> Any:
    mpi: Any = sys.modules.get("mpi4py.MPI")
    is_running = hasattr(mpi, "COMM_WORLD") and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi.COMM_WORLD if is_running else None


def has_company() -> bool:
    if hasattr(sys, "ps1"):  # a prompt outlives its exceptions
        return False
    if (world := running_world()) is not None:
        return world.size > 1
    return "mpi4py.MPI" not in sys.modules and launcher.is_claimed_rank()


def _abort_at_exit(error: BaseException) -> None:
    global _may_abort
    _may_abort = True
    atexit.register(allow_last_words)
    if running_world() is not None:
        import_module("mpi4py.run").set_abort_status(error)
    elif launcher.size_variable() == launcher.HYDRA:
        _die_by_signal_at_exit()


def _die_by_signal_at_exit() -> None:
    """Before MPI_Init, MPICH's launcher overlooks an exit status, but not a signal.

    C's exit handlers run only when Python has run its own, and has closed the script's files.
    """
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["raise"], ctypes.c_void_p(signal.SIGTERM), None)


def allow_last_words() -> None:
    flush_output()
    time.sleep(LAST_WORDS_SECONDS)
