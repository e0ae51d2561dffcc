"""Measuring the rates that describe a machine. All ranks work at once, as they do in a job."""

from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

from commla.backend import HOST
from commla.layout.constructors import blocked
from commla.layout.grid import Grid
from commla.layout.layout import Layout, Owners
from commla.runtime.context import Context
from commla.runtime.mpi import MPI
from commla.runtime.tasks import finish, wait
from commla.transfer.moves import Move, pipeline, transfer
from commla.transfer.team import on_grid
from commla.transfer.view import MatrixView, allocate

DOUBLE = np.dtype(np.float64)
SIDE = 1000  # of a rank's matrices, which are too large for a core's own caches
REPEATS, EXCHANGES = 5, 25


def measured_rates(context: Context) -> dict[str, float]:
    """Collective. It leaves out what these ranks cannot show, such as the link out of one node."""
    ranks, topology = context.size, context.topology
    layout = blocked([0, SIDE], SIDE * np.arange(ranks + 1), np.arange(ranks)[None])
    A, B, C = (allocate(context, HOST, layout, DOUBLE) for _ in range(3))
    for M in A, B, C:
        M.local[...] = 1
    rates = {
        "flops": 2
        * SIDE**3
        / context.threads
        / _seconds(context, partial(HOST.gemm, A.local, B.local, C.local, 1, 0)),
        "copy_bandwidth": A.nbytes / _seconds(context, partial(HOST.copy, A.local, B.local)),
    }
    if ranks == 1:
        return rates
    by_node = np.argsort(topology.nodes, kind="stable")
    rates["message_seconds"] = _message_seconds(A, by_node)
    if topology.node_count < ranks:
        nodes = np.split(by_node, np.bincount(topology.nodes).cumsum()[:-1])
        neighbours = np.concatenate([np.roll(node, 1) for node in nodes])
        rates["node_bandwidth"] = A.nbytes / _shift_seconds(A, B, by_node, neighbours)
        rates["memory_bandwidth"] = topology.group_sizes[1] * rates["node_bandwidth"]
    if topology.node_count > 1:
        size = topology.group_sizes[1]
        strangers = np.roll(by_node, size)
        rates["link_bandwidth"] = size * A.nbytes / _shift_seconds(A, B, by_node, strangers)
        rates["link_latency"] = _latency(context, int(by_node[0]), int(by_node[-1]))
    return rates


def _seconds(context: Context, work: Callable[[], object]) -> float:
    """The slowest rank's, in the median run."""
    times = np.zeros(REPEATS)
    for run in range(REPEATS):
        context.barrier()
        start = MPI.Wtime()
        work()
        times[run] = MPI.Wtime() - start
    return float(np.median(context.allreduce(times, "max")))


def _shift_seconds(
    A: MatrixView, B: MatrixView, senders: np.ndarray, receivers: np.ndarray
) -> float:
    """Each sender hands its array to its receiver."""
    owners = np.empty_like(senders)
    owners[senders] = receivers
    layout = Layout(A.layout.rows, A.layout.cols, Owners(owners[None]))
    target = B.holding(layout, dict.fromkeys(layout.owners.cells(A.context.rank), B.local))
    return _seconds(A.context, lambda: finish(transfer(Move(A, target))))


def _message_seconds(A: MatrixView, by_node: np.ndarray) -> float:
    """Half of a small exchange between pairs of ranks, after a product has emptied the caches."""
    context, a, times = A.context, A.local, [np.inf]
    pairs = Grid(by_node[: context.size // 2 * 2].reshape(-1, 2, 1))
    mine, theirs = np.zeros((2, 32, 32))
    playing = A if context.rank in pairs.ranks else A.holding(A.layout, {})
    with pipeline(context), on_grid(pairs, playing) as place:
        while place and len(times) <= EXCHANGES:
            HOST.gemm(a[:, :8], a[:8], a.copy("F"), 1, 0)
            start, other = MPI.Wtime(), 1 - place.j
            (place.row.send(mine, other) + place.row.receive(theirs, other)).wait()
            times.append(MPI.Wtime() - start)
    # The later of a pair does not wait, so the low readings are free of waiting.
    return (
        float(context.allreduce(np.array([np.quantile(times, 0.25, method="lower")]), "min")[0]) / 2
    )


def _latency(context: Context, one: int, other: int) -> float:
    """Half of an empty message's round trip."""
    comm, rank, times = context.comm, context.rank, [0.0]
    context.begin_step()
    for _ in range(EXCHANGES if rank in (one, other) else 0):
        start = MPI.Wtime()
        for operation in (comm.Isend, comm.Irecv) if rank == one else (comm.Irecv, comm.Isend):
            wait([operation(bytearray(), one + other - rank)])
        times.append(MPI.Wtime() - start)
    return context.from_root(median(times) / 2, one)
