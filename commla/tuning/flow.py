"""What a transfer moves over all ranks, and how long that takes.

Compiled: a planner weighs dozens of transfers before the first one starts.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, cfunc, declare, p_double, p_Py_ssize_t
from cython.cimports import numpy as cnp
from numpy.typing import NDArray

from commla.layout.layout import Layout
from commla.layout.topology import Topology
from commla.transfer.routes import Router

cnp.import_array()

PerRank = NDArray[Any]  # of floats, which cannot overflow

MAX_HOPS = 1 << 12  # that a planner follows; of more it takes a sample of a quarter as many


class Flow(NamedTuple):
    """In entries. `total` is always exact, and the rest if the transfer was not sampled."""

    total: float
    sent: PerRank
    by_distance: NDArray[np.float64]
    most_kept: float  # that a rank copies within itself
    pairs: float  # of a sender and a receiver
    partners: float  # of a rank that takes part
    seconds_per_byte: float  # of an entry, on the busiest links
    is_in_place: bool  # every target cell is a slice of a source cell on its own rank
    is_exact: bool


def flow(source: Layout, target: Layout, topology: Topology, max_hops: Index = MAX_HOPS) -> Flow:
    rows, cols = source.rows.common_sizes(target.rows), source.cols.common_sizes(target.cols)
    ranks: Index = topology.ranks
    meetings: Index = len(rows) * len(cols)
    hops_each: Index = max(1, target.owners.depth)
    hops_each = hops_each * source.owners.depth if source.owners.partial else hops_each
    is_exact: bint = meetings <= max(4, max_hops // hops_each)
    sample = 0 if is_exact else max(4, max_hops // 4 // hops_each)
    load = _router(topology).follow(source.owners, target.owners, rows, cols, sample)
    sent, received, kept, by_distance = load.sent, load.received, load.kept, load.by_distance
    costs, pairs, seconds = topology.seconds_per_byte, cast(cython.double, load.hops), 0.0
    if is_exact:
        # Each rank handles its own data, and the ranks of a group share the link out of it.
        for level, size in enumerate(topology.group_sizes):
            busiest = max(_largest(sent[level]), _largest(received[level]))
            seconds += busiest / size * (costs[level + 1] - costs[level])
        sent, received, total = sent[0], received[0], _sum(by_distance)
    else:
        # The sample tells only how far the data goes. How much goes follows from the cells' sizes.
        gross, kept = (
            gross_entries(source, target),
            _kept_entries(source, target, rows, cols, ranks),
        )
        sent, received = held_entries(source, ranks), held_entries(target, ranks)
        sent, received = (
            sent * (gross / _sum(sent)) - kept,
            received * (gross / _sum(received)) - kept,
        )
        by_distance[topology.diameter] += not load.hops
        shares, total = by_distance / _sum(by_distance), gross - _sum(kept)
        seconds = max(_largest(sent), _largest(received)) * float(shares @ costs)
        by_distance, pairs = shares * total, pairs * meetings / sample
    senders, receivers = _busy(sent), _busy(received)
    pairs = min(pairs, cast(cython.double, senders) * receivers, ranks * (ranks - 1.0))
    partners = pairs / max(1, min(senders, receivers))
    is_in_place = not total and _slices_suffice(rows) and _slices_suffice(cols)
    return Flow(
        total, sent, by_distance, _largest(kept), pairs, partners, seconds, is_in_place, is_exact
    )


@lru_cache(maxsize=8)
def _router(topology: Topology) -> Router:
    """Threads may share it, as `follow` runs no Python code while it holds a route."""
    return Router(topology)


def gross_entries(source: Layout, target: Layout) -> float:
    """What would move if no rank had anything in place."""
    rows = min(sum(source.rows.sizes), sum(target.rows.sizes))
    cols = min(sum(source.cols.sizes), sum(target.cols.sizes))
    terms = source.owners.depth if source.owners.partial else 1
    copies = 1 if target.owners.partial else target.owners.depth
    return float(rows * cols * terms * copies)


def held_entries(layout: Layout, ranks: int) -> PerRank:
    cells = np.array(layout.rows.sizes, np.float64)[:, None] * np.array(layout.cols.sizes)
    return np.bincount(layout.owners.table.ravel(), cells.repeat(layout.owners.depth), ranks)


@cfunc
def _kept_entries(
    source: Layout, target: Layout, rows: cnp.ndarray, cols: cnp.ndarray, ranks: Index
) -> cnp.ndarray:
    """What each rank holds in both layouts. In one of them, no rank may have several cells."""
    is_flipped: bint = not target.owners.is_one_each
    one = cast(cnp.ndarray, (target if is_flipped else source).owners.table)
    other = cast(cnp.ndarray, (source if is_flipped else target).owners.table)
    places, kept = cast(cnp.ndarray, np.full(ranks, -1)), cast(cnp.ndarray, np.zeros(ranks))
    cell_of = cast(p_Py_ssize_t, places.data)
    for x in range(cnp.PyArray_SIZE(other)):
        cell_of[cast(p_Py_ssize_t, other.data)[x]] = x // other.shape[2]
    for i in range(one.shape[0]):
        for j in range(one.shape[1]):
            for layer in range(one.shape[2]):
                rank = cast(p_Py_ssize_t, one.data)[(i * one.shape[1] + j) * one.shape[2] + layer]
                if cell_of[rank] >= 0:
                    p, q = cell_of[rank] // other.shape[1], cell_of[rank] % other.shape[1]
                    height = _common(rows, p, i) if is_flipped else _common(rows, i, p)
                    width = _common(cols, q, j) if is_flipped else _common(cols, j, q)
                    cast(p_double, kept.data)[rank] += cast(cython.double, height) * width
    return kept


@cfunc
@cython.exceptval(check=False)
def _common(pairs: cnp.ndarray, source_part: Index, target_part: Index) -> Index:
    """The number of indices that two parts share, from the sorted `common_sizes`."""
    low, high = declare(Index, 0), pairs.shape[0]
    while low < high:
        row = cast(p_Py_ssize_t, pairs.data) + 4 * ((low + high) >> 1)
        if row[0] == source_part and row[1] == target_part:
            return row[2]
        if row[0] < source_part or (row[0] == source_part and row[1] < target_part):
            low = ((low + high) >> 1) + 1
        else:
            high = (low + high) >> 1
    return 0


@cfunc
def _slices_suffice(pairs: cnp.ndarray) -> bint:
    """Whether every target part is one unbroken stretch of one source part."""
    rows, targets = cast(p_Py_ssize_t, pairs.data), set()
    for x in range(pairs.shape[0]):
        if rows[4 * x + 3] > 1:
            return False
        targets.add(rows[4 * x + 1])
    return len(targets) == pairs.shape[0]


# NumPy's own reductions take longer to start than these take to finish.


@cfunc
def _largest(values: cnp.ndarray) -> cython.double:
    largest = 0.0
    for x in range(values.shape[0]):
        largest = max(largest, cast(p_double, values.data)[x])
    return largest


@cfunc
def _sum(values: cnp.ndarray) -> cython.double:
    total = 0.0
    for x in range(values.shape[0]):
        total += cast(p_double, values.data)[x]
    return total


@cfunc
def _busy(values: cnp.ndarray) -> Index:
    count: Index = 0
    for x in range(values.shape[0]):
        count += cast(p_double, values.data)[x] > 0
    return count
