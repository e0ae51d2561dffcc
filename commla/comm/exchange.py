"""Streaming one rank's messages through a transport, a few at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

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


Flight = tuple[list["MPI.Request"], Message, Iterator[list["MPI.Request"]] | None]
"""What a message is waiting for, and its further steps. A completed request is falsy."""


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
    slots, is_counted = transport.slots, traffic.is_counted()
    in_cache = cargo.backend is HOST and not background
    send_room = receive_room = CACHED_BYTES if in_cache else slots * transport.chunk_bytes

    while True:
        while receive_room > 0 and len(arriving) + len(passing_on) < slots:
            if not (message := next(incoming, None)):
                break
            steps = None if message.sender == context.rank else transport.receive(message, cargo)
            arriving.append((next(steps) if steps else [], message, steps))
            receive_room -= message.nbytes
        while send_room > 0 and len(sending) < slots and (message := next(outgoing, None)):
            steps = transport.send(message, cargo)
            sending.append((next(steps), message, steps))
            send_room -= message.nbytes
        if not (sending or arriving or passing_on):
            return

        pending = []
        for queue in sending, arriving, passing_on:
            if queue and not any(queue[0][0]):
                break
            for requests, _, _ in queue:
                pending += requests
        else:
            await any_of(pending)

        while arriving and not any(arriving[0][0]):
            _, message, steps = arriving.popleft()
            receive_room += message.nbytes
            if steps:
                passing_on.append((next(steps), message, steps))
            else:
                cargo.unpack(message, None)
        for queue in sending, passing_on:
            while queue and not any(queue[0][0]):
                _, message, steps = queue.popleft()
                next(steps, None)  # type: ignore[arg-type]
                send_room += message.nbytes * (queue is sending)
                if is_counted:
                    traffic.record(message.nbytes, message.peers, context.terms.neighbours)
