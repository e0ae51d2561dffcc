"""How a message's bytes get from one GPU to another."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from commla.backend import Array
from commla.runtime import traffic
from commla.runtime.context import Context
from commla.runtime.gpus import GpuContext
from commla.runtime.mpi import MPI
from commla.runtime.workspace import Budget
from commla.transfer.schedule import Message
from commla.transfer.transports import MessageTransport, packed_bytes


class StagedTransport(MessageTransport):
    """For any MPI: messages pass through pinned host memory.

    While MPI carries some, the next is packed and downloaded, and the last uploaded and unpacked.
    """

    def __init__(self, gpus: GpuContext, budget: Budget) -> None:
        super().__init__(gpus.comm, gpus.gpu, gpus.pool, budget)
        self.gpu, self.pinned = gpus.gpu, gpus.pinned(budget.chunk_bytes)

    def send(self, message: Message) -> Iterator[list[MPI.Request]]:
        buffer = self.pinned.take()
        self.gpu.start_download(packed_bytes(message, self.gpu), buffer, message.nbytes)
        self.gpu.synchronize()
        yield self.post(buffer, message, message.peers)
        self.pinned.give_back(buffer)

    def receive(self, message: Message) -> Iterator[list[MPI.Request]]:
        buffer = self.pinned.take()
        yield [self.expect(buffer, message)]
        passed_on = self.post(buffer, message, message.peers)
        in_place = message.target_bytes()
        landing = self.gpu.buffer(message.nbytes) if in_place is None else in_place
        self.gpu.start_upload(buffer, landing, message.nbytes)
        if in_place is None:
            message.unpack(landing)
        yield passed_on
        self.pinned.give_back(buffer)


class DirectTransport(MessageTransport):
    """For a CUDA-aware MPI: messages from and to the GPU's memory.

    MPI knows nothing of streams, so the stream is drained before MPI gets a buffer: a kernel may
    still be packing it, or unpacking its last message.
    """

    def __init__(self, gpus: GpuContext, budget: Budget) -> None:
        super().__init__(gpus.comm, gpus.gpu, gpus.pool, budget)
        self.gpu = gpus.gpu

    def post(self, buffer: Array, message: Message, peers: tuple[int, ...]) -> list[MPI.Request]:
        return super().post(self._idle(buffer, message), message, peers) if peers else []

    def expect(self, buffer: Array, message: Message) -> MPI.Request:
        return super().expect(self._idle(buffer, message), message)

    def _idle(self, buffer: Array, message: Message) -> MPI.buffer:
        self.gpu.synchronize()
        return MPI.buffer.fromaddress(buffer.data.ptr, message.nbytes)


class NcclTransport:
    """For ranks that each have a GPU of their own: NCCL, in stream order.

    The host never waits. A stream runs its groups of messages one after another, and all ranks cut
    the schedule's one order into the same groups, so the earliest unfinished one can always finish.
    """

    def __init__(self, gpus: GpuContext) -> None:
        self.gpus, self.comm = gpus, gpus.nccl()

    async def carry(self, context: Context, schedule: Any, background: bool) -> None:
        messages = heapq.merge(schedule.outgoing(), schedule.incoming(), key=attrgetter("order"))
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
