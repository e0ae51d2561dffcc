"""The transport within a node: a message is packed once, into memory that all its readers see.

Only a slot's number and an empty receipt go through MPI, whose own memory barriers put the
writing before the reading.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from commla.backend import HOST, Array
from commla.comm.arena import Arena
from commla.comm.buffers import Budget, BufferPool
from commla.comm.cargo import Cargo
from commla.comm.mpi import MPI, Comm
from commla.comm.transports.messages import MessageTransport, tag
from commla.plan.messages import Message

MIN_SHARED_BYTES = 32 << 10  # MPI sends less than this in one go, without a receipt


class SharedMemoryTransport(MessageTransport):
    def __init__(
        self, comm: Comm, pool: BufferPool, budget: Budget, arena: Arena, near: frozenset[int]
    ) -> None:
        super().__init__(comm, HOST, pool, budget)
        self.arena, self.near = arena, near
        self.slots = min(budget.slots, arena.slots // 2)

    def send(self, message: Message, cargo: Cargo) -> Iterator[list[MPI.Request]]:
        if message.nbytes < MIN_SHARED_BYTES or self.near.isdisjoint(message.peers):
            yield from super().send(message, cargo)
            return
        slot = self.arena.free.pop()
        cargo.pack(message, self.arena.mine[slot])
        yield self._share(slot, message)
        self.arena.free.append(slot)

    def receive(self, message: Message, cargo: Cargo) -> Iterator[list[MPI.Request]]:
        if message.nbytes >= MIN_SHARED_BYTES and message.sender in self.near:
            slot = np.empty(1, np.int64)
            yield [self.comm.Irecv(slot, message.sender, tag(message))]
            cargo.unpack(message, self.arena.slots_of[message.sender][slot[0]])
            yield [self.comm.Isend(_RECEIPT, message.sender, tag(message) + 1)]
        elif message.nbytes >= MIN_SHARED_BYTES and not self.near.isdisjoint(message.peers):
            yield from self._relay(message, cargo)
        else:
            yield from super().receive(message, cargo)

    def _relay(self, message: Message, cargo: Cargo) -> Iterator[list[MPI.Request]]:
        """Take a message in from the network, straight into the node's one copy of it."""
        slot = self.arena.free.pop()
        yield [self.expect(self.arena.mine[slot], message)]
        requests = self._share(slot, message)
        cargo.unpack(message, self.arena.mine[slot])
        yield requests
        self.arena.free.append(slot)

    def _share(self, slot: int, message: Message) -> list[MPI.Request]:
        far = tuple(peer for peer in message.peers if peer not in self.near)
        requests = self.post(self.arena.mine[slot], message, far)
        number = np.array([slot], np.int64)
        for peer in message.peers:
            if peer in self.near:
                requests.append(self.comm.Isend(number, peer, tag(message)))
                requests.append(self.comm.Irecv(_RECEIPT, peer, tag(message) + 1))
        return requests


_RECEIPT: Array = np.empty(0, np.uint8)
