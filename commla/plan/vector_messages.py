"""A collective's steps as messages.

The vector starts in an input that is never written, and sums go to a work vector. Each span's role
says which of the two its message touches on this rank.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from commla.layout.topology import Topology
from commla.plan.collectives import ALGORITHMS, Step, backwards, to_root

WHOLE = "shared", "hierarchical"  # these would only add traffic by scattering a rooted vector first


class Role(IntEnum):
    INPUT = 0  # sent from the input; received as work = input + message
    SUM = 1  # sent from the work vector; received as work += message
    COPY = 2  # sent from the work vector; received as work = message


Span = tuple[int, int, Role]


class Route(NamedTuple):
    """Spans of the vector that one rank sends, or that this one receives."""

    sender: int
    peers: tuple[int, ...]  # none, if this rank receives
    spans: tuple[Span, ...]

    def loads(self, most: int) -> Iterator[list[Span]]:
        """The spans of each message, of at most so many entries."""
        load: list[Span] = []
        room = most
        for first, last, role in self.spans:
            for start in range(first, last, most):
                stop = min(last, start + most)
                if stop - start > room:
                    yield load
                    load, room = [], most
                load.append((start, stop, role))
                room -= stop - start
        yield load


class Collective(NamedTuple):
    name: str
    algorithm: str
    bounds: tuple[int, ...]  # segment `i` is `bounds[i]:bounds[i + 1]`
    root: int
    itemsize: int


@lru_cache(maxsize=8)
def plan_collective(
    job: Collective, rank: int, topology: Topology, chunk_bytes: int
) -> list[list[Route]]:
    """Every collective is a reduce-scatter, an all-gather or both, and maybe a step to a root."""
    bounds, scattering = job.bounds, list(ALGORITHMS[job.algorithm](rank, topology))
    rooted = [to_root(rank, topology.ranks, job.root)]
    if job.name in ("reduce", "bcast") and (
        bounds[-1] * job.itemsize <= chunk_bytes or job.algorithm in WHOLE
    ):
        # With the whole vector as the root's segment, the same steps are a tree or a chain.
        bounds, rooted = (0,) * (job.root + 1) + (bounds[-1],) * (topology.ranks - job.root), []
    sums, copies = {
        "reduce_scatter": (scattering, []),
        "allgather": ([], backwards(scattering)),
        "allreduce": (scattering, backwards(scattering)),
        "reduce": (scattering, rooted),
        "bcast": ([], backwards(scattering + rooted)),
    }[job.name]
    return _routes(sums, copies, bounds, rank)


def _routes(
    sums: Sequence[Step], copies: Sequence[Step], bounds: Sequence[int], rank: int
) -> list[list[Route]]:
    """Steps that sum, and then steps that copy."""
    started = np.zeros(len(bounds) - 1, bool)  # the segments that are in the work vector
    steps = []
    for number, step in enumerate([*sums, *copies]):
        spans: dict[tuple[int, int], list[Span]] = defaultdict(list)
        # Sends first, then receives in the order in which they will be added.
        for sender, receiver, first, last in sorted(
            step, key=lambda e: (e.sender != rank, e.sender)
        ):
            role = Role(int(started[first])) if number < len(sums) else Role.COPY
            started[first:last] |= receiver == rank
            if bounds[first] < bounds[last]:
                spans[sender, receiver].append((bounds[first], bounds[last], role))
        # What several ranks get alike is packed once.
        routes: dict[tuple[int, tuple[Span, ...]], list[int]] = defaultdict(list)
        for (sender, receiver), pieces in spans.items():
            routes[sender, tuple(pieces)].append(receiver)
        steps.append(
            [
                Route(sender, tuple(receivers) if sender == rank else (), pieces)
                for (sender, pieces), receivers in routes.items()
            ]
        )
    return steps
