"""The plain transport: MPI messages, from and to buffers in the backend's own memory."""

from __future__ import annotations

from collections.abc import Iterator

from commla.backend import Array, Backend
from commla.comm.buffers import Budget, BufferPool
from commla.comm.cargo import Cargo
from commla.comm.mpi import MPI, Comm
from commla.plan.messages import Message


class MessageTransport:
    """`send` yields once, and `receive` twice, the requests that must complete before it goes on.

    `receive` unpacks between its two, and then waits only for what it has passed on to others.
    """

    def __init__(self, comm: Comm, backend: Backend, pool: BufferPool, budget: Budget) -> None:
        self.comm, self.backend, self.pool = comm, backend, pool
        self.chunk_bytes = budget.chunk_bytes
        self.slots = budget.slots  # how many messages may be under way in each direction

    def send(self, message: Message, cargo: Cargo) -> Iterator[list[MPI.Request]]:
        if (payload := cargo.source_bytes(message)) is not None:
            yield self.post(payload, message, message.peers)
            return
        buffer = self.pool.take(self.backend, self.chunk_bytes)
        cargo.pack(message, buffer)
        yield self.post(buffer, message, message.peers)
        self.pool.give_back(buffer)

    def receive(self, message: Message, cargo: Cargo) -> Iterator[list[MPI.Request]]:
        if (payload := cargo.target_bytes(message)) is not None:
            yield [self.expect(payload, message)]
            yield self.post(payload, message, message.peers)
            return
        buffer = self.pool.take(self.backend, self.chunk_bytes)
        yield [self.expect(buffer, message)]
        passed_on = self.post(buffer, message, message.peers)
        cargo.unpack(message, buffer)
        yield passed_on
        self.pool.give_back(buffer)

    def post(self, buffer: Array, message: Message, peers: tuple[int, ...]) -> list[MPI.Request]:
        payload = [buffer, message.nbytes, MPI.BYTE]
        return [self.comm.Isend(payload, peer, tag(message)) for peer in peers]

    def expect(self, buffer: Array, message: Message) -> MPI.Request:
        return self.comm.Irecv([buffer, message.nbytes, MPI.BYTE], message.sender, tag(message))


def tag(message: Message) -> int:
    """A gateway interleaves origins as their messages arrive, so each origin has its own tag.

    The odd tag above it is free for replies.
    """
    return 2 * message.origin
