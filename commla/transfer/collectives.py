"""Running a collective on flat vectors: through the transfer engine, or by MPI's own routine."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from commla.backend import HOST, Array, Backend
from commla.layout.axis import cut_up
from commla.runtime import traffic
from commla.runtime.context import Context
from commla.runtime.mpi import MPI
from commla.runtime.tasks import finish
from commla.runtime.workspace import Budget
from commla.transfer.choice import common_memory, transport_for
from commla.transfer.collective_steps import Collective, Role, Route, Span, plan_collective
from commla.transfer.moves import pipeline

UFUNCS = {"sum": "add", "max": "maximum", "min": "minimum"}


def run(
    context: Context, backend: Backend, job: Collective, op: str, x: Array, work: Array
) -> None:
    """Sums start from `x`, which is only read, and copies from `work`. Both are of full length."""
    chunk_bytes = Budget.within(context.memory_limit, backend).chunk_bytes
    transport = transport_for(context, backend, work.nbytes)
    vectors = _Vectors(x, work, getattr(backend.xp, UFUNCS[op]))
    context.partners.begin_step()  # one for all, as ranks may differ in how many they take
    with pipeline(context):
        is_local = job.name == "allreduce" and job.algorithm == "shared" and backend is HOST
        if is_local and (memory := common_memory(context)):
            _allreduce_in(memory, context, vectors)
            return
        for routes in plan_collective(job, context.rank, context.topology, chunk_bytes):
            schedule = _Schedule(routes, vectors, chunk_bytes // work.itemsize)
            finish(transport.carry(schedule.outgoing(), schedule.incoming(), False))


class _Vectors(NamedTuple):
    x: Array
    work: Array
    ufunc: Any


def _allreduce_in(memory: list[Array], context: Context, vectors: _Vectors) -> None:
    """Each rank lays out a stretch of its vector, and turns its own piece of every one into sums.

    A cache line then goes to another core and back, where messages would also hand it over empty.
    """
    (x, work, ufunc), rank, ranks = vectors, context.rank, context.size
    boards = [part.view(work.dtype) for part in memory]
    mine, peers = boards[rank], [(rank + shift) % ranks for shift in range(1, ranks)]
    width = ranks * min(len(mine) // ranks, HOST.message_bytes // work.itemsize)
    for stretch in cut_up(0, len(work), width):
        terms, sums = x[stretch], work[stretch]
        own = slice(rank * len(sums) // ranks, (rank + 1) * len(sums) // ranks)
        others = slice(own.start), slice(own.stop, len(sums))
        for part in others:
            mine[part] = terms[part]
        context.barrier()
        total = terms[own]
        for peer in peers:
            total = ufunc(total, boards[peer][own], out=boards[peer][own])
        for peer in peers[:-1]:
            boards[peer][own] = total
        sums[own] = total
        context.barrier()
        for part in others:
            sums[part] = mine[part]
        # As many bytes as messages would carry: the terms for the others, and these sums.
        traffic.record(sums.nbytes - total.nbytes, peers[:1], context.resolved.neighbours)
        traffic.record(total.nbytes, peers, context.resolved.neighbours)


class _Message:
    """As a matrix's message, but of any dtype, and reduced by a ufunc."""

    def __init__(self, turn: int, route: Route, spans: list[Span], vectors: _Vectors) -> None:
        self.order, self.peers = (turn, 0, route.sender), route.peers
        self.origin = self.sender = route.sender
        self.spans, self.vectors = spans, vectors
        self.nbytes = sum([stop - start for start, stop, _ in spans]) * vectors.work.itemsize

    def source_bytes(self) -> Array | None:
        return self._held(*self.spans[0]).view(np.uint8) if len(self.spans) == 1 else None

    def target_bytes(self) -> Array | None:
        return self.source_bytes() if self.spans[0][2] is Role.COPY else None

    def pack(self, buffer: Array) -> None:
        values = buffer.view(self.vectors.work.dtype)
        for start, stop, role in self.spans:
            values[: stop - start] = self._held(start, stop, role)
            values = values[stop - start :]

    def unpack(self, buffer: Array) -> None:
        _, work, ufunc = self.vectors
        values = buffer.view(work.dtype)
        for start, stop, role in self.spans:
            if role is Role.COPY:
                work[start:stop] = values[: stop - start]
            else:
                ufunc(self._held(start, stop, role), values[: stop - start], out=work[start:stop])
            values = values[stop - start :]

    def _held(self, start: int, stop: int, role: Role) -> Array:
        return (self.vectors.x if role is Role.INPUT else self.vectors.work)[start:stop]


class _Schedule(NamedTuple):
    routes: list[Route]
    vectors: _Vectors
    most: int  # entries in a message

    def outgoing(self) -> Iterator[_Message]:
        return self._in_turns([route for route in self.routes if route.peers])

    def incoming(self) -> Iterator[_Message]:
        return self._in_turns([route for route in self.routes if not route.peers])

    def _in_turns(self, routes: list[Route]) -> Iterator[_Message]:
        for turn, loads in enumerate(zip_longest(*(route.loads(self.most) for route in routes))):
            for route, spans in zip(routes, loads, strict=True):
                if spans:
                    yield _Message(turn, route, spans, self.vectors)


def run_mpi(context: Context, job: Collective, op: str, x: Array, work: Array) -> None:
    """The same for host vectors, by MPI's own routine."""
    comm, operation, rank = context.comm, getattr(MPI, op.upper()), context.rank
    source = MPI.IN_PLACE if x is work else x
    if job.name == "allreduce":
        comm.Allreduce(source, work, operation)
    elif job.name == "reduce":
        comm.Reduce(source if rank == job.root else x, work, operation, job.root)
    elif job.name == "bcast":
        comm.Bcast(work, job.root)
    else:
        counts = [last - first for first, last in pairwise(job.bounds)]
        if job.name == "allgather":
            comm.Allgatherv(MPI.IN_PLACE, [work, counts])
        else:
            comm.Reduce_scatter(x, work[job.bounds[rank] : job.bounds[rank + 1]], counts, operation)
    if traffic.counters():  # MPI does not say what it sent, so count the least that would do
        least = job._replace(algorithm="hierarchical")
        for routes in plan_collective(least, rank, context.topology, max(1, work.nbytes)):
            for route in routes:
                nbytes = sum(stop - start for start, stop, _ in route.spans) * work.itemsize
                traffic.record(nbytes, route.peers, context.resolved.neighbours)
