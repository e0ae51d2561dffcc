"""Streaming one rank's messages through a transport, a few at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from commla.backend import HOST
from commla.comm import traffic
from commla.comm.cargo import Cargo
from commla.comm.context import Context
from commla.comm.mpi import MPI
from commla.comm.tasks import any_of
from commla.comm.transports.choice import Transport
from commla.comm.transports.nccl import NcclTransport
from commla.plan.messages import Message
from commla.plan.transfer import TransferPlan
from commla.plan.vector_messages import VectorStep

CACHED_BYTES = 2 << 20  # under way at once when a rank does nothing else, to stay in cache


class Flight(NamedTuple):
    message: Message
    steps: Iterator[list[MPI.Request]]
    requests: list[MPI.Request]  # a completed request is falsy


async def exchange(
    context: Context,
    plan: TransferPlan | VectorStep,
    cargo: Cargo,
    transport: Transport,
    background: bool,
) -> None:
    """Messages are unpacked in the plan's order, whatever order they arrive in."""
    if isinstance(transport, NcclTransport):  # it has no requests to wait for
        transport.carry(plan, cargo)
        return
    outgoing, incoming = iter(plan.messages(outgoing=True)), iter(plan.messages(outgoing=False))
    sending: deque[Flight] = deque()
    arriving: deque[Flight] = deque()
    passing_on: deque[Flight] = deque()
    queues = sending, arriving, passing_on
    in_cache = cargo.backend is HOST and not background
    window = CACHED_BYTES if in_cache else transport.slots * transport.chunk_bytes

    is_counted = traffic.is_counted()

    def has_room(flights: deque[Flight], others: int = 0) -> bool:
        count = len(flights)
        return count + others < transport.slots and (
            count * transport.chunk_bytes < window
            or sum([f.message.nbytes for f in flights]) < window
        )

    def copy_locally(message: Message) -> Iterator[list[MPI.Request]]:
        yield []
        cargo.unpack(message, None)
        yield []

    while True:
        while has_room(arriving, len(passing_on)) and (message := next(incoming, None)):
            is_local = message.sender == context.rank
            steps = copy_locally(message) if is_local else transport.receive(message, cargo)
            arriving.append(Flight(message, steps, next(steps)))
        while has_room(sending) and (message := next(outgoing, None)):
            steps = transport.send(message, cargo)
            sending.append(Flight(message, steps, next(steps)))
        if not any(queues):
            return
        if all(any(queue[0].requests) for queue in queues if queue):
            await any_of([r for queue in queues for flight in queue for r in flight.requests if r])
        while arriving and not any(arriving[0].requests):
            message, steps, _ = arriving.popleft()
            passing_on.append(Flight(message, steps, next(steps)))
        for queue in sending, passing_on:
            while queue and not any(queue[0].requests):
                message, steps, _ = queue.popleft()
                next(steps, None)
                for peer in message.peers if is_counted else ():
                    traffic.record(message.nbytes, off_node=peer not in context.neighbours)
