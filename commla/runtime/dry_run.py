"""A stand-in for a communicator, on which the real algorithms run without MPI or data.

As the outsider, which owns nothing, it sees the transfers to and from a grid. As one of the ranks,
it sees the messages that this rank would exchange on the grid.
"""

import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from commla.layout.topology import Topology
from commla.runtime.context import Context
from commla.runtime.members import Members
from commla.runtime.options import Options

OUTSIDER = -1
WHOLE = 1 << 60  # bytes in a message, so that none is cut


class DryRun(Context):
    relays_once, short_bytes = False, 0

    def __init__(self, topology: Topology, threads: int, memory_limit: int) -> None:
        super().__init__(Members(OUTSIDER, range(topology.ranks), threads, [memory_limit]), None)
        self.arena_bytes, self.planned_moves = math.inf, []
        self.sent_bytes = 0
        self.received: list[tuple[int, int]] = []  # each message's sender and bytes
        self._given = topology
        self.resolved.transport = self

    def become(self, rank: int) -> None:
        self.rank, self.sent_bytes, self.received, self.planned_moves = rank, 0, [], None

    async def carry(
        self, outgoing: Iterator[Any], incoming: Iterator[Any], background: bool
    ) -> None:
        for message in outgoing:
            self.sent_bytes += message.nbytes * len(message.peers)
        for message in incoming:
            self.sent_bytes += message.nbytes * len(message.peers)
            if message.sender != self.rank:
                self.received.append((message.sender, message.nbytes))

    async def drain(self) -> None:
        pass

    @property
    def is_alive(self) -> bool:
        return True

    def _topology(self, options: Options) -> Topology:
        return self._given

    def _chunk_bytes(self, memory_limit: int) -> int:
        return WHOLE

    def begin_step(self) -> None:
        pass

    def first(self, index: int | None) -> int | None:
        return index

    async def broadcast(self, values: NDArray[Any], root: int) -> None:
        pass
