"""Running a collective on flat vectors: through the transfer engine, or by MPI's own routine."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from commla.backend import Array, Backend
from commla.comm import traffic
from commla.comm.buffers import Budget
from commla.comm.cargo import Cargo
from commla.comm.context import Context
from commla.comm.exchange import exchange
from commla.comm.mpi import MPI
from commla.comm.tasks import finish
from commla.comm.transports.choice import choose
from commla.plan.messages import Box, Message
from commla.plan.vector_messages import Collective, Role, plan_collective

UFUNCS = {"sum": "add", "max": "maximum", "min": "minimum"}


def run(
    context: Context, backend: Backend, job: Collective, op: str, x: Array, work: Array
) -> None:
    """Sums start from `x`, which is only read, and copies from `work`. Both are of full length."""
    budget = Budget.within(context.memory_limit, backend)
    steps = plan_collective(job, context.rank, context.topology, budget.chunk_bytes)
    transport = choose(context, backend, work.nbytes // context.size)
    cargo = _VectorCargo(backend, x, work, getattr(backend.xp, UFUNCS[op]))
    for step in steps:
        finish(exchange(context, step, cargo, transport, background=False))


class _VectorCargo(Cargo):
    def __init__(self, backend: Backend, x: Array, work: Array, combine: Any) -> None:
        self.backend, self.work, self.combine = backend, work, combine
        self.vectors = [x if role is Role.INPUT else work for role in Role]

    def source_bytes(self, message: Message) -> Array | None:
        box, *others = message.boxes
        return None if others else self._held(box).view(np.uint8)

    def target_bytes(self, message: Message) -> Array | None:
        return self.source_bytes(message) if message.boxes[0].leg == Role.COPY else None

    def pack(self, message: Message, buffer: Array) -> None:
        for box, values in self._contents(message, buffer):
            values[...] = self._held(box)

    def unpack(self, message: Message, buffer: Array | None) -> None:
        for box, values in self._contents(message, buffer):
            if box.leg == Role.COPY:
                self.work[box.rows.target] = values
            else:
                self.combine(self._held(box), values, out=self.work[box.rows.target])

    def _held(self, box: Box) -> Array:
        return self.vectors[box.leg][box.rows.source]

    def _contents(self, message: Message, buffer: Array) -> Iterator[tuple[Box, Array]]:
        for box in message.boxes:
            end = box.offset + box.rows.size * self.work.itemsize
            yield box, buffer[box.offset : end].view(self.work.dtype)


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
    if traffic.is_counted():  # MPI does not say what it sent, so count the least that would do
        least = job._replace(algorithm="hierarchical")
        for step in plan_collective(least, rank, context.topology, max(1, work.nbytes)):
            for message in step.outgoing:
                traffic.record(message.nbytes, message.peers, context.terms.neighbours)
