"""Strands pair up the local indices of a source and a target, in forms that copy quickly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from commla.layout.axis import Indices, expand_runs

MAX_PERIOD = 12  # more interleaved lattices than this lose to one index array
MIN_STRAND = 48  # as do strands that average fewer indices than this


class Lattice(NamedTuple):
    """`runs` runs of `length` indices, the first at `start` and each `step` after the last."""

    start: int
    step: int
    runs: int
    length: int


Selection = slice | Lattice | Indices


class Strand(NamedTuple):
    """The source's indices `source` are the target's `target`. Both have the shape `shape`."""

    source: Selection
    target: Selection
    shape: tuple[int, ...]
    size: int

    def cut(self, most: int) -> Iterator[Strand]:
        """Shorter strands, of at most `most` indices each."""
        source, target, shape, size = self
        if size <= most:
            yield self
        elif isinstance(source, Lattice) and isinstance(target, Lattice):
            runs, length = shape
            group = max(1, most // length)
            for first in range(0, runs, group):
                starts = source.start + first * source.step, target.start + first * target.step
                count = min(group, runs - first)
                yield from _lattices(*starts, length, count, source.step, target.step).cut(most)
        else:
            for lo in range(0, size, most):
                hi = min(lo + most, size)
                yield Strand(_span(source, lo, hi), _span(target, lo, hi), (hi - lo,), hi - lo)


def strands(runs: Indices) -> list[Strand]:
    """Compress rows of (source start, target start, length) into a few strands.

    Between block-cyclic axes the runs repeat with a short period, but for a ragged first and last.
    """
    count = len(runs)
    if count == 1:
        return [_lattices(*runs[0].tolist())]
    most = max(1, int(runs[:, 2].sum()) // MIN_STRAND)
    for period in range(1, min(MAX_PERIOD, most, count - 1) + 1):
        steps = runs[period:] - runs[:-period]
        step = steps[len(steps) // 2]
        regular = (steps == step).all(axis=1)
        if step[2] or not regular[1:-1].all():
            continue
        first, last = int(not regular[0]), count - int(not regular[-1])
        found = [_lattices(*run) for run in runs[:first].tolist() + runs[last:].tolist()]
        for phase in range(first, min(first + period, last)):
            source, target, length = runs[phase].tolist()
            repeats = len(range(phase, last, period))
            found.append(_lattices(source, target, length, repeats, *step[:2].tolist()))
        if len(found) <= most:
            return found
    if count <= min(most, MAX_PERIOD):
        return [_lattices(*run) for run in runs.tolist()]
    sources, targets = expand_runs(runs[:, 0], runs[:, 2]), expand_runs(runs[:, 1], runs[:, 2])
    return [Strand(_simplest(sources), _simplest(targets), sources.shape, sources.size)]


def _lattices(
    source: int, target: int, length: int, runs: int = 1, source_step: int = 0, target_step: int = 0
) -> Strand:
    if runs == 1:
        return Strand(
            slice(source, source + length, 1), slice(target, target + length, 1), (length,), length
        )
    return Strand(
        Lattice(source, source_step, runs, length),
        Lattice(target, target_step, runs, length),
        (runs, length),
        runs * length,
    )


def _simplest(indices: Indices) -> Selection:
    steps = np.diff(indices)
    if steps[0] > 0 and (steps == steps[0]).all():
        return slice(int(indices[0]), int(indices[-1]) + 1, int(steps[0]))
    return indices


def _span(selection: Selection, lo: int, hi: int) -> Selection:
    if isinstance(selection, slice):
        start, step = selection.start, selection.step
        return slice(start + lo * step, start + (hi - 1) * step + 1, step)
    return np.asarray(selection)[lo:hi]
