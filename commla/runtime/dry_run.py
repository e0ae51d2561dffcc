"""A stand-in for a communicator, on which the real algorithms run without MPI or data.

Its one rank owns nothing and so computes nothing, but it sees every transfer.
"""

from typing import Any

from numpy.typing import NDArray

from commla.layout.topology import Tier, Topology
from commla.runtime.context import Context
from commla.runtime.reservation import Reservation
from commla.runtime.workspace import Workspace

OUTSIDER = -1


class DryRun(Context):
    def __init__(self, topology: Topology, threads: int, memory_limit: int) -> None:
        self.rank, self.size, self.threads = OUTSIDER, topology.ranks, threads
        self.default_memory_limit = memory_limit
        self.reservation, self.workspace = Reservation(), Workspace()
        self.planned_moves = []
        self._given = topology

    @property
    def is_alive(self) -> bool:
        return True

    def _topology(self, per_node: int | None, tiers: tuple[Tier, ...]) -> Topology:
        return self._given

    def allreduce(self, values: NDArray[Any], operation: str) -> NDArray[Any]:
        return values

    async def maximum(self, values: NDArray[Any]) -> NDArray[Any]:
        return values

    async def broadcast(self, values: NDArray[Any], root: int) -> None:
        pass
