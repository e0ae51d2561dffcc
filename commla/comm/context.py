"""What commla keeps for each communicator, and the small collectives that steer algorithms."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from commla.backend import HOST
from commla.comm import node, settings
from commla.comm.arena import Arena
from commla.comm.buffers import Budget, BufferPool
from commla.comm.farewell import take_leave_at_the_end
from commla.comm.mpi import MPI, Comm, require_matching_launcher
from commla.comm.promises import Promises
from commla.comm.tasks import completion, wait
from commla.layout.memo import store
from commla.layout.topology import Tier, Topology
from commla.plan.messages import Leg
from commla.plan.transfer import TransferPlan, plan_transfer

T = TypeVar("T")

DEFAULT_MEMORY_SHARE = 0.5

_parts_of_the_world: set[Context] = set()


class Terms(NamedTuple):
    """What the options in force mean on a context's ranks."""

    options: settings.Settings
    topology: Topology
    neighbours: frozenset[int]  # the ranks on this one's node
    memory_limit: int
    budget: Budget
    chunk_bytes: int  # of a message between matrices on the context's device
    transports: dict[bool, Any]  # on the host, by whether a transfer is large


class Context:
    """A private duplicate of a user's communicator, with what is known about its ranks."""

    device = "cpu"
    gpus: Context | None = None  # the same ranks, for matrices on GPUs
    _terms: Terms | None = None

    def __init__(self, user_comm: Comm) -> None:
        require_matching_launcher()
        self.user_comm = user_comm
        self.comm = user_comm.Dup()
        self.rank, self.size = self.comm.rank, self.comm.size
        on_node = MPI.Intracomm(self.comm.Split_type(MPI.COMM_TYPE_SHARED))
        ranks, cores = zip(*on_node.allgather((self.rank, node.cores())), strict=True)
        on_node.Free()
        threads = HOST.threads = node.share_out_threads(node.ranks_on_my_cores(cores))
        mine = min(ranks), threads, node.memory_share(len(ranks))
        leaders, all_threads, shares = zip(*self.comm.allgather(mine), strict=True)
        self.threads: int = min(all_threads)
        self.default_memory_limit = int(DEFAULT_MEMORY_SHARE * min(shares))
        self.total_memory: int = sum(shares)
        self.node_leader, self.rank_in_node = min(ranks), ranks.index(self.rank)
        self.pool, self.promises = BufferPool(), Promises()
        self.agreed: dict[object, Any] = {}  # small calls that have been checked before
        self.arena: Arena | None = None
        self.has_sought_arena = False
        self._leaders: tuple[int, ...] = leaders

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
            if comm == MPI.COMM_WORLD and comm.size > 1:
                take_leave_at_the_end(context)
            elif comm not in (MPI.COMM_WORLD, MPI.COMM_SELF):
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
    def terms(self) -> Terms:
        options = settings.current()
        if self._terms is None or self._terms.options != options:
            topology = self._topology(options.ranks_per_node, options.tiers)
            near = np.flatnonzero(topology.nodes == topology.nodes[self.rank]).tolist()
            limit = options.memory_limit or self.default_memory_limit
            budget = Budget.within(limit)
            chunk_bytes = self._chunk_bytes(limit)
            self._terms = Terms(options, topology, frozenset(near), limit, budget, chunk_bytes, {})
        store.capacity = self._terms.budget.plan_bytes
        return self._terms

    @property
    def memory_limit(self) -> int:
        return self.terms.memory_limit

    @property
    def topology(self) -> Topology:
        return self.terms.topology

    def _topology(self, per_node: int | None, tiers: tuple[Tier, ...]) -> Topology:
        nodes = np.arange(self.size) // per_node if per_node else np.array(self._leaders)
        return Topology(nodes, tiers, self.threads)

    def plan(self, legs: tuple[Leg, ...]) -> TransferPlan:
        """This rank's part in a transfer."""
        terms = self.terms
        return plan_transfer(legs, self.rank, terms.topology, terms.chunk_bytes)

    def _chunk_bytes(self, memory_limit: int) -> int:
        return Budget.within(memory_limit).chunk_bytes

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
        self.arena = self._terms = None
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
