"""An axis deals the indices `range(n)` out to parts, and two axes meet in runs of indices.

Compiled. Slicing an axis takes constant time, and intersecting one part takes time in proportion
to that part's runs, so that no step of an algorithm needs to remember either.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, ccall, cclass, cfunc, declare, p_char, p_Py_ssize_t, ulonglong
from cython.cimports import numpy as cnp
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cython.cimports.libc.stdlib import qsort
from numpy.typing import ArrayLike, NDArray

cnp.import_array()

Indices = NDArray[np.int64]

Runs = bytes
"""Indices of a source paired with indices of a target, as rows of three 64-bit integers.

A row is a run's first source index, its first target index, and how many indices come before the
run. A last row gives their total. `backend.copy` cuts runs and copies along them.
"""

NOBODY = -1
"""The part of an index that is left out."""


@cython.final
@cclass
class _Table:
    """Run `r` gives the indices `edges[r]:edges[r + 1]` to `parts[r]`, from `offsets[r]` on."""

    count: Index
    runs: Index
    is_ordered: bint  # whether each part's local order is the global order
    edges: p_Py_ssize_t
    parts: p_Py_ssize_t
    offsets: p_Py_ssize_t
    by_part: p_Py_ssize_t  # part p's runs are by_part[firsts[p]:firsts[p + 1]]
    firsts: p_Py_ssize_t
    sizes: p_Py_ssize_t
    scratch: p_Py_ssize_t  # one number for each part; all zero between uses

    def __dealloc__(self) -> None:
        PyMem_Free(self.edges)

    @cfunc
    def append(self, length: Index, part: Index, offset: Index = -1) -> cython.void:
        """Empty runs are dropped and neighbours joined, so that equal axes have equal runs."""
        r: Index = self.runs
        if length <= 0:
            return
        if not -1 <= part < self.count:
            raise ValueError(f"an axis of {self.count} parts has no part {part}")
        if part >= 0:
            self.is_ordered &= offset < 0 or offset == self.sizes[part]
            offset = self.sizes[part] if offset < 0 else offset
            self.sizes[part] += length
        follows: bint = r > 0 and self.parts[r - 1] == part
        if follows and (
            part < 0 or offset - self.offsets[r - 1] == self.edges[r] - self.edges[r - 1]
        ):
            self.edges[r] += length
            return
        self.parts[r], self.offsets[r] = part, offset
        self.edges[r + 1] = self.edges[r] + length
        self.runs += 1

    @cfunc
    def close(self) -> _Table:
        """Sort the runs by part."""
        for r in range(self.runs):
            if self.parts[r] >= 0:
                self.firsts[self.parts[r]] += 1
        for part in range(self.count):
            self.firsts[part + 1] += self.firsts[part]
        for r in range(self.runs - 1, -1, -1):
            if self.parts[r] >= 0:
                self.firsts[self.parts[r]] -= 1
                self.by_part[self.firsts[self.parts[r]]] = r
        return self

    @cfunc
    @cython.exceptval(check=False)
    def run_at(self, index: Index) -> Index:
        """The run that holds an index; the last one, for the extent."""
        low: Index = 0
        high: Index = self.runs
        while high - low > 1:
            middle = (low + high) >> 1
            if self.edges[middle] <= index:
                low = middle
            else:
                high = middle
        return low

    @cfunc
    @cython.exceptval(check=False)
    def first_after(self, part: Index, index: Index) -> Index:
        """The place in `by_part` of a part's first run that reaches beyond an index."""
        low, high = self.firsts[part], self.firsts[part + 1]
        while low < high:
            middle = (low + high) >> 1
            if self.edges[self.by_part[middle] + 1] <= index:
                low = middle + 1
            else:
                high = middle
        return low

    @cfunc
    @cython.exceptval(check=False)
    def below(self, part: Index, index: Index) -> Index:
        """How many of a part's indices are below an index."""
        if index <= 0:
            return 0
        place = self.first_after(part, index)
        if place == self.firsts[part + 1]:
            return self.sizes[part]
        r = self.by_part[place]
        return self.offsets[r] + max(0, index - self.edges[r])


@cfunc
def _new_table(capacity: Index, count: Index) -> _Table:
    table: _Table = _Table.__new__(_Table)
    table.edges = cast(p_Py_ssize_t, PyMem_Calloc(4 * capacity + 3 * count + 2, 8))
    if not table.edges:
        raise MemoryError(f"no memory for an axis of {capacity:,} blocks")
    table.count, table.is_ordered = count, True
    table.parts = table.edges + capacity + 1
    table.offsets = table.parts + capacity
    table.by_part = table.offsets + capacity
    table.firsts = table.by_part + capacity
    table.sizes = table.firsts + count + 1
    table.scratch = table.sizes + count
    return table


@cfunc
def _window(table: _Table, start: Index, stop: Index) -> Axis:
    axis: Axis = Axis.__new__(Axis)
    axis.table, axis.start, axis.stop = table, start, stop
    axis.count, axis.extent = table.count, stop - start
    return axis


@cfunc
def _axis(table: _Table) -> Axis:
    return _window(table.close(), 0, table.edges[table.runs])


@cython.final
@cython.no_gc
@cclass
class Axis:
    """Runs of consecutive indices, each of which belongs to one of `count` parts.

    A part stores its indices in global order, except in the result of `take`, so a slice of the
    axis is a slice of every part. It is a window `start:stop` on a table that its slices share.
    """

    count: int = declare(Index, visibility="readonly")
    extent: int = declare(Index, visibility="readonly")
    table: _Table
    start: Index
    stop: Index
    _digest: ulonglong
    _sizes: tuple

    def __init__(self, lengths: ArrayLike, parts: ArrayLike, count: Index) -> None:
        run_lengths, run_parts = _words(lengths), _words(parts)
        if run_lengths.shape[0] != run_parts.shape[0]:
            raise ValueError("an axis needs one part for each run")
        table = _new_table(run_lengths.shape[0], count)
        for r in range(run_lengths.shape[0]):
            table.append(_data(run_lengths)[r], _data(run_parts)[r])
        self.table, self.count = table.close(), count
        self.stop = self.extent = table.edges[table.runs]

    @staticmethod
    def cyclic(extent: Index, block: Index, count: Index) -> Axis:
        """Blocks dealt to the parts in turn."""
        block = max(extent, 1) if count == 1 else block
        blocks = extent // block + (extent % block > 0)
        table = _new_table(blocks, count)
        for number in range(blocks):
            table.append(min(block, extent - number * block), number % count)
        return _axis(table)

    @staticmethod
    def consecutive(sizes: Sequence[int]) -> Axis:
        """One run for each part."""
        table = _new_table(len(sizes), len(sizes))
        for part, size in enumerate(sizes):
            table.append(size, part)
        return _axis(table)

    @staticmethod
    def even(extent: Index, count: Index) -> Axis:
        """One run for each part, as equal as can be."""
        table = _new_table(count, count)
        for part in range(count):
            table.append(extent // count + (part < extent % count), part)
        return _axis(table)

    @cfunc
    @cython.exceptval(check=False)
    def first_run(self) -> Index:
        return self.table.run_at(self.start)

    @cfunc
    @cython.exceptval(check=False)
    def end_run(self) -> Index:
        return self.table.run_at(self.stop - 1) + 1 if self.extent else self.first_run()

    @cfunc
    @cython.exceptval(check=False)
    def left(self, r: Index) -> Index:
        """Where a run starts within the window, as an index of the table."""
        return max(self.start, self.table.edges[r])

    @cfunc
    @cython.exceptval(check=False)
    def length(self, r: Index) -> Index:
        return min(self.stop, self.table.edges[r + 1]) - self.left(r)

    @cfunc
    @cython.exceptval(check=False)
    def local(self, r: Index, index: Index) -> Index:
        """The local index of an index of the table that lies in run `r`."""
        table = self.table
        return table.offsets[r] + index - table.edges[r] - table.below(table.parts[r], self.start)

    @ccall
    def below(self, part: Index, index: Index) -> Index:
        """How many of a part's indices are below an index: its local place, if the part has it."""
        if not 0 <= part < self.count:
            raise IndexError(f"an axis of {self.count} parts has no part {part}")
        index = self.start + max(0, min(index, self.extent))
        return self.table.below(part, index) - self.table.below(part, self.start)

    @ccall
    def size(self, part: Index) -> Index:
        return self.below(part, self.extent)

    @property
    def sizes(self) -> tuple[int, ...]:
        if self._sizes is None:
            self._sizes = tuple([self.size(part) for part in range(self.count)])
        return self._sizes

    @property
    def longest(self) -> int:
        """The size of the largest part."""
        most: Index = 0
        for part in range(self.count):
            most = max(most, self.size(part))
        return most

    @property
    def parts(self) -> Indices:
        """The part of each run."""
        first = self.first_run()
        parts = _new_words(self.end_run() - first)
        for r in range(first, self.end_run()):
            _data(parts)[r - first] = self.table.parts[r]
        return parts

    @property
    def edges(self) -> Indices:
        """Where each run starts, and where the last one ends."""
        first = self.first_run()
        edges = _new_words(self.end_run() - first + 1)
        for r in range(first, self.end_run()):
            _data(edges)[r - first] = self.left(r) - self.start
        _data(edges)[self.end_run() - first] = self.extent
        return edges

    @property
    def block(self) -> int | None:
        """The block size, if this is a cyclic axis of several blocks."""
        first, end = self.first_run(), self.end_run()
        if end - first < 2 or self.length(end - 1) > self.length(first):
            return None
        block = self.length(first)
        for r in range(first, end):
            if self.table.parts[r] != (r - first) % self.count:
                return None
            if r < end - 1 and self.length(r) != block:
                return None
        return block

    def part_at(self, index: Index) -> int:
        if not 0 <= index < self.extent:
            raise IndexError(f"an axis of extent {self.extent} has no index {index}")
        return self.table.parts[self.table.run_at(self.start + index)]

    def indices(self, part: Index) -> Indices:
        """The global indices of a part, in rising order."""
        table, indices = self.table, _new_words(self.size(part))
        found, data = declare(Index, 0), _data(indices)
        for place in range(table.first_after(part, self.start), table.firsts[part + 1]):
            r = table.by_part[place]
            for index in range(self.left(r), self.left(r) + self.length(r)):
                data[found] = index - self.start
                found += 1
        return indices

    def locate(self, indices: ArrayLike) -> tuple[Indices, Indices]:
        """The part and the local index of each global index."""
        wanted = self.checked(indices)
        parts, places = _new_words(wanted.shape[0]), _new_words(wanted.shape[0])
        for x in range(wanted.shape[0]):
            index = self.start + _data(wanted)[x]
            r = self.table.run_at(index)
            _data(parts)[x] = self.table.parts[r]
            _data(places)[x] = self.local(r, index) if self.table.parts[r] >= 0 else -1
        return parts, places

    @cfunc
    def checked(self, indices: ArrayLike) -> cnp.ndarray:
        words = _words(indices)
        for x in range(words.shape[0]):
            if not 0 <= _data(words)[x] < self.extent:
                raise IndexError(f"an axis of extent {self.extent} has no index {_data(words)[x]}")
        return words

    def sliced(self, start: Index, stop: Index) -> Axis:
        """The axis of `start:stop`, which are cut to its extent."""
        stop = max(0, min(stop, self.extent))
        start = max(0, min(start, stop))
        if stop - start == self.extent:
            return self
        if not self.table.is_ordered:
            raise ValueError("an axis whose local order is arbitrary cannot be sliced")
        return _window(self.table, self.start + start, self.start + stop)

    def local_slice(self, part: Index, start: Index, stop: Index) -> slice:
        """What a part holds of `start:stop`."""
        return slice(self.below(part, min(start, stop)), self.below(part, stop))

    def tile(self, start: Index, stop: Index) -> Axis:
        """Keep the local indices `start:stop` of every part, and leave the others out."""
        if start <= 0 and stop >= self.longest:
            return self
        table = _new_table(self.end_run() - self.first_run() + 2 * self.count, self.count)
        for r in range(self.first_run(), self.end_run()):
            part, length = self.table.parts[r], self.length(r)
            offset = self.local(r, self.left(r)) if part >= 0 else stop
            first, last = max(0, min(start - offset, length)), max(0, min(stop - offset, length))
            table.append(first, -1)
            table.append(last - first, part)
            table.append(length - last, -1)
        return _axis(table)

    def regrouped(self, count: Index) -> Axis:
        """Merge or split the parts so that there are `count`, a divisor or a multiple.

        Part `p` joins part `p % count`, or is cut evenly into `p * ways` ... `p * ways + ways - 1`.
        """
        if count == self.count:
            return self
        if count == 1:
            return Axis.even(self.extent, 1)
        table = _new_table(self.end_run() - self.first_run() + count, count)
        ways = count // self.count
        for r in range(self.first_run(), self.end_run()):
            part, length = self.table.parts[r], self.length(r)
            if part < 0 or not ways:
                table.append(length, part if part < 0 else part % count)
                continue
            size, first = self.size(part), self.local(r, self.left(r))
            way, end = ((first + 1) * ways - 1) // size, first + length
            while first < end:
                last = min(end, size * (way + 1) // ways)
                table.append(last - first, part * ways + way)
                first, way = last, way + 1
        return _axis(table)

    def joined(self, count: Index) -> Axis:
        """Merge neighbouring parts so that there are `count`, a divisor."""
        table = _new_table(self.end_run() - self.first_run(), count)
        for r in range(self.first_run(), self.end_run()):
            table.append(self.length(r), self.table.parts[r] // (self.count // count))
        return _axis(table)

    def take(self, indices: ArrayLike) -> Axis:
        """The axis whose index `i` is stored where this one's `indices[i]` is.

        Its local order is arbitrary: it serves in transfers, and cannot be sliced.
        """
        wanted = self.checked(indices)
        table = _new_table(wanted.shape[0], self.count)
        for x in range(wanted.shape[0]):
            index = self.start + _data(wanted)[x]
            r = self.table.run_at(index)
            table.append(1, self.table.parts[r], self.local(r, index))
        return _axis(table)

    @cfunc
    def meet(self, part: Index, other: Axis) -> _Meeting:
        """Walk along a part's runs, and note where the other axis's parts cross them."""
        if other.extent != self.extent or not 0 <= part < self.count:
            raise ValueError(f"part {part} of {self} cannot meet {other}")
        mine, theirs, meeting = self.table, other.table, _Meeting()
        shift, skipped = other.start - self.start, mine.below(part, self.start)
        for place in range(mine.first_after(part, self.start), mine.firsts[part + 1]):
            r = mine.by_part[place]
            index, end = self.left(r), self.left(r) + self.length(r)
            if index >= end:
                break
            s = theirs.run_at(index + shift)
            while index < end:
                length = min(end, theirs.edges[s + 1] - shift) - index
                if theirs.parts[s] >= 0:
                    here = mine.offsets[r] + index - mine.edges[r] - skipped
                    there = theirs.offsets[s] + index + shift - theirs.edges[s]
                    meeting.add(theirs, theirs.parts[s], here, there, length)
                index, s = index + length, s + 1
        for x in range(meeting.count):
            theirs.scratch[meeting.runs[x].part] = 0
        return meeting

    def intersect(self, part: Index, other: Axis, is_source: bint) -> list[tuple[int, Runs]]:
        """Each part of the other axis that shares indices with this part, and those indices."""
        meeting, found = self.meet(part, other), []
        for head in range(meeting.count):
            if not (count := meeting.runs[head].count):
                continue
            other_part = meeting.runs[head].part
            skipped = other.table.below(other_part, other.start)
            runs = PyBytes_FromStringAndSize(cython.NULL, 24 * (count + 1))
            row, x = cast(p_Py_ssize_t, cast(p_char, runs)), head
            position: Index = 0
            for _ in range(count):
                run = meeting.runs[x]
                row[not is_source], row[is_source], row[2] = run.here, run.there - skipped, position
                row, x, position = row + 3, run.next, position + run.length
            row[0], row[1], row[2] = 0, 0, position
            found.append((other_part, runs))
        return found

    def common_indices(
        self, part: Index, other: Axis, other_part: Index
    ) -> tuple[Indices, Indices, Indices]:
        """The indices that two parts share: locally in each of them, and globally."""
        extent = min(self.extent, other.extent)
        mine, theirs = self.sliced(0, extent), other.sliced(0, extent)
        runs = dict(mine.intersect(part, theirs, True)).get(other_part, bytes(24))
        here, there = listed(runs, 0), listed(runs, 1)
        return here, there, mine.indices(part)[here]

    def diagonal_blocks(
        self, part: Index, other: Axis, other_part: Index, width: Index
    ) -> list[tuple[int, int, slice, slice]]:
        """Cut the indices where either axis changes its part, and to at most a width.

        Lists the blocks that one of two parts holds: both axes' parts, and both local slices. A
        part that lacks the block has an empty slice.
        """
        if other.extent != self.extent or width < 1:
            raise ValueError(f"{self} and {other} have no diagonal in blocks of {width}")
        r, s, blocks = self.first_run(), other.first_run(), []
        index, here, there = declare(Index, 0), declare(Index, 0), declare(Index, 0)
        while index < self.extent:
            end = self.table.edges[r + 1] - self.start
            other_end = other.table.edges[s + 1] - other.start
            length = min(end, other_end, self.extent, index + width) - index
            p, q = self.table.parts[r], other.table.parts[s]
            height, breadth = length * (p == part), length * (q == other_part)
            if height or breadth:
                blocks.append((p, q, slice(here, here + height), slice(there, there + breadth)))
            index, here, there = index + length, here + height, there + breadth
            r, s = r + (index == end), s + (index == other_end)
        return blocks

    def common_sizes(self, target: Axis) -> Indices:
        """A row for each pair of parts that meet: this axis's, the target's, indices and runs.

        The rows are sorted.
        """
        most = self.end_run() - self.first_run() + target.end_run() - target.first_run()
        words = _new_words(4 * min(most, self.count * target.count))
        row = _data(words)
        for part in range(self.count):
            meeting, first = self.meet(part, target), row
            for head in range(meeting.count):
                run = meeting.runs[head]
                if run.count:
                    row[0], row[1], row[2], row[3] = part, run.part, run.total, run.count
                    row += 4
            qsort(first, (row - first) // 4, 32, _by_second_word)
        return words[: row - _data(words)].reshape(-1, 4)

    @property
    def digest(self) -> int:
        """Equal for equal axes, and the same in every process."""
        if not self._digest:
            digest = _mixed(1, self.count)
            for r in range(self.first_run(), self.end_run()):
                digest = _mixed(digest, self.length(r) * (self.count + 1) + self.table.parts[r])
                if not self.table.is_ordered:
                    digest = _mixed(digest, self.table.offsets[r])
            self._digest = digest >> 3
        return self._digest

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Axis):
            return False
        that = cast(Axis, other)
        if (self.count, self.extent) != (that.count, that.extent):
            return False
        return (self.table is that.table and self.start == that.start) or self.digest == that.digest

    def __hash__(self) -> int:
        return self.digest

    def __reduce__(self) -> tuple[Any, ...]:
        return Axis, (np.diff(self.edges), self.parts, self.count)

    def __repr__(self) -> str:
        if self.count == 1:
            return f"{self.extent} whole"
        if self.block:
            return f"{self.extent} in blocks of {self.block} over {self.count}"
        return f"{self.extent} in {self.end_run() - self.first_run()} runs over {self.count}"


_Run: Any = cython.struct(
    part=Index, here=Index, there=Index, length=Index, next=Index, count=Index, total=Index
)


@cython.final
@cython.freelist(4)
@cclass
class _Meeting:
    """The runs that one part shares with another axis, in one linked list for each of its parts.

    A list's first run has the `count` of its runs, and the `total` of their lengths.
    """

    runs: cython.pointer[_Run]
    count: Index
    capacity: Index

    def __dealloc__(self) -> None:
        PyMem_Free(self.runs)

    @cfunc
    def add(
        self, table: _Table, part: Index, here: Index, there: Index, length: Index
    ) -> cython.void:
        """The table's scratch has each list's last run, counted from one. Its next is the first."""
        last = table.scratch[part] - 1
        head = self.count if last < 0 else self.runs[last].next
        if last >= 0:
            run = self.runs + last
            self.runs[head].total += length
            if run.here + run.length == here and run.there + run.length == there:
                run.length += length
                return
            run.next = self.count
        if self.count == self.capacity:
            self.grow(table)
        self.runs[self.count] = _Run(part, here, there, length, head, 0, length)
        self.runs[head].count += 1
        self.count += 1
        table.scratch[part] = self.count

    @cfunc
    def grow(self, table: _Table) -> cython.void:
        self.capacity = max(8, 2 * self.capacity)
        runs = PyMem_Realloc(self.runs, self.capacity * cython.sizeof(_Run))
        if not runs:
            for part in range(table.count):
                table.scratch[part] = 0
            raise MemoryError
        self.runs = cast(cython.pointer[_Run], runs)


def cut_up(start: Index, stop: Index, width: Index) -> list[slice]:
    """`start:stop` in slices of a width. The last may be shorter."""
    return [slice(k, min(stop, k + width)) for k in list(range(start, stop, width))]


def listed(runs: bytes, side: Index) -> Indices:
    """The source's indices (side 0) or the target's (side 1), one by one."""
    rows = cast(p_Py_ssize_t, cast(p_char, runs))
    indices = _new_words(rows[len(runs) // 8 - 1])
    for r in range(len(runs) // 24 - 1):
        for position in range(rows[3 * r + 2], rows[3 * r + 5]):
            _data(indices)[position] = rows[3 * r + side] + position - rows[3 * r + 2]
    return indices


def paired(sources: Indices, targets: Indices | None = None) -> Runs:
    """Listed indices, as runs of one. The targets are 0, 1, 2 and so on, unless they are given."""
    given, wanted = _words(sources), None if targets is None else _words(targets)
    runs = PyBytes_FromStringAndSize(cython.NULL, 24 * (given.shape[0] + 1))
    row = cast(p_Py_ssize_t, cast(p_char, runs))
    for x in range(given.shape[0]):
        row[0], row[1], row[2] = _data(given)[x], x if wanted is None else _data(wanted)[x], x
        row += 3
    row[0], row[1], row[2] = 0, 0, given.shape[0]
    return runs


def digest_of(words: ArrayLike) -> int:
    """Of a list of integers; the same in every process."""
    values, digest = _words(words), declare(ulonglong, 1)
    for x in range(values.shape[0]):
        digest = _mixed(digest, _data(values)[x])
    return digest >> 3


@cfunc
@cython.exceptval(check=False)
def _mixed(digest: ulonglong, value: ulonglong) -> ulonglong:
    """One step of SplitMix64, which spreads every bit over all the others."""
    x = digest + value + cast(ulonglong, 0x9E3779B97F4A7C15)
    x = (x ^ x >> 30) * cast(ulonglong, 0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * cast(ulonglong, 0x94D049BB133111EB)
    return x ^ x >> 31


@cfunc
def _words(values: ArrayLike) -> cnp.ndarray:
    if isinstance(values, cnp.ndarray):
        array: cnp.ndarray = values
        is_plain = cnp.PyArray_TYPE(array) == cnp.NPY_INT64 and cnp.PyArray_ISCARRAY_RO(array)
        if is_plain and array.ndim == 1:
            return array
    return np.ascontiguousarray(values, np.int64).reshape(-1)


@cfunc
def _new_words(count: cnp.npy_intp) -> cnp.ndarray:
    return cnp.PyArray_EMPTY(1, cython.address(count), cnp.NPY_INT64, 0)


@cfunc
@cython.exceptval(check=False)
def _data(words: cnp.ndarray) -> p_Py_ssize_t:
    return cast(p_Py_ssize_t, words.data)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _by_second_word(one: cython.p_const_void, other: cython.p_const_void) -> cython.int:
    return 1 if cast(p_Py_ssize_t, one)[1] > cast(p_Py_ssize_t, other)[1] else -1
