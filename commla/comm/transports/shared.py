"""The transport within a node: a message is packed once, into memory that all its readers see.

Only a slot's number and an empty receipt go through MPI, whose own memory barriers put the
writing before the reading.
"""

from __future__ import annotations

from collections.abc import Iterator

from commla.backend import HOST
from commla.comm.arena import Arena
from commla.comm.mpi import MPI, Comm
from commla.comm.schedule import Message
from commla.comm.transports.messages import MessageTransport, tag_from
from commla.comm.workspace import Budget, BufferPool

MIN_SHARED_BYTES = 4 << 10  # MPI sends less than this in one go, without a receipt

_RECEIPT = bytearray()


class SharedMemoryTransport(MessageTransport):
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
