"""How a message's bytes get from one GPU to another."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from commla.backend import Array, Backend
from commla.runtime import traffic
from commla.runtime.gpus import GpuContext
from commla.runtime.mpi import MPI
from commla.runtime.workspace import Budget
from commla.transfer.schedule import Message
from commla.transfer.transport import Pending, Transport


def packed_bytes(message: Message, backend: Backend) -> Array:
    """A message's bytes, where they lie or in new memory."""
    if (payload := message.source_bytes()) is None:
        message.pack(payload := backend.buffer(message.nbytes))
    return payload


class StagedTransport(Transport):
    """For any MPI: messages pass through pinned host memory.

    While MPI carries some, the next is packed and downloaded, and the last uploaded and unpacked.
    """

    def __init__(self, gpus: GpuContext, budget: Budget) -> None:
        super().__init__(gpus, gpus.gpu, budget)
        self.gpu, self.pinned = gpus.gpu, gpus.pinned(budget.chunk_bytes)

    def load(self, pending: Pending) -> None:
        self.make_room(pending)
        packed = packed_bytes(pending.message, self.gpu)
        self.gpu.start_download(packed, pending.buffer, pending.nbytes)
        self.gpu.synchronize()

    def make_room(self, pending: Pending) -> None:
        pending.payload = pending.buffer = self.pinned.take()

    def unload(self, pending: Pending) -> None:
        in_place = pending.message.target_bytes()
        landing = self.gpu.buffer(pending.nbytes) if in_place is None else in_place
        self.gpu.start_upload(pending.buffer, landing, pending.nbytes)
        if in_place is None:
            pending.message.unpack(landing)

    def give_back(self, buffer: Array) -> None:
        self.pinned.give_back(buffer)


class DirectTransport(Transport):
    """For a CUDA-aware MPI: messages from and to the GPU's memory.

    MPI knows nothing of streams, so the stream is drained before MPI gets a buffer: a kernel may
    still be packing it, or unpacking its last message.
    """

    def __init__(self, gpus: GpuContext, budget: Budget) -> None:
        super().__init__(gpus, gpus.gpu, budget)
        self.gpu = gpus.gpu

    def load(self, pending: Pending) -> None:
        super().load(pending)
        self._hand_over(pending)

    def make_room(self, pending: Pending) -> None:
        super().make_room(pending)
        self._hand_over(pending)

    def _hand_over(self, pending: Pending) -> None:
        self.gpu.synchronize()
        pending.memory = pending.payload
        pending.payload = MPI.buffer.fromaddress(pending.memory.data.ptr, pending.nbytes)


class NcclTransport:
    """For ranks that each have a GPU of their own: NCCL, in stream order.

    The host never waits. A stream runs its groups of messages one after another, and all ranks cut
    the schedule's one order into the same groups, so the earliest unfinished one can always finish.
    """

    relays_once, short_bytes = True, 0

    def __init__(self, gpus: GpuContext) -> None:
        self.gpus, self.comm = gpus, gpus.nccl()

    async def carry(
        self, outgoing: Iterator[Any], incoming: Iterator[Any], background: bool
    ) -> None:
        messages = heapq.merge(outgoing, incoming, key=attrgetter("order"))
        for _, group in groupby(messages, lambda message: message.order[:2]):  # turn and shift
            self._carry_group(list(group))

    def _carry_group(self, messages: list[Message]) -> None:
        rank, gpu = self.gpus.rank, self.gpus.gpu
        # Origins send in a first wave, and gateways pass on what they got in a second.
        sends: tuple[list, list] = [], []
        receives: tuple[list, list] = [], []
        arrivals = []
        for message in messages:
            if message.origin != rank:
                payload = gpu.buffer(message.nbytes)
                receives[message.sender != message.origin].append((payload, message.sender))
                arrivals.append((message, payload))
            elif message.peers:
                payload = packed_bytes(message, gpu)
            else:
                arrivals.append((message, None))
            for peer in message.peers:
                sends[message.origin != rank].append((payload, peer))
            traffic.record(message.nbytes, message.peers, self.gpus.resolved.neighbours)
        for wave in zip(sends, receives, strict=True):
            self.comm.exchange(*wave)
        for message, payload in arrivals:
            message.unpack(payload)
