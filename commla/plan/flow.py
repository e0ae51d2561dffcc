"""What a transfer moves over all ranks, and how long that takes."""

from typing import NamedTuple

import numpy as np

from commla.layout.layout import Layout
from commla.layout.overlap import Overlap, overlap
from commla.layout.topology import Topology
from commla.plan.routes import Hops, route
from commla.plan.volume import PerRank, held_entries, kept_entries

MAX_HOPS = 1 << 15  # that a planner follows; of more it takes a sample


class Flow(NamedTuple):
    """In entries. `sent.sum()` is always exact, and the rest if the transfer was not sampled."""

    sent: PerRank
    received: PerRank
    kept: PerRank
    by_distance: PerRank
    partners: float  # pairs of a sender and a receiver
    seconds_per_byte: float  # of an entry, on the busiest links
    is_exact: bool


def gross_entries(source: Layout, target: Layout) -> float:
    """What would move if no rank had anything in place."""
    rows = min(sum(source.rows.sizes), sum(target.rows.sizes))
    cols = min(sum(source.cols.sizes), sum(target.cols.sizes))
    terms = source.owners.depth if source.owners.partial else 1
    copies = 1 if target.owners.partial else target.owners.depth
    return float(rows * cols * terms * copies)


def flow(source: Layout, target: Layout, topology: Topology, max_hops: int = MAX_HOPS) -> Flow:
    ranks = topology.ranks
    rows, cols = overlap(source.rows, target.rows), overlap(source.cols, target.cols)
    meetings = len(rows.sizes) * len(cols.sizes) * bool(target.owners.depth)
    most = max(4, max_hops // (source.owners.depth * max(1, target.owners.depth)))
    is_exact = meetings <= most
    picks = (
        np.arange(meetings) if is_exact else np.random.default_rng(0).integers(meetings, size=most)
    )
    hops, entries = _followed(source, target, rows, cols, picks, topology)
    distances = topology.distance(hops.senders, hops.receivers)
    moving = entries * (distances > 0)
    by_distance = np.bincount(distances, moving, len(topology.seconds_per_byte))
    if is_exact:
        sent, received = (np.bincount(end, moving, ranks) for end in (hops.senders, hops.receivers))
        kept = np.bincount(hops.receivers, entries - moving, ranks)
        partners: float = len(np.unique((hops.senders * ranks + hops.receivers)[distances > 0]))
        seconds = _busiest_links(hops, moving, distances, topology)
        return Flow(sent, received, kept, by_distance, partners, seconds, True)

    # The sample tells only how far the data goes. How much goes follows from the cells' sizes.
    gross, kept = gross_entries(source, target), kept_entries(source, target, ranks)
    sent, received = (
        held * (gross / held.sum()) - kept
        for held in (held_entries(source, ranks), held_entries(target, ranks))
    )
    by_distance[topology.diameter] += not by_distance.any()
    shares = by_distance / by_distance.sum()
    partners = min(ranks * (ranks - 1), np.count_nonzero(distances) * meetings / most)
    seconds = max(sent.max(), received.max()) * (shares @ topology.seconds_per_byte)
    return Flow(sent, received, kept, shares * (gross - kept.sum()), partners, seconds, False)


def _followed(
    source: Layout, target: Layout, rows: Overlap, cols: Overlap, picks: PerRank, topology: Topology
) -> tuple[Hops, PerRank]:
    """The hops of some meetings, and the entries that take each."""
    if not len(picks):
        nothing = np.zeros(0, np.int64)
        return Hops(nothing, nothing, nothing, nothing), np.zeros(0)
    i, j = np.divmod(picks, len(cols.sizes))
    source_cells = rows.sources[i] * source.cols.count + cols.sources[j]
    target_cells = rows.targets[i] * target.cols.count + cols.targets[j]
    hops = route(source.owners, target.owners, source_cells, target_cells, topology)
    return hops, (rows.sizes[i].astype(np.float64) * cols.sizes[j])[hops.meetings]


def _busiest_links(hops: Hops, entries: PerRank, distances: PerRank, topology: Topology) -> float:
    """Each rank handles its own data, and the ranks of a group share the link out of it."""
    seconds = 0.0
    for level, groups in enumerate([np.arange(topology.ranks), *topology.groups]):
        crossing, sizes = entries * (distances > level), np.bincount(groups)
        loads = (np.bincount(groups[end], crossing, len(sizes)) for end in hops[2:])
        extra = topology.seconds_per_byte[level + 1] - topology.seconds_per_byte[level]
        seconds += max(load.max() for load in loads) / sizes.max() * extra
    return seconds
