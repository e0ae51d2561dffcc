"""The plain transport: MPI messages, from and to buffers in the backend's own memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from commla.backend import Array, Backend
from commla.comm.context import Context
from commla.comm.exchange import exchange
from commla.comm.mpi import MPI, Comm
from commla.comm.schedule import Message
from commla.comm.tasks import Task
from commla.comm.workspace import Budget, BufferPool

# A gateway sends its own messages in order, and relays others' in order, but interleaves the two
# as they come. Each kind has its tag, and the tag above it for receipts.
DIRECT, RELAYED = 0, 2


class MessageTransport:
    """`send` yields once, and `receive` twice, the requests that must complete before it goes on.

    `receive` unpacks between its two, and then waits only for what it has passed on to others.
    """

    def __init__(self, comm: Comm, backend: Backend, pool: BufferPool, budget: Budget) -> None:
        self.comm, self.rank, self.backend, self.pool = comm, comm.rank, backend, pool
        self.chunk_bytes = budget.chunk_bytes
        self.slots = budget.slots  # how many messages may be under way in each direction
        self.sending: list[Any] = []
        self.arriving: deque[Any] = deque()
        self.passing_on: list[Any] = []

    def carry(self, context: Context, schedule: Any, background: bool) -> Task[None]:
        return exchange(context, schedule, self, background)

    def stays_in_node(self, message: Message) -> bool:
        """Whether the message's readers need nothing more of this rank, once it is posted."""
        return False

    def send(self, message: Message) -> Iterator[list[MPI.Request]]:
        if (payload := message.source_bytes()) is not None:
            yield self.post(payload, message, message.peers)
            return
        buffer = self.pool.take(self.backend, self.chunk_bytes)
        message.pack(buffer)
        yield self.post(buffer, message, message.peers)
        self.pool.give_back(buffer)

    def receive(self, message: Message) -> Iterator[list[MPI.Request]]:
        if (payload := message.target_bytes()) is not None:
            yield [self.expect(payload, message)]
            yield self.post(payload, message, message.peers)
            return
        buffer = self.pool.take(self.backend, self.chunk_bytes)
        yield [self.expect(buffer, message)]
        passed_on = self.post(buffer, message, message.peers)
        message.unpack(buffer)
        yield passed_on
        self.pool.give_back(buffer)

    def post(self, buffer: Array, message: Message, peers: tuple[int, ...]) -> list[MPI.Request]:
        payload, tag = [buffer, message.nbytes, MPI.BYTE], tag_from(self.rank, message)
        return [self.comm.Isend(payload, peer, tag) for peer in peers]

    def expect(self, buffer: Array, message: Message) -> MPI.Request:
        sender = message.sender
        return self.comm.Irecv(
            [buffer, message.nbytes, MPI.BYTE], sender, tag_from(sender, message)
        )


def tag_from(sender: int, message: Message) -> int:
    return DIRECT if sender == message.origin else RELAYED


def packed_bytes(message: Message, backend: Backend) -> Array:
    """A message's bytes, where they lie or in new memory."""
    if (payload := message.source_bytes()) is None:
        message.pack(payload := backend.buffer(message.nbytes))
    return payload
