"""Relabeling: give each place in a target layout to the rank that holds most of its data."""

from collections.abc import Iterable
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array, csr_array, eye_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from commla.layout.axis import Indices
from commla.layout.layout import Layout, Owners
from commla.layout.topology import Topology

DENSE_RANKS = 512  # beyond this the table of shared entries is sparse
MAX_EDGES = 1 << 22  # of the sparse table; a tier whose groups would add more is not weighed

Table: TypeAlias = NDArray[np.float64] | csr_array


def shared_entries(pairs: Iterable[tuple[Layout, Layout]], ranks: int) -> Table:
    """`table[t, s]`: the entries that the targets' rank `t` needs from the sources' rank `s`."""
    terms = []
    for source, target in pairs:
        i, p, heights, _ = source.rows.common_sizes(target.rows).T
        j, q, widths, _ = source.cols.common_sizes(target.cols).T
        receivers = target.owners.table[p[:, None], q]
        senders = source.ranks[i[:, None], j]
        entries = np.outer(heights.astype(np.float64), widths)
        depth = target.owners.depth
        terms.append((receivers.ravel(), senders.repeat(depth), entries.repeat(depth)))
    receivers, senders, entries = map(np.concatenate, zip(*terms, strict=True))
    if ranks > DENSE_RANKS:
        return coo_array((entries, (receivers, senders)), shape=(ranks, ranks)).tocsr()
    return np.bincount(receivers * ranks + senders, entries, ranks * ranks).reshape(ranks, ranks)


def best_labels(shared: Table, topology: Topology) -> Indices:
    """The permutation `labels` that gives place `t` to the rank that gets its data cheapest.

    This is an exact linear assignment. Among equals it keeps the most ranks as they are.
    """
    ranks, gains = topology.ranks, _savings(shared, topology)
    if not isinstance(gains, np.ndarray):
        return _sparse_labels(gains)
    if (gains.diagonal() >= gains.max(axis=1)).all():
        return np.arange(ranks)
    return np.asarray(linear_sum_assignment(gains + np.eye(ranks) / (ranks + 1), maximize=True)[1])


def _savings(shared: Table, topology: Topology) -> Table:
    """`table[t, r]`: what rank `r` saves in place `t`, against getting all its data from afar.

    Data in the rank's node is spared the link out of it, data in its rack the link out of that,
    and so on. The unit is the cost of moving one entry within a node.
    """
    ranks, costs, savings = topology.ranks, topology.seconds_per_byte, shared
    for level, groups in enumerate([] if topology.is_flat else topology.groups):
        members = csr_array((np.ones(ranks), (np.arange(ranks), groups)))
        in_group = shared @ members
        if groups.any() and (in_group != 0).sum() * np.bincount(groups).max() <= MAX_EDGES:
            savings = savings + in_group @ members.T * (
                (costs[level + 2] - costs[level + 1]) / costs[1]
            )
    return savings


def _sparse_labels(shared: csr_array) -> Indices:
    """Match over the pairs that share data; a spare column lets each place stay unmatched."""
    ranks = shared.shape[0]
    gains = (shared + eye_array(ranks) / (ranks + 1)).tocoo()
    places = np.arange(ranks, dtype=np.int32)
    graph = coo_array(
        (
            np.concatenate([gains.data + 1, np.ones(ranks)]),  # a zero would be no edge
            (
                np.concatenate([gains.row, places], dtype=np.int32),
                np.concatenate([gains.col, places + ranks], dtype=np.int32),
            ),
        ),
        shape=(ranks, 2 * ranks),
    )
    labels = min_weight_full_bipartite_matching(graph.tocsr(), maximize=True)[1].astype(np.int64)
    labels[labels >= ranks] = np.setdiff1d(places, labels)
    return np.asarray(labels)


@lru_cache(maxsize=16)
def relabeled(source: Layout, target: Layout, topology: Topology) -> Layout:
    """`target` with its ranks permuted so that moving there from `source` costs the least."""
    labels = best_labels(shared_entries([(source, target)], topology.ranks), topology)
    return Layout(target.rows, target.cols, Owners(labels[target.owners.table]))
