"""What commla keeps for each communicator, and the small collectives that steer algorithms."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from commla.comm import node, settings
from commla.comm.buffers import BufferPool
from commla.comm.mpi import MPI, Comm
from commla.comm.tasks import completion, wait

T = TypeVar("T")

DEFAULT_MEMORY_SHARE = 0.5


class Context:
    """A private duplicate of a user's communicator, with what is known about its ranks."""

    def __init__(self, user_comm: Comm) -> None:
        self.user_comm = user_comm
        self.comm = user_comm.Dup()
        self.rank, self.size = self.comm.rank, self.comm.size
        on_node = MPI.Intracomm(self.comm.Split_type(MPI.COMM_TYPE_SHARED))
        ranks, cores = zip(*on_node.allgather((self.rank, node.cores())), strict=True)
        on_node.Free()
        threads = node.share_out_threads(node.ranks_on_my_cores(cores))
        mine = min(ranks), threads, node.memory_share(len(ranks))
        leaders, all_threads, shares = zip(*self.comm.allgather(mine), strict=True)
        self.threads: int = min(all_threads)
        self.default_memory_limit = int(DEFAULT_MEMORY_SHARE * min(shares))
        self.total_memory: int = sum(shares)
        self.pool = BufferPool()
        self._leaders: tuple[int, ...] = leaders
        self._node_count = len(set(leaders))

    @staticmethod
    def of(comm: Comm | None) -> Context:
        """The context of a communicator, or of the world. Collective when first asked."""
        comm = MPI.COMM_WORLD if comm is None else comm
        if not isinstance(comm, MPI.Intracomm):
            raise TypeError(f"comm must be an mpi4py intracommunicator, got {comm!r}")
        if comm == MPI.COMM_NULL:
            raise ValueError("comm is null or has been freed")
        context: Any = comm.Get_attr(_attribute_key())
        if context is None:
            context = Context(comm)
            comm.Set_attr(_attribute_key(), context)
        return context

    @property
    def memory_limit(self) -> int:
        return settings.current().memory_limit or self.default_memory_limit

    @property
    def nodes(self) -> int:
        per_node = settings.current().ranks_per_node
        return -(-self.size // per_node) if per_node else self._node_count

    def is_remote(self, rank: int) -> bool:
        """Whether a rank is on another node."""
        if per_node := settings.current().ranks_per_node:
            return rank // per_node != self.rank // per_node
        return self._leaders[rank] != self._leaders[self.rank]

    def combine(self, values: NDArray[Any], operation: str) -> NDArray[Any]:
        """The "sum", "max" or "min" of a small host array over all ranks."""
        if self.size == 1:
            return values
        result = np.empty_like(values)
        if operation != "sum":
            wait([self.comm.Iallreduce(values, result, getattr(MPI, operation.upper()))])
            return result
        # An all-reduce may add in a different order for each rank; one root cannot.
        wait([self.comm.Ireduce(values, result, MPI.SUM)])
        wait([self.comm.Ibcast(result)])
        return result

    async def maximum(self, values: NDArray[Any]) -> NDArray[Any]:
        result = np.empty_like(values)
        await completion(self.comm.Iallreduce(values, result, MPI.MAX))
        return result

    async def broadcast(self, values: NDArray[Any], root: int) -> None:
        """Overwrite a small host array with the root's."""
        if self.size > 1:
            await completion(self.comm.Ibcast(values, root))

    def from_root(self, value: T | None, root: int = 0) -> T:
        """The root's Python object."""
        result: T = self.comm.bcast(value, root)
        return result

    def from_all(self, value: T) -> list[T]:
        """Every rank's Python object."""
        return self.comm.allgather(value)


@cache
def _attribute_key() -> int:
    """The context hangs on the user's communicator, and is freed with it."""

    def release(_comm: MPI.Comm, _key: int, context: Context) -> None:
        context.pool.clear()
        context.comm.Free()

    return MPI.Comm.Create_keyval(delete_fn=release)
