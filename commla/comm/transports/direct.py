"""The transport for a CUDA-aware MPI: messages from and to the GPU's memory.

MPI knows nothing of streams, so the stream is drained before MPI gets a buffer: a kernel may
still be packing it, or unpacking its last message.
"""

from __future__ import annotations

from commla.backend import Array
from commla.comm.gpus import GpuContext
from commla.comm.mpi import MPI
from commla.comm.schedule import Message
from commla.comm.transports.messages import MessageTransport
from commla.comm.workspace import Budget


class DirectTransport(MessageTransport):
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
