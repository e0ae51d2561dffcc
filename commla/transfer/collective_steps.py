"""Schedules for collectives on a vector that is cut into one segment for each rank.

Each algorithm is written once, as a reduce-scatter: steps after which rank `i` has the sum of
segment `i`. Run backwards, with copies for sums, the same steps are an all-gather.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from commla.layout.axis import Indices
from commla.layout.topology import Topology


class Edge(NamedTuple):
    """The sender hands over its terms of the segments `first:last`."""

    sender: int
    receiver: int
    first: int
    last: int


Step = list[Edge]
"""The edges that one rank takes part in."""


def ring(rank: int, topology: Topology) -> Iterator[Step]:
    """P - 1 steps between neighbours; each segment gathers its terms on a lap around the ring."""
    ranks = topology.ranks
    for step in range(1, ranks):
        yield [
            Edge(sender, (sender + 1) % ranks, segment := (sender - step) % ranks, segment + 1)
            for sender in (rank, (rank - 1) % ranks)
        ]


def tree(rank: int, topology: Topology) -> Iterator[Step]:
    """Recursive halving, in log P steps: each half of a group hands the other its segments."""
    first, last = 0, topology.ranks
    while last - first > 1:
        middle = (first + last + 1) // 2
        mine, other = (range(first, middle), range(middle, last))[:: 1 if rank < middle else -1]
        place = rank - mine.start
        yield [
            Edge(rank, other[place % len(other)], other.start, other.stop),
            *(Edge(sender, rank, mine.start, mine.stop) for sender in other[place :: len(mine)]),
        ]
        first, last = mine.start, mine.stop


def shared(rank: int, topology: Topology) -> Iterator[Step]:
    """One step, straight to each segment's owner: best where the ranks share memory."""
    others = [(rank + shift) % topology.ranks for shift in range(1, topology.ranks)]
    sends = [Edge(rank, other, other, other + 1) for other in others]
    yield sends + [Edge(other, rank, rank, rank + 1) for other in others]


def hierarchical(rank: int, topology: Topology) -> Iterator[Step]:
    """One step for each tier, from the nodes upwards.

    Every group has one keeper for each segment, and all its ranks keep some. A group's keeper is
    also the keeper in the part of it that it belongs to, so each other part sends just once.
    """
    everyone = np.arange(topology.ranks)
    group, keepers, steps = everyone, everyone, []
    for labels in (*reversed(topology.groups), everyone):
        step: Step = []
        kept = np.flatnonzero(keepers == rank)
        for label in np.unique(labels[group]):
            part = group[labels[group] == label]
            if label == labels[rank]:
                own_part = part
                own_keepers = np.where(
                    labels[keepers] == label, keepers, part[everyone % len(part)]
                )
                handed = np.flatnonzero((own_keepers == rank) & (keepers != rank))
                step += _edges(np.full(len(handed), rank), keepers[handed], handed)
            else:
                step += _edges(part[kept % len(part)], keepers[kept], kept)
        group, keepers = own_part, own_keepers
        steps.append(step)
    return reversed(steps)


def _edges(senders: Indices, receivers: Indices, segments: Indices) -> Step:
    triples = zip(senders.tolist(), receivers.tolist(), segments.tolist(), strict=True)
    return [Edge(sender, receiver, segment, segment + 1) for sender, receiver, segment in triples]


def to_root(rank: int, ranks: int, root: int) -> Step:
    """Each rank's segment goes to the root."""
    senders = range(ranks) if rank == root else [rank]
    return [Edge(sender, root, sender, sender + 1) for sender in senders if sender != root]


def backwards(steps: list[Step]) -> list[Step]:
    return [[Edge(e.receiver, e.sender, e.first, e.last) for e in step] for step in reversed(steps)]


ALGORITHMS: dict[str, Callable[[int, Topology], Iterator[Step]]] = {
    "ring": ring,
    "tree": tree,
    "shared": shared,
    "hierarchical": hierarchical,
}

NODE_MPI_BYTES = 1 << 20  # below these, Python's time for each message outweighs any gain
NETWORK_MPI_BYTES = 4 << 10
RING_SEGMENT_BYTES = 1 << 20  # from which a ring's steps are long enough to hide their number


def automatic(nbytes: int, topology: Topology) -> str:
    """The algorithm for a vector of this size."""
    if topology.node_count == 1:
        return "mpi" if nbytes < NODE_MPI_BYTES else "shared"
    if nbytes < NETWORK_MPI_BYTES:
        return "mpi"
    if not topology.is_flat:
        return "hierarchical"
    return "ring" if nbytes >= RING_SEGMENT_BYTES * topology.ranks else "tree"


WHOLE = "shared", "hierarchical"  # these would only add traffic by scattering a rooted vector first


class Role(IntEnum):
    """The vector starts in an input that is never written, and sums go to a work vector."""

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
