"""Time one rank of a large job, whose messages cost nothing: all that it does outside BLAS.

The rank runs the real calls on a communicator that pretends to have many ranks. It plans, packs
and unpacks as it would there, but what it receives is noise, and so are its results.
"""

import argparse
import contextlib
import math
import statistics
import warnings
from functools import partial
from time import perf_counter
from typing import Any
from unittest import mock

import numpy as np
from mpi4py import MPI

import commla
from benchmarks import launch, report
from commla.algorithms import pivoting
from commla.algorithms.lu import lu
from commla.backend import blas
from commla.prediction import RandomPivots
from commla.runtime import node
from commla.runtime.arena import MAX_SLOTS, Arena
from commla.runtime.workspace import MAX_CHUNK_BYTES

BLOCK, RANKS_PER_NODE, LOCAL_SIDE = 64, 64, 512
SAMPLES = 5  # each is another rank, at another size
TARGETS = {  # milliseconds on 1,024 ranks: the floor and the goal
    "Cholesky": (12, 5),
    "LU": (35, 15),
    "Triangular solve, n columns": (40, 20),
    "Triangular solve, one column": None,
    "matmul": (18, 10),
}


class FreeMessages(MPI.Intracomm):
    """Every other rank agrees with this one, and answers at once."""

    rank = size = 0

    def __init__(self) -> None:
        self.attributes: dict[int, Any] = {}
        self.inboxes: list[bytearray] = []

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return self is other

    def Get_attr(self, key):
        return self.attributes.get(key)

    def Set_attr(self, key, value):
        self.attributes[key] = value

    def Delete_attr(self, key):
        del self.attributes[key]

    def Idup(self):
        return self, MPI.Request()

    def Split_type(self, kind):
        return MPI.COMM_SELF.Dup()

    def allgather(self, value):
        return [value] * self.size

    def Isend(self, buffer, peer, tag):
        return MPI.COMM_SELF.Isend(buffer, MPI.PROC_NULL, tag)

    def Irecv(self, buffer, peer, tag):
        return MPI.COMM_SELF.Irecv(buffer, MPI.PROC_NULL, tag)

    def Recv_init(self, inbox, peer):
        self.inboxes.append(inbox)
        return MPI.COMM_SELF.Recv_init(inbox, MPI.PROC_NULL)

    def Send(self, message, peer):
        self.inboxes.append(self.inboxes.pop(0))
        self.inboxes[-1][:] = message

    def Iallreduce(self, values, result, operation):
        result[...] = values
        return MPI.Request()

    def Ireduce(self, values, result, operation):
        result[...] = 1  # the triangle's diagonal
        return MPI.Request()

    def Ibcast(self, values, root=0):
        return MPI.Request()

    def Iallgather(self, mine, everyones):
        everyones[...] = mine
        return MPI.Request()

    def Iallgatherv(self, mine, joined):
        joined[0][:] = mine * self.size
        return MPI.Request()


def shared_node(noise: np.ndarray, rank: int, *_: object) -> Arena:
    """The neighbours' slots are all one piece of memory."""
    arena = Arena(noise.data, (-1, rank), rank)
    first = rank // RANKS_PER_NODE * RANKS_PER_NODE
    arena.slots_of = dict.fromkeys(range(first, first + RANKS_PER_NODE), arena.slots_of[-1])
    return arena


def prepared(name: str, n: int, comm: FreeMessages) -> Any:
    """The call, on new matrices of block 64 on the square grid."""
    side = math.isqrt(comm.size)

    def matrix(columns: int = n) -> commla.DistMatrix:
        layout = commla.block_cyclic((n, columns), BLOCK, (side, side))
        return commla.random((n, columns), layout=layout, comm=comm)

    A = matrix()
    if name == "Cholesky":
        return lambda: commla.cho_factor(A, lower=True, check_finite=False, out=A)
    if name == "LU":
        return lambda: lu(A.view, A.view, False, None, RandomPivots)
    if name == "matmul":
        B, C = matrix(), matrix()
        return lambda: commla.matmul(A, B, out=C)
    B = matrix(1 if name.endswith("one column") else n)
    return lambda: commla.solve_triangular(A, B, lower=True, check_finite=False, out=B)


def seconds_outside_blas(name: str, n: int, comm: FreeMessages) -> float:
    call = prepared(name, n, comm)
    start = perf_counter() - blas.SECONDS[0]
    with contextlib.suppress(commla.LinAlgError):  # noise is not definite, which shows at the end
        call()
    return perf_counter() - blas.SECONDS[0] - start


def measure(ranks: int, samples: int) -> dict[str, list[float]]:
    """The median seconds of a first call and of a repeat, after a warm-up on another size."""
    n, times = LOCAL_SIDE * math.isqrt(ranks) + 16, {name: [] for name in TARGETS}
    for sample in range(samples):
        comm = FreeMessages()
        # From the first sixteenth of the job, as a plan may leave the last ranks idle.
        comm.size, comm.rank = ranks, (sample * ranks // (16 * samples) + sample) % ranks
        for name in TARGETS:
            seconds_outside_blas(name, n - BLOCK - sample, comm)
            times[name].append([seconds_outside_blas(name, n + sample, comm) for _ in range(2)])
    return {name: [*map(statistics.median, zip(*times[name], strict=True))] for name in TARGETS}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.one_rank", description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[64, 1024, 16384], help="squares")
    parser.add_argument("--samples", type=int, default=SAMPLES)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        warnings.simplefilter("ignore")
        options = commla.options(ranks_per_node=RANKS_PER_NODE, memory_limit="2GB", progress=False)
        other_machines = mock.patch.object(node, "free_memory", dict)  # this one's is no limit
        noise = np.random.default_rng(0).random(2 * MAX_SLOTS * MAX_CHUNK_BYTES // 8)
        arenas = mock.patch.object(Arena, "create", partial(shared_node, noise))
        vote = pivoting._is_vetoed  # real data would pass it
        trust = mock.patch.object(pivoting, "_is_vetoed", lambda *ballot: vote(*ballot) and False)
        with options, other_machines, arenas, trust:
            launch.send(**measure(args.ranks[0], args.samples))
        return
    commands = (
        launch.module("one_rank", "--child", "--ranks", ranks, "--samples", args.samples)
        for ranks in args.ranks
    )
    results = [launch.child(command, threads=1, timeout=1800) for command in commands]
    lines = [
        [
            name,
            *(" / ".join(f"{1e3 * seconds:.1f}" for seconds in result[name]) for result in results),
            "{} / {}".format(*target) if target else "",
        ]
        for name, target in TARGETS.items()
    ]
    headings = [f"{ranks:,} ranks" for ranks in args.ranks]
    print("Milliseconds outside BLAS on one rank: a first call / a repeat\n")
    print(report.markdown(["Operation", *headings, "Floor / goal on 1,024"], lines))


if __name__ == "__main__":
    main()
