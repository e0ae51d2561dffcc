"""A communicator's ranks as users of GPUs: their memory, and how they can reach each other."""

from __future__ import annotations

import ctypes
import os
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from commla.backend import Backend, backend_for, cuda_backend
from commla.runtime.agreement import Agreement
from commla.runtime.context import DEFAULT_MEMORY_SHARE, Context
from commla.runtime.mpi import MPI, library_version
from commla.runtime.options import TRANSPORTS, current_options
from commla.runtime.workspace import Budget

if TYPE_CHECKING:
    from commla.backend.cuda.nccl import Communicator
    from commla.backend.cuda.staging import PinnedPool

LAUNCH_BYTES = 1 << 32  # of one copy on a lone rank, which needs no buffer and no cache


class Device(NamedTuple):
    """What one rank brings."""

    gpu: tuple[int, str]  # its node's first rank, and its place on the bus
    name: str
    memory_bytes: int
    aware_mpi: bool | None  # None if the library cannot say
    has_nccl: bool


class GpuContext(Context):
    """The context of matrices on GPUs. All but its memory and buffers is the host context's."""

    device = "cuda"

    def __init__(self, host: Context) -> None:
        """Local, so that a rank without a GPU can fail alone. `connect` completes it."""
        super().__init__(host.members, host.links, host)
        rank_in_node = host.members.leaders[: host.rank].count(host.node_leader)
        self.gpu = cuda_backend(rank_in_node=rank_in_node)
        self.default_memory_limit = int(DEFAULT_MEMORY_SHARE * self.gpu.memory_bytes)
        self.devices: list[Device] = []
        self.transports: list[str] = []  # those known to work, the best last
        self._obstacles: dict[str, str] = {}
        self._pinned: PinnedPool | None = None
        self._nccl: Communicator | None = None

    def meet(self) -> None:
        """Collective. Learn which ranks share a GPU, and which transports all can use."""
        gpu = self.gpu
        mine = Device(
            (self.node_leader, gpu.bus_id),
            gpu.name,
            gpu.memory_bytes,
            mpi_takes_device_memory(),
            self.size > 1 and gpu.nccl.is_available(),
        )
        self.devices = devices = self.from_all(mine)
        sharers = Counter(device.gpu for device in devices)
        gpu.sharers = max(gpu.sharers, sharers[mine.gpu])
        least = min(device.memory_bytes // sharers[device.gpu] for device in devices)
        self.default_memory_limit = int(DEFAULT_MEMORY_SHARE * least)
        self._resolved = None
        if any(device.aware_mpi is False for device in devices):
            self._obstacles["mpi"] = "the MPI library has no CUDA support, or has it switched off"
        if len(sharers) < self.size:
            self._obstacles["nccl"] = "some ranks share a GPU"
        elif not all(device.has_nccl for device in devices):
            self._obstacles["nccl"] = "NCCL is not installed"
        unsure = set() if all(device.aware_mpi for device in devices) else {"mpi"}
        self.transports = [t for t in TRANSPORTS if t not in {*self._obstacles, *unsure}]

    def check_transport(self) -> None:
        wanted = current_options().transport
        if wanted in self._obstacles and self.size > 1:
            raise ValueError(f"transport {wanted!r} cannot be used: {self._obstacles[wanted]}")

    @property
    def transport(self) -> str:
        """The name of the one in use, which is the same on all ranks."""
        self.check_transport()
        wanted = current_options().transport
        return self.transports[-1] if wanted == "auto" or self.size == 1 else wanted

    def _chunk_bytes(self, memory_limit: int) -> int:
        if self.size == 1:
            return LAUNCH_BYTES
        return Budget.within(memory_limit, self.gpu).chunk_bytes

    def pinned(self, nbytes: int) -> PinnedPool:
        if self._pinned is None or self._pinned.nbytes != nbytes:
            if self._pinned:
                self._pinned.clear()
            self._pinned = self.gpu.PinnedPool(nbytes)
        return self._pinned

    def nccl(self) -> Communicator:
        """Collective when first asked."""
        if self._nccl is None:
            identifier = self.from_root(self.gpu.nccl.new_identifier() if self.rank == 0 else None)
            self._nccl = self.gpu.nccl.Communicator(identifier, self.rank, self.size)
        return self._nccl

    def close(self) -> None:
        self.pool.clear()
        if self._pinned:
            self._pinned.clear()
        if self._nccl:
            self._nccl.close()


def on_gpus(context: Context) -> GpuContext:
    """Local. The context may not be connected yet."""
    host = context.host
    if not isinstance(host.gpus, GpuContext):
        host.gpus = GpuContext(host)
    host.gpus.gpu.activate()
    return host.gpus


def connect(context: Context) -> GpuContext:
    """Collective when first asked. A rank without CuPy or a GPU is an error on all."""
    gpus = context.host.gpus
    if isinstance(gpus, GpuContext) and gpus.devices:
        return gpus
    with Agreement(context, "use GPUs"):
        gpus = on_gpus(context)
    gpus.meet()
    return gpus


def placed(context: Context, device: str) -> tuple[Context, Backend]:
    """Local. The context and the backend of matrices on a device."""
    if device == GpuContext.device:
        gpus = on_gpus(context)
        return gpus, gpus.gpu
    return context.host, backend_for(device)


@cache
def mpi_takes_device_memory() -> bool | None:
    """None if the library cannot say. Giving it a pointer that it cannot take is a crash."""
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return verdict(library_version(), None if query is None else bool(query()), os.environ)


def verdict(library: str, claim: bool | None, environment: Mapping[str, str]) -> bool | None:
    """From the library's name and version, and its answer to MPIX_Query_cuda_support."""
    if "CRAY MPICH" in library.upper():
        return environment.get("MPICH_GPU_SUPPORT_ENABLED") == "1"
    if claim and library.startswith("Open MPI"):
        switch = environment.get("OMPI_MCA_opal_cuda_support", "").lower()
        if switch in ("0", "false"):
            return False
        # Before version 5 the answer is about the build, and a file may have switched CUDA off.
        if library.startswith(("Open MPI v3.", "Open MPI v4.")) and switch not in ("1", "true"):
            return None
    return claim
