"""Relabeling: give each place in a target layout to the rank that holds most of its data."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array, csr_array, eye_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from commla.layout.axis import Indices
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.overlap import overlap
from commla.layout.owners import Owners

DENSE_RANKS = 512  # beyond this the table of shared entries is sparse

Table: TypeAlias = NDArray[np.float64] | csr_array


def meetings(source: Layout, target: Layout) -> int:
    """How many terms `shared_entries` has to add up."""
    rows, cols = overlap(source.rows, target.rows), overlap(source.cols, target.cols)
    return len(rows.sizes) * len(cols.sizes) * target.owners.depth


def shared_entries(pairs: Iterable[tuple[Layout, Layout]], ranks: int) -> Table:
    """`table[t, s]`: the entries that the targets' rank `t` needs from the sources' rank `s`."""
    terms = []
    for source, target in pairs:
        rows, cols = overlap(source.rows, target.rows), overlap(source.cols, target.cols)
        receivers = target.owners.table[rows.targets[:, None], cols.targets]
        senders = source.ranks[rows.sources[:, None], cols.sources]
        entries = np.outer(rows.sizes.astype(np.float64), cols.sizes)
        depth = target.owners.depth
        terms.append((receivers.ravel(), senders.repeat(depth), entries.repeat(depth)))
    receivers, senders, entries = map(np.concatenate, zip(*terms, strict=True))
    if ranks > DENSE_RANKS:
        return coo_array((entries, (receivers, senders)), shape=(ranks, ranks)).tocsr()
    return np.bincount(receivers * ranks + senders, entries, ranks * ranks).reshape(ranks, ranks)


def best_labels(shared: Table) -> Indices:
    """The permutation `labels` that makes the sum of `shared[t, labels[t]]` the largest.

    This is an exact linear assignment. Among equals it keeps the most ranks as they are.
    """
    ranks = shared.shape[0]
    if isinstance(shared, np.ndarray):
        if (shared.diagonal() >= shared.max(axis=1)).all():
            return np.arange(ranks)
        gains = shared + np.eye(ranks) / (ranks + 1)
        return np.asarray(linear_sum_assignment(gains, maximize=True)[1], np.int64)
    return _sparse_labels(shared)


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


@memoized()
def relabeled(source: Layout, target: Layout, ranks: int) -> Layout:
    """`target` with its ranks permuted so that the least data moves from `source`."""
    labels = best_labels(shared_entries([(source, target)], ranks))
    return Layout(target.rows, target.cols, Owners(labels[target.owners.table]))
