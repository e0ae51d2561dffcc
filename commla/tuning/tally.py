"""The traffic of many transfers, added up; from a sample of them where that would take long."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from commla.layout.layout import Layout
from commla.layout.topology import Topology
from commla.tuning.flow import PerRank, flow, gross_entries

EXACT_RANKS = 256  # up to here every hop is followed
SAMPLE_RANKS = 1 << 15  # transfers of one kind times ranks, beyond that
SAMPLE_HOPS = 1 << 17  # of one transfer
MIN_SAMPLE = 4


class Leg(NamedTuple):
    """What a tally needs to know of a move."""

    source: Layout
    target: Layout
    itemsize: int


class Tally(NamedTuple):
    sent_bytes: PerRank
    bytes_by_distance: PerRank
    messages: float
    is_exact: bool


def tally(legs: Sequence[tuple[Leg, int]], topology: Topology, chunk_bytes: int) -> Tally:
    """For legs that each happen some number of times."""
    small = topology.ranks <= EXACT_RANKS
    sent, by_distance = np.zeros(topology.ranks), np.zeros(len(topology.seconds_per_byte))
    messages, is_exact = 0.0, True
    for kind in _by_kind(legs):
        count = (
            len(kind) if small else min(len(kind), max(MIN_SAMPLE, SAMPLE_RANKS // topology.ranks))
        )
        for (leg, times), scale in _sample(kind, count):
            moved = flow(leg.source, leg.target, topology, 1 << 40 if small else SAMPLE_HOPS)
            weight = leg.itemsize * times * scale
            # Roles rotate from step to step, so a sample's senders stand for all ranks.
            sent += weight * (moved.sent if count == len(kind) else moved.sent.mean())
            by_distance += weight * moved.by_distance
            chunks = leg.itemsize * moved.total / chunk_bytes
            messages += times * scale * max(moved.pairs, chunks + moved.pairs / 2)
            is_exact &= moved.is_exact and count == len(kind)
    return Tally(sent, by_distance, messages, is_exact)


def _sample(kind: list[tuple[Leg, int]], count: int) -> list[tuple[tuple[Leg, int], float]]:
    """Some legs, each with how many of its size it stands for.

    The steps of an algorithm differ in size, which is known for all, but hardly in pattern.
    """
    if count == len(kind):
        return [(entry, 1) for entry in kind]
    sizes = np.array([*map(_gross_bytes, kind)])
    picks = sizes.cumsum().searchsorted((np.arange(count) + 0.5) / count * sizes.sum())
    return [(kind[i], sizes.sum() / count / sizes[i]) for i in picks]


def _gross_bytes(entry: tuple[Leg, int]) -> float:
    leg, times = entry
    return gross_entries(leg.source, leg.target) * leg.itemsize * times


def _by_kind(legs: Sequence[tuple[Leg, int]]) -> list[list[tuple[Leg, int]]]:
    """Group the legs that play the same role in successive steps."""
    kinds: dict[object, list[tuple[Leg, int]]] = defaultdict(list)
    for leg, times in legs:
        if leg.source != leg.target and _gross_bytes((leg, times)):
            ends = (
                (end.rows.count > 1, end.cols.count > 1, end.owners.depth > 1, end.owners.partial)
                for end in (leg.source, leg.target)
            )
            kinds[*ends, leg.source.shape[0] == leg.source.shape[1]].append((leg, times))
    return list(kinds.values())
