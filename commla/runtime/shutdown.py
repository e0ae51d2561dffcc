"""An uncaught exception ends the whole job, or the other ranks would wait for ever."""

import atexit
import ctypes
import signal
import sys
import time
from importlib import import_module
from types import TracebackType
from typing import Any

from commla.runtime import launcher

LAST_WORDS_SECONDS = 0.5  # an abort drops what other ranks and the launcher have yet to print

is_aborting = False


def abort_on_uncaught_exceptions() -> None:
    """That includes Ctrl-C. This does not start MPI."""
    launcher.claim_rank()
    previous_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous_hook(kind, error, trace)
        if _has_company():
            _abort_at_exit(error)

    sys.excepthook = hook


def running_world() -> Any:
    mpi: Any = sys.modules.get("mpi4py.MPI")
    is_running = hasattr(mpi, "COMM_WORLD") and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi.COMM_WORLD if is_running else None


def _has_company() -> bool:
    if hasattr(sys, "ps1"):  # a prompt outlives its exceptions
        return False
    if (world := running_world()) is not None:
        return world.size > 1
    return "mpi4py.MPI" not in sys.modules and launcher.is_claimed_rank()


def _abort_at_exit(error: BaseException) -> None:
    """By then Python has run the script's exit handlers, and has closed its files."""
    global is_aborting
    is_aborting = True
    atexit.register(time.sleep, LAST_WORDS_SECONDS)
    if running_world() is not None:
        import_module("mpi4py.run").set_abort_status(error)
    elif launcher.size_variable() == launcher.HYDRA:
        # Before MPI_Init, MPICH's launcher overlooks an exit status, but not a signal.
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["raise"], ctypes.c_void_p(signal.SIGTERM), None)
