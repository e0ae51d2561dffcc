"""What commla keeps for each communicator, and the small collectives that steer algorithms."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from commla.layout.topology import Topology
from commla.runtime import finalize
from commla.runtime.arena import Arena
from commla.runtime.members import Links, Members, join
from commla.runtime.mpi import MPI, Comm, require_matching_launcher
from commla.runtime.options import Options, current_options
from commla.runtime.partners import WAS_INTERRUPTED
from commla.runtime.reservation import Reservation
from commla.runtime.tasks import completion, finish, keep_for_ever, wait
from commla.runtime.workspace import Budget, BufferPool, Workspace

T = TypeVar("T")

DEFAULT_MEMORY_SHARE = 0.5
ARENA_BYTES_PER_RANK = 32 << 10
NO_INDEX = 1 << 62


@dataclass(slots=True)
class ResolvedOptions:
    """What the options in force mean on a context's ranks."""

    options: Options
    topology: Topology
    neighbours: frozenset[int]  # the ranks on this one's node
    memory_limit: int
    budget: Budget
    chunk_bytes: int  # of a message between matrices on the context's device
    router: Any = None  # these two are made when a transfer first needs them
    transport: Any = None  # between hosts


class Context:
    """Some ranks, and what commla keeps for their matrices on one device."""

    device = "cpu"
    gpus: Context | None = None  # the same ranks, for matrices on GPUs
    is_pipelined = is_in_one_step = False
    planned_moves: list[Any] | None = None  # a dry run collects their layouts and item sizes
    _resolved: ResolvedOptions | None = None

    def __init__(self, members: Members, links: Links | None, host: Context | None = None) -> None:
        """A dry run has no links. The context for another device shares its `host`'s accounts."""
        self.members, self.links, self.host = members, links, host or self
        self.rank, self.size, self.threads = members.rank, len(members.leaders), members.threads
        if links:
            self.user_comm, self.comm, self.partners = links
        self.default_memory_limit = int(DEFAULT_MEMORY_SHARE * min(members.memory_shares))
        self.total_memory = sum(members.memory_shares)
        self.node_leader = members.leaders[self.rank]
        self.pool = BufferPool()
        self.reservation: Reservation = host.reservation if host else Reservation()
        self.workspace: Workspace = host.workspace if host else Workspace()
        self.agreed: dict[object, Any] = {}  # small calls that have been checked before
        self.arena: Arena | None = None
        # The first matrix of this size makes the nodes share memory.
        self.arena_bytes: float = ARENA_BYTES_PER_RANK * self.size

    @staticmethod
    def of(comm: Comm | None, call: str = "their first call") -> Context:
        """The context of a communicator, or of the world. Collective when first asked."""
        comm = MPI.COMM_WORLD if comm is None else comm
        if not isinstance(comm, MPI.Intracomm):
            raise TypeError(f"comm must be an mpi4py intracommunicator, got {comm!r}")
        if comm == MPI.COMM_NULL:
            raise ValueError("comm is null or has been freed")
        context: Any = comm.Get_attr(_attribute_key())
        if context is None:
            require_matching_launcher()
            context = Context(*join(comm, _duplicates(comm, call)))
            comm.Set_attr(_attribute_key(), context)
        elif context is WAS_INTERRUPTED:
            raise ValueError(WAS_INTERRUPTED)
        return context

    @staticmethod
    def presumed() -> Context:
        """For a call that lacks the matrix that would name its ranks, and so is about to fail.

        No other rank need be in that call, so it fails alone.
        """
        return Context.of(MPI.COMM_SELF)

    @property
    def is_alive(self) -> bool:
        return bool(self.host.comm)

    @property
    def resolved(self) -> ResolvedOptions:
        options = current_options()
        if self._resolved is None or not (
            self._resolved.options is options or self._resolved.options == options
        ):
            topology = self._topology(options)
            near = np.flatnonzero(topology.nodes == topology.nodes[self.rank]).tolist()
            limit = options.memory_limit or self.default_memory_limit
            budget = Budget.within(limit)
            chunk_bytes = self._chunk_bytes(limit)
            if self.host is self:
                self.workspace.may_keep = budget.kept_bytes > 0
                if not budget.kept_bytes:
                    self.workspace.clear()
            self._resolved = ResolvedOptions(
                options, topology, frozenset(near), limit, budget, chunk_bytes
            )
        return self._resolved

    @property
    def memory_limit(self) -> int:
        return self.resolved.memory_limit

    @property
    def topology(self) -> Topology:
        return self.resolved.topology

    def _topology(self, options: Options) -> Topology:
        per_node = options.ranks_per_node
        nodes = np.arange(self.size) // per_node if per_node else self.members.leaders
        return Topology(nodes, options.tiers, options.machine)

    def _chunk_bytes(self, memory_limit: int) -> int:
        return Budget.within(memory_limit).chunk_bytes

    def begin_step(self) -> None:
        if not self.host.is_in_one_step:
            self.partners.begin_step()

    def barrier(self) -> None:
        self.first(None)

    def first(self, index: int | None) -> int | None:
        """The lowest of the ranks' indices; None if none has one."""
        if self.size == 1:
            return index
        least = -self.partners.meet(None, (-NO_INDEX if index is None else -index, 0, 0, 0, 0))[0]
        return None if least == NO_INDEX else least

    def allreduce(self, values: NDArray[Any], operation: str) -> NDArray[Any]:
        """The "sum", "max" or "min" of a small host array over all ranks."""
        if self.size == 1:
            return values
        return finish(self._reduced(values, operation))

    async def _reduced(self, values: NDArray[Any], operation: str) -> NDArray[Any]:
        self.partners.begin_step()
        result = np.empty_like(values)
        if operation != "sum":
            await completion(self.comm.Iallreduce(values, result, getattr(MPI, operation.upper())))
            return result
        # An all-reduce may add in a different order for each rank; one root cannot.
        await completion(self.comm.Ireduce(values, result, MPI.SUM))
        await completion(self.comm.Ibcast(result))
        return result

    async def broadcast(self, values: NDArray[Any], root: int) -> None:
        """Overwrite a small host array with the root's."""
        if self.size > 1:
            self.partners.begin_step()
            await completion(self.comm.Ibcast(values, root))

    def from_root(self, value: T | None, root: int = 0) -> T:
        """The root's Python object."""
        result: T = pickle.loads(finish(self._broadcast_object(value, root)))
        return result

    def from_all(self, value: T) -> list[T]:
        """Every rank's Python object."""
        return list(map(pickle.loads, finish(self._gathered(value))))

    async def _broadcast_object(self, value: object, root: int) -> Any:
        """mpi4py's own collectives of objects block, and so would miss a partner's end."""
        pickled = pickle.dumps(value if self.rank == root else None, pickle.HIGHEST_PROTOCOL)
        await self.broadcast(length := np.array([len(pickled)]), root)
        data = np.frombuffer(pickled, np.uint8) if self.rank == root else np.empty(length, np.uint8)
        await self.broadcast(data, root)
        return data

    async def _gathered(self, value: object) -> list[bytearray]:
        self.partners.begin_step()
        mine = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        length, lengths = np.array([len(mine)]), np.empty(self.size, int)
        await completion(self.comm.Iallgather(length, lengths))
        bounds = [0, *accumulate(counts := lengths.tolist())]
        joined = bytearray(bounds[-1])
        await completion(self.comm.Iallgatherv(mine, [joined, counts]))
        return [joined[start:stop] for start, stop in pairwise(bounds)]

    def close(self) -> None:
        self.pool.clear()
        self.workspace.clear()
        self.arena = self._resolved = None
        if self.gpus:
            self.gpus.close()
        if self.partners.notice:  # MPI would pass its stray messages to a later communicator
            self.comm = MPI.Intracomm()
        else:
            self.comm.Free()
        finalize.take_leave(self.partners)
        self.partners.comm.Free()


def _duplicates(comm: Comm, call: str) -> list[Comm]:
    """Two: one for data, and one for the partners. Until they exist, no other call may begin."""
    comm.Set_attr(_attribute_key(), WAS_INTERRUPTED)
    duplicates = []
    try:
        for _ in range(2):
            duplicate, request = comm.Idup()
            duplicates.append(duplicate)
            wait([request], partial(finalize.check_strangers, comm, call))
    except BaseException:
        keep_for_ever(duplicates)
        raise
    comm.Delete_attr(_attribute_key())
    return duplicates


@cache
def _attribute_key() -> int:
    """The context hangs on the user's communicator, and is freed with it."""

    def release(_comm: MPI.Comm, _key: int, context: object) -> None:
        if isinstance(context, Context):
            context.close()

    return MPI.Comm.Create_keyval(delete_fn=release)
