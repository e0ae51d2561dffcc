"""A collective's steps as messages for the transfer engine.

The vector is a matrix of one column. It starts in an input that is never written, and sums go to
a work vector; each box's leg says which of the two its message touches on this rank.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from commla.layout.layout import whole
from commla.layout.memo import memoized
from commla.layout.strand import Strand
from commla.layout.topology import Topology
from commla.plan.collectives import ALGORITHMS, Step, backwards, to_root
from commla.plan.messages import Leg, Message, Share, loads
from commla.plan.transfer import MESSAGE_BYTES

CELL = 0, 0
WHOLE = "shared", "hierarchical"  # these would only add traffic by scattering a rooted vector first


class Role(IntEnum):
    INPUT = 0  # sent from the input; received as work = input + message
    SUM = 1  # sent from the work vector; received as work += message
    COPY = 2  # sent from the work vector; received as work = message


class VectorStep(NamedTuple):
    incoming: list[Message]
    outgoing: list[Message]

    def messages(self, *, outgoing: bool) -> Iterable[Message]:
        return self[outgoing]


class Collective(NamedTuple):
    name: str
    algorithm: str
    bounds: tuple[int, ...]  # segment `i` is `bounds[i]:bounds[i + 1]`
    root: int
    itemsize: int


@memoized(lambda steps: MESSAGE_BYTES * sum(len(m.boxes) for s in steps for m in (*s[0], *s[1])))
def plan_collective(
    job: Collective, rank: int, topology: Topology, chunk_bytes: int
) -> list[VectorStep]:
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
    return _vector_steps(sums, copies, bounds, rank, job.itemsize, chunk_bytes)


def _vector_steps(
    sums: Sequence[Step],
    copies: Sequence[Step],
    bounds: Sequence[int],
    rank: int,
    itemsize: int,
    chunk_bytes: int,
) -> list[VectorStep]:
    """Steps that sum, and then steps that copy."""
    column = whole((bounds[-1], 1), (rank,))
    legs = (Leg(column, column, itemsize, False, False, False),) * len(Role)
    started = np.zeros(len(bounds) - 1, bool)  # the segments that are in the work vector
    steps = []
    for number, step in enumerate([*sums, *copies]):
        spans: dict[tuple[int, int], list[tuple[int, int, Role]]] = defaultdict(list)
        # Sends first, then receives in the order in which they will be added.
        for sender, receiver, first, last in sorted(
            step, key=lambda e: (e.sender != rank, e.sender)
        ):
            role = Role(int(started[first])) if number < len(sums) else Role.COPY
            started[first:last] |= receiver == rank
            if bounds[first] < bounds[last]:
                spans[sender, receiver].append((bounds[first], bounds[last], role))
        # What several ranks get alike is packed once.
        routes: dict[tuple[int, tuple[tuple[int, int, Role], ...]], list[int]] = defaultdict(list)
        for (sender, receiver), pieces in spans.items():
            routes[sender, tuple(pieces)].append(receiver)
        queues = VectorStep([], [])
        for (sender, route), receivers in routes.items():
            shares = [
                Share(role, CELL, CELL, [_span(lo, hi)], [_span(0, 1)]) for lo, hi, role in route
            ]
            peers = tuple(receivers) if sender == rank else ()
            for turn, load in enumerate(loads(shares, legs, chunk_bytes)):
                queues[sender == rank].append(Message((turn, sender), sender, sender, peers, *load))
        for queue in queues:
            queue.sort(key=lambda message: message.order)
        steps.append(queues)
    return steps


def _span(lo: int, hi: int) -> Strand:
    return Strand(slice(lo, hi, 1), slice(lo, hi, 1), (hi - lo,), hi - lo)
