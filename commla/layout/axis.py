"""An axis deals the indices `range(n)` out to parts."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
from numpy.typing import ArrayLike, NDArray

from commla.layout.memo import memoized

Indices = NDArray[np.int64]

NOBODY = -1
"""The part of an index that is left out."""


def fingerprint(*arrays: Indices) -> int:
    """A 128-bit digest that is the same in every process."""
    return int.from_bytes(blake2b(b"".join(a.tobytes() for a in arrays), digest_size=16).digest())


def expand_runs(starts: Indices, lengths: Indices) -> Indices:
    """The concatenation of `range(start, start + length)` over all runs."""
    ends = lengths.cumsum()
    return np.repeat(starts - ends + lengths, lengths) + np.arange(lengths.sum())


def _weight(axis: Axis) -> int:
    return 3 * axis.parts.nbytes + 8 * axis.count


class Axis:
    """Run `r` gives the indices `edges[r]:edges[r + 1]` to part `parts[r]`.

    A part stores that run from its local index `offsets[r]` on. Local order is global order,
    except in the result of `take`, so a slice of the axis is a slice of every part.
    """

    __slots__ = ("_hash", "count", "digest", "edges", "extent", "offsets", "parts", "sizes")

    def __init__(
        self, lengths: ArrayLike, parts: ArrayLike, count: int, offsets: Indices | None = None
    ) -> None:
        run_lengths, run_parts = np.asarray(lengths, np.int64), np.asarray(parts, np.int64)
        if offsets is None:
            run_lengths, run_parts = _merge_neighbours(run_lengths, run_parts)
        sizes = np.bincount(run_parts + 1, run_lengths, count + 1).astype(np.int64)
        if offsets is None:
            by_part = run_parts.argsort(kind="stable")
            offsets = np.empty_like(run_lengths)
            offsets[by_part] = run_lengths[by_part].cumsum()
            offsets -= run_lengths + (sizes.cumsum() - sizes)[run_parts + 1]
        self.count = count
        self.edges: Indices = np.concatenate(([0], run_lengths.cumsum()))
        self.parts: Indices = run_parts
        self.offsets: Indices = offsets
        self.sizes: tuple[int, ...] = tuple(sizes[1:].tolist())
        self.extent = int(self.edges[-1])
        self.digest = fingerprint(np.array([count]), self.edges, run_parts, offsets)
        self._hash = hash(self.digest)

    @staticmethod
    @memoized(_weight)
    def cyclic(extent: int, block: int, count: int) -> Axis:
        """Blocks dealt to the parts in turn."""
        block = max(extent, 1) if count == 1 else min(block, max(extent, 1))
        starts = np.arange(0, extent, block)
        return Axis(np.minimum(block, extent - starts), starts // block % count, count)

    @staticmethod
    @memoized(_weight)
    def consecutive(sizes: tuple[int, ...]) -> Axis:
        """One run for each part."""
        return Axis(sizes, np.arange(len(sizes)), len(sizes))

    @staticmethod
    def even(extent: int, count: int) -> Axis:
        """One run for each part, as equal as can be."""
        size, larger = divmod(extent, count)
        return Axis.consecutive((size + 1,) * larger + (size,) * (count - larger))

    @property
    def lengths(self) -> Indices:
        return self.edges[1:] - self.edges[:-1]

    @property
    def block(self) -> int | None:
        """The block size, if this is a cyclic axis of several blocks."""
        if len(self.parts) < 2:
            return None
        block = int(self.edges[1])
        return block if self == Axis.cyclic(self.extent, block, self.count) else None

    def indices(self, part: int) -> Indices:
        """The global indices of a part, in local order."""
        runs = self.parts == part
        return expand_runs(self.edges[:-1][runs], self.lengths[runs])

    def locate(self, indices: Indices) -> tuple[Indices, Indices]:
        """The part and the local index of each global index."""
        runs = self.edges.searchsorted(indices, "right") - 1
        return self.parts[runs], self.offsets[runs] + indices - self.edges[runs]

    @memoized(lambda result: _weight(result[0]) + 128 * len(result[1]))
    def sliced(self, start: int, stop: int) -> tuple[Axis, Sequence[slice]]:
        """The axis of `start:stop`, and the local slice of every part that it keeps."""
        inside = self.edges.clip(start, stop)
        axis = Axis(inside[1:] - inside[:-1], self.parts, self.count)
        before = self.edges.clip(0, start)
        skipped = np.bincount(self.parts + 1, before[1:] - before[:-1], self.count + 1)
        firsts = skipped[1:].astype(np.int64).tolist()
        return axis, [slice(at, at + size) for at, size in zip(firsts, axis.sizes, strict=True)]

    @memoized(_weight)
    def window(self, start: int, stop: int) -> Axis:
        """Keep the local indices `start:stop` of every part, and leave the others out."""
        lengths = self.lengths
        first = (start - self.offsets).clip(0, lengths)
        last = (stop - self.offsets).clip(0, lengths)
        nobody = np.full_like(self.parts, NOBODY)
        return Axis(
            np.stack([first, last - first, lengths - last], axis=1).ravel(),
            np.stack([nobody, self.parts, nobody], axis=1).ravel(),
            self.count,
        )

    @memoized(_weight)
    def regrouped(self, count: int) -> Axis:
        """Merge or split the parts so that there are `count`, a divisor or a multiple.

        Part `p` joins part `p % count`, or is cut evenly into `p * ways` ... `p * ways + ways - 1`.
        """
        if count <= self.count:
            return Axis(self.lengths, self.parts % count, count)
        ways = count // self.count
        if NOBODY in self.parts:  # what is left out is cut like a part, and then left out again
            cut = Axis(self.lengths, self.parts + 1, self.count + 1).regrouped(count + ways)
            return Axis(cut.lengths, np.maximum(cut.parts - ways, NOBODY), count)
        # Laid end to end, the parts are cut at the union of their runs' and their shares' ends.
        sizes = np.array(self.sizes)
        bases = sizes.cumsum() - sizes
        shares = (bases[:, None] + sizes[:, None] * np.arange(ways) // ways).ravel()
        places = bases[self.parts] + self.offsets
        by_place = places.argsort()
        cuts = np.union1d(places, shares[shares < self.extent])
        runs = by_place[places[by_place].searchsorted(cuts, "right") - 1]
        order = (self.edges[runs] + cuts - places[runs]).argsort()
        lengths = np.diff(cuts, append=self.extent)
        return Axis(lengths[order], shares.searchsorted(cuts[order], "right") - 1, count)

    @memoized(_weight)
    def joined(self, count: int) -> Axis:
        """Merge neighbouring parts so that there are `count`, a divisor."""
        return Axis(self.lengths, self.parts // (self.count // count), count)

    def take(self, indices: Indices) -> Axis:
        """The axis whose index `i` is stored where this one's `indices[i]` is.

        Its local order is arbitrary: it serves in transfers, and cannot be sliced.
        """
        parts, offsets = self.locate(indices)
        opens_run = np.ones(len(indices), bool)
        opens_run[1:] = (parts[1:] != parts[:-1]) | (offsets[1:] != offsets[:-1] + 1)
        firsts = np.flatnonzero(opens_run)
        lengths = np.diff(firsts, append=len(indices))
        return Axis(lengths, parts[firsts], self.count, offsets[firsts])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self.digest == other.digest

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        if self.count == 1:
            return f"{self.extent} whole"
        if self.block:
            return f"{self.extent} in blocks of {self.block} over {self.count}"
        return f"{self.extent} in {len(self.parts)} runs over {self.count}"


def _merge_neighbours(lengths: Indices, parts: Indices) -> tuple[Indices, Indices]:
    """Drop empty runs and join neighbours of one part, so that equal axes have equal runs."""
    filled = lengths.nonzero()[0]
    lengths, parts = lengths[filled], parts[filled]
    if len(parts) < 2:
        return lengths, parts
    firsts = np.concatenate(([True], parts[1:] != parts[:-1])).nonzero()[0]
    return np.add.reduceat(lengths, firsts), parts[firsts]
