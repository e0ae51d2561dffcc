"""The transport between GPUs for any MPI: messages pass through pinned host memory.

MPI never sees the GPU's memory. While it carries some messages, the next is packed and downloaded,
and the last is uploaded and unpacked.
"""

from __future__ import annotations

from collections.abc import Iterator

from commla.comm.buffers import Budget
from commla.comm.cargo import Cargo
from commla.comm.gpus import GpuContext
from commla.comm.mpi import MPI
from commla.comm.transports.messages import MessageTransport
from commla.plan.messages import Message


class StagedTransport(MessageTransport):
    def __init__(self, gpus: GpuContext, budget: Budget) -> None:
        super().__init__(gpus.comm, gpus.gpu, gpus.pool, budget)
        self.gpu, self.pinned = gpus.gpu, gpus.pinned(budget.chunk_bytes)

    def send(self, message: Message, cargo: Cargo) -> Iterator[list[MPI.Request]]:
        buffer = self.pinned.take()
        self.gpu.start_download(cargo.packed_bytes(message), buffer, message.nbytes)
        self.gpu.synchronize()
        yield self.post(buffer, message, message.peers)
        self.pinned.give_back(buffer)

    def receive(self, message: Message, cargo: Cargo) -> Iterator[list[MPI.Request]]:
        buffer = self.pinned.take()
        yield [self.expect(buffer, message)]
        passed_on = self.post(buffer, message, message.peers)
        in_place = cargo.target_bytes(message)
        landing = self.gpu.buffer(message.nbytes) if in_place is None else in_place
        self.gpu.start_upload(buffer, landing, message.nbytes)
        if in_place is None:
            cargo.unpack(message, landing)
        yield passed_on
        self.pinned.give_back(buffer)
