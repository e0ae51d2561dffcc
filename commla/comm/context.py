"""What commla keeps for each communicator, and the small collectives that steer algorithms."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from commla.comm import node, settings
from commla.comm.arena import Arena
from commla.comm.buffers import Budget, BufferPool
from commla.comm.mpi import MPI, Comm, require_matching_launcher
from commla.comm.tasks import completion, wait
from commla.layout.memo import store
from commla.layout.topology import Topology
from commla.plan.messages import Leg
from commla.plan.transfer import TransferPlan, plan_transfer

T = TypeVar("T")

DEFAULT_MEMORY_SHARE = 0.5

_parts_of_the_world: set[Context] = set()


class Context:
    """A private duplicate of a user's communicator, with what is known about its ranks."""

    device = "cpu"
    gpus: Context | None = None  # the same ranks, for matrices on GPUs

    def __init__(self, user_comm: Comm) -> None:
        require_matching_launcher()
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
        self.node_leader, self.rank_in_node = min(ranks), ranks.index(self.rank)
        self.pool = BufferPool()
        self.agreed: dict[object, Any] = {}  # small calls that have been checked before
        self.arena: Arena | None = None
        self.has_sought_arena = False
        self._leaders: tuple[int, ...] = leaders
        self._described: tuple[object, Topology, frozenset[int]] | None = None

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
            if comm not in (MPI.COMM_WORLD, MPI.COMM_SELF):
                _parts_of_the_world.add(context)
        return context

    @staticmethod
    def presumed() -> Context:
        """For a call that lacks the matrix that would name its ranks, and so is about to fail.

        That is the world, unless some of its ranks may be working on their own.
        """
        return Context.of(MPI.COMM_SELF if _parts_of_the_world else None)

    @property
    def host(self) -> Context:
        """The context of these ranks' matrices in host memory."""
        return self

    @property
    def is_alive(self) -> bool:
        return bool(self.comm)

    @property
    def memory_limit(self) -> int:
        return settings.current().memory_limit or self.default_memory_limit

    @property
    def topology(self) -> Topology:
        return self._description()[1]

    @property
    def neighbours(self) -> frozenset[int]:
        """The ranks on this one's node."""
        return self._description()[2]

    def _description(self) -> tuple[object, Topology, frozenset[int]]:
        options = settings.current()
        per_node, tiers = key = options.ranks_per_node, options.tiers
        if self._described is None or self._described[0] != key:
            nodes = np.arange(self.size) // per_node if per_node else np.array(self._leaders)
            neighbours = frozenset(np.flatnonzero(nodes == nodes[self.rank]).tolist())
            self._described = key, Topology(nodes, tiers, self.threads), neighbours
        return self._described

    def plan(self, legs: tuple[Leg, ...]) -> TransferPlan:
        """This rank's part in a transfer."""
        budget = Budget.within(self.memory_limit)
        store.resize(budget.plan_bytes)
        return plan_transfer(legs, self.rank, self.topology, self._chunk_bytes(budget))

    def _chunk_bytes(self, budget: Budget) -> int:
        return budget.chunk_bytes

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

    def close(self) -> None:
        self.pool.clear()
        self.arena = None
        if self.gpus:
            self.gpus.close()
        self.comm.Free()


@cache
def _attribute_key() -> int:
    """The context hangs on the user's communicator, and is freed with it."""

    def release(_comm: MPI.Comm, _key: int, context: Context) -> None:
        _parts_of_the_world.discard(context)
        context.close()

    return MPI.Comm.Create_keyval(delete_fn=release)
