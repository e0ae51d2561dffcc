"""What the parts of two axes have in common. Two of these describe a whole redistribution."""

from functools import cached_property

import numpy as np

from commla.layout.axis import NOBODY, Axis, Indices
from commla.layout.memo import memoized
from commla.layout.strand import Strand, strands


class Overlap:
    """Pair `x` is source part `sources[x]` and target part `targets[x]`, sharing `sizes[x]`.

    Pairs are sorted by source part, and those that share nothing are left out.
    """

    def __init__(self, source: Axis, target: Axis) -> None:
        edges = np.sort(np.concatenate((source.edges, target.edges)), kind="stable")
        starts, lengths = edges[:-1], edges[1:] - edges[:-1]
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        source_parts, source_starts = source.locate(starts)
        target_parts, target_starts = target.locate(starts)
        pairs = source_parts * target.count + target_parts
        held = ((source_parts != NOBODY) & (target_parts != NOBODY)).nonzero()[0]
        order = held[pairs[held].argsort(kind="stable")]
        pairs = pairs[order]
        runs = np.stack([source_starts, target_starts, lengths], axis=1)[order]

        # A run that follows the last one on both sides extends it.
        opens_pair = np.ones(len(pairs), bool)
        opens_pair[1:] = pairs[1:] != pairs[:-1]
        opens_run = opens_pair.copy()
        opens_run[1:] |= (runs[1:, :2] != runs[:-1, :2] + runs[:-1, 2:]).any(axis=1)
        firsts = opens_run.nonzero()[0]
        self._runs = runs[firsts]
        self._runs[:, 2] = np.add.reduceat(runs[:, 2], firsts)
        bounds = opens_pair[firsts].nonzero()[0]
        self._bounds = [*bounds.tolist(), len(firsts)]
        self._strands: dict[int, list[Strand]] = {}

        self.sources: Indices = pairs[opens_pair] // target.count
        self.targets: Indices = pairs[opens_pair] % target.count
        self.sizes: Indices = np.add.reduceat(self._runs[:, 2], bounds)
        # Every target part is one unbroken stretch of one source part.
        self.slices_suffice = len(firsts) == np.count_nonzero(target.sizes)
        self.nbytes = 2 * self._runs.nbytes + 256 * len(bounds)

    @cached_property
    def by_source(self) -> dict[int, list[tuple[int, int]]]:
        """For a source part: each target part that it meets, and the number of their pair."""
        return _grouped(self.sources, self.targets)

    @cached_property
    def by_target(self) -> dict[int, list[tuple[int, int]]]:
        """For a target part: each source part that it meets, and the number of their pair."""
        return _grouped(self.targets, self.sources)

    def strands(self, pair: int) -> list[Strand]:
        """Where a pair's common indices lie, locally, in the source and in the target."""
        if pair not in self._strands:
            self._strands[pair] = strands(self._runs[self._bounds[pair] : self._bounds[pair + 1]])
        return self._strands[pair]


@memoized(lambda result: result.nbytes)
def overlap(source: Axis, target: Axis) -> Overlap:
    return Overlap(source, target)


@memoized(lambda result: 3 * result[0].nbytes)
def common_indices(one: Axis, i: int, other: Axis, j: int) -> tuple[Indices, Indices, Indices]:
    """The indices that two parts share: locally in each of them, and globally."""
    both, here, there = np.intersect1d(
        one.indices(i), other.indices(j), assume_unique=True, return_indices=True
    )
    return here, there, both


def _grouped(keys: Indices, others: Indices) -> dict[int, list[tuple[int, int]]]:
    groups: dict[int, list[tuple[int, int]]] = {}
    for pair, (key, other) in enumerate(zip(keys.tolist(), others.tolist(), strict=True)):
        groups.setdefault(key, []).append((other, pair))
    return groups
