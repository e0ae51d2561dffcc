"""Ctrl-C and time limits: saying where a rank was, and ending one that is stuck in MPI or BLAS."""

import faulthandler
import os
import signal
import sys
import threading
from functools import partial
from types import FrameType

from commla.comm.mpi import launcher
from commla.comm.mpi.ending import (
    allow_last_words,
    as_traceback,
    has_company,
    in_main_thread,
    running_world,
)

INTERRUPT_SECONDS = 5  # for a call into MPI or BLAS to return after Ctrl-C
PIPE_BYTES = 1 << 16


def watch() -> None:
    """Python runs a handler only between its own steps, and faulthandler at once."""
    is_script = bool(sys.orig_argv)  # a program that embeds Python keeps its own signals
    if not (is_script and in_main_thread() and has_company()):
        return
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
        sys.stderr.write(as_traceback(stuck, "KeyboardInterrupt"))
        allow_last_words()
        if (world := running_world()) is not None:
            world.Abort(128 + signal.SIGINT)
        os.kill(os.getpid(), signal.SIGKILL)
