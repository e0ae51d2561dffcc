"""The transport between GPUs for any MPI: messages pass through pinned host memory.

MPI never sees the GPU's memory. While it carries some messages, the next is packed and downloaded,
and the last is uploaded and unpacked.
"""

from __future__ import annotations

from collections.abc import Iterator

from commla.comm.gpus import GpuContext
from commla.comm.mpi import MPI
from commla.comm.schedule import Message
from commla.comm.transports.messages import MessageTransport, packed_bytes
from commla.comm.workspace import Budget


class StagedTransport(MessageTransport):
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
