"""How many entries each rank holds of a layout, and how many of them a transfer leaves in place."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.layout.axis import NOBODY, Axis, Indices
from commla.layout.layout import Layout
from commla.layout.overlap import overlap

PerRank = NDArray[Any]  # of floats, which cannot overflow


def held_entries(layout: Layout, ranks: int) -> PerRank:
    cells = np.outer(np.array(layout.rows.sizes, np.float64), layout.cols.sizes)
    return np.bincount(layout.owners.table.ravel(), cells.repeat(layout.owners.depth), ranks)


def kept_entries(one: Layout, other: Layout, ranks: int) -> PerRank:
    """What each rank holds in both layouts. In one of them, no rank may have several cells."""
    if not other.owners.is_one_each:
        one, other = other, one
    row_parts, col_parts = np.full((2, ranks), NOBODY)
    row_parts[other.owners.table] = np.arange(other.rows.count)[:, None, None]
    col_parts[other.owners.table] = np.arange(other.cols.count)[:, None]
    owners = one.owners.table
    i, j = np.arange(one.rows.count)[:, None, None], np.arange(one.cols.count)[:, None]
    rows = _common(one.rows, other.rows, i, row_parts[owners])
    cols = _common(one.cols, other.cols, j, col_parts[owners])
    return np.bincount(owners.ravel(), (rows * cols).ravel(), ranks)


def _common(source: Axis, target: Axis, source_parts: Indices, target_parts: Indices) -> PerRank:
    """The number of indices that each source part shares with the target part beside it."""
    pairs = overlap(source, target)
    if not len(pairs.sizes):
        return np.zeros(target_parts.shape)
    known = pairs.sources * (target.count + 1) + pairs.targets
    wanted = source_parts * (target.count + 1) + target_parts
    at = known.searchsorted(wanted).clip(max=len(known) - 1)
    return np.where(known[at] == wanted, pairs.sizes[at], 0).astype(np.float64)
