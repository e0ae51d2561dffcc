"""A long job's memory, descriptors and MPI handles stay flat. $LEAK_CALLS sets its length."""

import gc
import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import commla
from commla.runtime import finalize

from .support import KINDS, WORLD, make_layout

pytestmark = [pytest.mark.mpi, pytest.mark.host, pytest.mark.ranks(2)]
CALLS = int(os.getenv("LEAK_CALLS", "90"))
SIZES = (20, 33, 64, 97, 300)  # the last is large enough for the arena
GROWTH_BYTES = 8 << 20


def refused(A):
    with pytest.raises(commla.LinAlgError):
        commla.cholesky(-A)


def calls(folder):
    """Make one call at each step, on a communicator that is freed after a round of them."""
    for turn in itertools.count():
        comm = [WORLD.Dup, lambda: WORLD.Split(0, -WORLD.rank), WORLD.Dup][turn % 3]()
        yield from one_round(folder, turn, WORLD if turn % 4 == 0 else comm)
        comm.Free()
        yield "freed"


def one_round(folder, turn, comm):
    n = SIZES[turn % len(SIZES)] + turn % 41
    layout = make_layout(KINDS[turn % len(KINDS)], (n, n), seed=turn)
    yield (A := commla.random((n, n), seed=turn, layout=layout, comm=comm))
    yield (S := A @ A.T)
    yield commla.add_to_diagonal(S, n)
    yield commla.redistribute(A, make_layout("rows", (n, n)))
    yield commla.solve(S, np.ones(n))
    yield (factor := commla.cho_factor(S))
    yield commla.cho_solve(factor, A[:, :3])
    yield commla.qr(A[:, :4], mode="economic")
    yield commla.norm(A)
    yield A.gather()
    yield commla.collectives.allreduce(np.ones(n * n), comm=comm)
    yield commla.save(folder / "a.npy", A)
    yield commla.load(folder / "a.npy", comm=comm)
    yield refused(S)


def highest_handles():
    """MPI reuses the Fortran handles of freed objects, so leaked ones push these up."""
    comms = [MPI.COMM_SELF.Dup() for _ in range(64)]
    requests = [MPI.COMM_SELF.Recv_init(bytearray(1)) for _ in range(1024)]
    highest = [max(item.py2f() % 2**26 for item in items) for items in (comms, requests)]
    for item in (*comms, *requests):
        item.Free()
    return highest


def usage():
    while finalize._finalizer.drain():  # a freed communicator's links await the partner's notice
        pass
    gc.collect()
    mappings = Path("/proc/self/maps").read_text()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    counts = {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "shared mappings": mappings.count("/dev/shm/"),
        "handles": highest_handles(),
    }
    return counts, mappings.count("\n"), len(gc.get_objects()), resident


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs Linux")
def test_many_calls_leave_nothing_behind(folder):
    steps = calls(folder)

    def usage_after(count):
        for step in itertools.islice(steps, count - 1, None):
            if isinstance(step, str):
                break
        return usage()

    highest_handles()  # MPI's pools grow to hold these
    commla.random((600, 600)).gather()  # the world's arena stays
    before, after = usage_after(max(60, CALLS // 5)), usage_after(CALLS)
    assert after[0] == before[0]
    assert (np.subtract(after[1:], before[1:]) < (20, 1000, GROWTH_BYTES)).all(), (before, after)
