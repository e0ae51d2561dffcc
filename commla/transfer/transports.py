"""How a message's bytes get from one host rank to another: by MPI, or through shared memory.

Compiled, as each message passes through here.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from cython import bint

from commla.backend import HOST, Array, Backend
from commla.runtime.arena import Arena
from commla.runtime.context import Context
from commla.runtime.mpi import MPI, Comm
from commla.runtime.tasks import Task
from commla.runtime.workspace import Budget, BufferPool
from commla.transfer.execute import exchange
from commla.transfer.schedule import Message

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

    def carry(self, context: Context, schedule: Any, background: bint) -> Task[None]:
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


MIN_SHARED_BYTES = 4 << 10  # MPI sends less than this in one go, without a receipt

_RECEIPT = bytearray()


class SharedMemoryTransport(MessageTransport):
    """Within a node a message is packed once, into memory that all its readers see.

    Only a slot's number and an empty receipt go through MPI, whose own memory barriers put the
    writing before the reading.
    """

    def __init__(
        self, comm: Comm, pool: BufferPool, budget: Budget, arena: Arena, near: frozenset[int]
    ) -> None:
        super().__init__(comm, HOST, pool, budget)
        self.arena, self.near = arena, near
        self.slots = min(budget.slots, arena.slots // 2)

    def stays_in_node(self, message: Message) -> bool:
        return message.nbytes >= MIN_SHARED_BYTES and self.near.issuperset(message.peers)

    def send(self, message: Message) -> Iterator[list[MPI.Request]]:
        if message.nbytes < MIN_SHARED_BYTES or self.near.isdisjoint(message.peers):
            return super().send(message)
        return self._write(message)

    def receive(self, message: Message) -> Iterator[list[MPI.Request]]:
        if message.nbytes >= MIN_SHARED_BYTES and message.sender in self.near:
            return self._read(message)
        if message.nbytes >= MIN_SHARED_BYTES and not self.near.isdisjoint(message.peers):
            return self._relay(message)
        return super().receive(message)

    def _write(self, message: Message) -> Iterator[list[MPI.Request]]:
        slot = self.arena.free.pop()
        message.pack(self.arena.mine[slot])
        yield self._share(slot, message)
        self.arena.free.append(slot)

    def _read(self, message: Message) -> Iterator[list[MPI.Request]]:
        slot, sender = bytearray(1), message.sender
        tag = tag_from(sender, message)
        yield [self.comm.Irecv(slot, sender, tag)]
        message.unpack(self.arena.slots_of[sender][slot[0]])
        yield [self.comm.Isend(_RECEIPT, sender, tag + 1)]

    def _relay(self, message: Message) -> Iterator[list[MPI.Request]]:
        """Take a message in from the network, straight into the node's one copy of it."""
        slot = self.arena.free.pop()
        yield [self.expect(self.arena.mine[slot], message)]
        requests = self._share(slot, message)
        message.unpack(self.arena.mine[slot])
        yield requests
        self.arena.free.append(slot)

    def _share(self, slot: int, message: Message) -> list[MPI.Request]:
        requests: list[MPI.Request] = []
        far, number, tag = [], bytes([slot]), tag_from(self.rank, message)
        for peer in message.peers:
            if peer in self.near:
                requests += (
                    self.comm.Isend(number, peer, tag),
                    self.comm.Irecv(_RECEIPT, peer, tag + 1),
                )
            else:
                far.append(peer)
        return requests + self.post(self.arena.mine[slot], message, tuple(far)) if far else requests
