"""A rank that ends tells its partners, or they would wait for it for ever."""

from __future__ import annotations

import atexit
import os
import sys
import time
from contextlib import suppress
from functools import cache
from threading import RLock, local

from commla.runtime import shutdown
from commla.runtime.mpi import MPI, Comm
from commla.runtime.partners import Partners, has_ended, report_long_wait
from commla.runtime.tasks import keep_for_ever

LOOKUPS = 16  # a second, from each rank that waits: in a large job it asks about the others in turn


class Finalizer:
    """The notices that this rank owes, and those that it has yet to receive."""

    def __init__(self) -> None:
        self.owed: list[Partners] = []
        self.awaited: list[Partners] = []
        self._sleep = time.sleep

    def take(self) -> None:
        """On some networks a message to a rank in MPI_Finalize is fatal, so stay for the last."""
        while self.owed:
            self.awaited.append(self.owed.pop())
            self.awaited[-1].leave()
        while self.drain():
            self._sleep(0.002)

    def drain(self) -> list[Partners]:
        self.awaited = [partners for partners in self.awaited if not partners.is_drained()]
        return self.awaited


class _AtTeardown:
    """Exit handlers run before Python closes the script's files, which must not wait for others.

    The main thread's own data is released after all modules, and before mpi4py finalizes MPI.
    """

    def __init__(self, farewell: Finalizer) -> None:
        self.farewell = farewell

    def __del__(self) -> None:
        self.farewell.take()


_finalizer, _lock = Finalizer(), RLock()


def is_possible() -> bool:
    """`python -m mpi4py` aborts after a failing `sys.exit`, which a farewell would put off."""
    return "mpi4py.run" not in sys.modules


def owe(partners: Partners) -> None:
    _precede_finalize()
    _finalizer.owed.append(partners)


def take_leave(partners: Partners) -> None:
    """When their communicator is freed. This waits for nobody."""
    with _lock:
        if partners in _finalizer.owed:
            _finalizer.owed.remove(partners)
            _finalizer.drain().append(partners)
            partners.leave()


@cache
def _precede_finalize() -> None:
    """MPI_Finalize begins by deleting the attributes of COMM_SELF."""
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: _finalizer.take()), True)


@atexit.register
def _end() -> None:
    if (world := shutdown.running_world()) is None or shutdown.is_aborting:
        return
    keep_for_ever(per_thread := local())
    per_thread.last = _AtTeardown(_finalizer)
    if world.size > 1 and (name := _published_name(world.rank)):
        with suppress(MPI.Exception):
            MPI.Publish_name(name, "ended")


def check_strangers(comm: Comm, call: str, seconds: int) -> None:
    """Before their first call ranks have no links, and ask the launcher's name service instead.

    A notice on the user's own communicator could end up in one of the script's receives.
    """
    others = comm.size - 1
    turn = range((seconds - 1) * LOOKUPS, (seconds - 1) * LOOKUPS + min(LOOKUPS, others))
    ranks = [(comm.rank + 1 + k % others) % comm.size for k in turn]
    group, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
    in_world = group.Translate_ranks(ranks, world)
    group.Free()
    world.Free()
    for rank, name in zip(ranks, map(_published_name, in_world), strict=True):
        with suppress(MPI.Exception):  # there is no such name
            if name and MPI.Lookup_name(name):
                raise ValueError(has_ended(rank))
    report_long_wait(call, seconds)


def _published_name(world_rank: int) -> str | None:
    """None unless the names end with the job, as under mpiexec, and a failed lookup is harmless."""
    if MPI.ERRORS_ARE_FATAL in (MPI.COMM_SELF.Get_errhandler(), MPI.COMM_WORLD.Get_errhandler()):
        return None
    if os.getenv("OMPI_COMM_WORLD_SIZE"):
        return f"commla-{os.getenv('PMIX_NAMESPACE')}-{world_rank}"
    if os.getenv("MPI_LOCALNRANKS") and not os.getenv("PMI_SPAWNED"):
        return f"commla-{world_rank}"
    return None
