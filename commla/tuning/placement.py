"""Which rank takes which place in a grid.

Compiled. The places choose greedily, in time that grows with the cells that meet; only
`redistribute` is worth an exact assignment.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import cast, cclass, cfunc, declare, double, p_double, p_Py_ssize_t
from cython.cimports import numpy as cnp

from commla.layout.axis import Indices
from commla.layout.grid import Grid, GridShape, numbered
from commla.layout.layout import Layout
from commla.layout.topology import Topology

cnp.import_array()

# Where a place needs many cells, no rank holds much of its data. Only small grids look even so.
MAX_MEETINGS, MEETINGS_PER_PLACE = 1 << 14, 48


def placements(
    shape: GridShape,
    transfers: Callable[[Grid], list[tuple[Layout, Layout]]],
    weights: Sequence[float],
    topology: Topology,
) -> Iterator[Grid]:
    """The grids worth costing: one that finds most of its data nearby, and one made for nodes.

    `transfers` gives a grid's pairs of a caller's and a working layout. `weights` says how much
    data is shared along each side of the grid.
    """
    grid = numbered(shape)
    needs = [_Need(*pair) for pair in transfers(grid)]
    most = max(MAX_MEETINGS, MEETINGS_PER_PLACE * math.prod(shape))
    if needs := [need for need in needs if need.meetings <= most]:
        yield Grid(_Chooser(topology, needs).ranks(math.prod(shape)).reshape(shape))
    elif topology.is_flat:
        yield grid
    if not topology.is_flat:
        yield _in_bricks(shape, weights, topology)


@cython.final
@cclass
class _Need:
    """What each place of a working layout shares with the cells of a caller's layout."""

    meetings: int = declare(Index, visibility="readonly")
    holders: cnp.ndarray
    cells: cnp.ndarray  # of each place, numbered in row-major order
    width: Index
    rows: cnp.ndarray  # the working rows' common sizes with the caller's
    cols: cnp.ndarray
    first_rows: cnp.ndarray  # where each working part starts in those
    first_cols: cnp.ndarray

    def __init__(self, caller: Layout, working: Layout) -> None:
        rows, cols = working.rows.common_sizes(caller.rows), working.cols.common_sizes(caller.cols)
        self.rows, self.cols, self.width = rows, cols, working.cols.count
        self.first_rows = _starts(rows, working.rows.count)
        self.first_cols = _starts(cols, working.cols.count)
        self.meetings = len(rows) * len(cols) * working.owners.depth
        self.holders, places = caller.owners.table, cast(cnp.ndarray, working.owners.table)
        self.cells = np.empty(cnp.PyArray_SIZE(places), np.int64)
        for x in range(self.cells.shape[0]):
            _words(self.cells)[_words(places)[x]] = x // places.shape[2]


@cython.final
@cclass
class _Chooser:
    """Data on a rank is spared all links, data in its node the link out of that, and so on."""

    needs: list
    count: Index
    levels: Index
    groups: cnp.ndarray  # [level, rank], where level 0 is the ranks themselves
    savings: cnp.ndarray  # of a byte, by level
    shared: cnp.ndarray  # [level, group]: the entries that one place needs from there
    holders: cnp.ndarray  # the ranks that have some of them
    is_taken: cnp.ndarray
    members: cnp.ndarray  # the ranks, node by node
    next_member: cnp.ndarray  # for each node, where its free ranks start in that
    gain: double  # of the last choice

    def __init__(self, topology: Topology, needs: list) -> None:
        groups = [] if topology.is_flat else topology.groups
        self.needs, self.count, self.levels = needs, topology.ranks, 1 + len(groups)
        self.groups = np.array([np.arange(self.count), *groups], np.int64)
        costs = topology.seconds_per_byte
        self.savings = np.array([costs[level + 1] - costs[level] for level in range(self.levels)])
        self.shared = np.zeros((self.levels, self.count))
        self.holders, self.is_taken = np.zeros((2, self.count), np.int64)
        if groups:
            self.members = np.argsort(groups[0], kind="stable")
            self.next_member = np.searchsorted(
                groups[0][self.members], np.arange(topology.node_count)
            )

    def ranks(self, places: Index) -> Indices:
        """Places choose in the order of what they stand to gain. The last take what is left."""
        losses, chosen = (
            cast(cnp.ndarray, np.empty(places)),
            cast(cnp.ndarray, np.empty(places, np.int64)),
        )
        for place in range(places):
            self.best_rank(place)
            cast(p_double, losses.data)[place] = -self.gain
        order, is_taken = cast(cnp.ndarray, losses.argsort(kind="stable")), _words(self.is_taken)
        for x in range(places):
            rank = _words(chosen)[_words(order)[x]] = self.best_rank(_words(order)[x])
            if rank >= 0:
                is_taken[rank] = True
        free: Index = 0
        for place in range(places):
            if _words(chosen)[place] < 0:
                while is_taken[free]:
                    free += 1
                _words(chosen)[place], is_taken[free] = free, True
        return chosen

    @cfunc
    def best_rank(self, place: Index) -> Index:
        """The free rank that saves the most; of equals, the place's own number. -1 if none does."""
        found, holders, best = self.add_up(place), _words(self.holders), declare(Index, -1)
        shared, groups = cast(p_double, self.shared.data), _words(self.groups)
        self.gain = 0
        for x in range(-1, found):
            rank = place if x < 0 else holders[x]
            if x >= 0 and _words(self.is_taken)[rank] and self.levels > 1:
                rank = self.free_neighbour(rank)
            if _words(self.is_taken)[rank]:
                continue
            gain = 0.0
            for level in range(self.levels):
                group = level * self.count + groups[level * self.count + rank]
                gain += shared[group] * cast(p_double, self.savings.data)[level]
            if gain > self.gain:
                best, self.gain = rank, gain
        for x in range(found):
            for level in range(self.levels):
                shared[level * self.count + groups[level * self.count + holders[x]]] = 0
        return best

    @cfunc
    def add_up(self, place: Index) -> Index:
        """Fill in `shared` and `holders` for a place. Returns the number of holders."""
        shared, groups, found = (
            cast(p_double, self.shared.data),
            _words(self.groups),
            declare(Index, 0),
        )
        need: _Need
        for need in self.needs:
            i, j = _words(need.cells)[place] // need.width, _words(need.cells)[place] % need.width
            for r in range(_words(need.first_rows)[i], _words(need.first_rows)[i + 1]):
                for c in range(_words(need.first_cols)[j], _words(need.first_cols)[j + 1]):
                    row, col = _words(need.rows) + 4 * r, _words(need.cols) + 4 * c
                    cell = row[1] * need.holders.shape[1] + col[1]
                    rank = _words(need.holders)[cell * need.holders.shape[2]]
                    if not shared[rank]:
                        _words(self.holders)[found] = rank
                        found += 1
                    for level in range(self.levels):
                        group = level * self.count + groups[level * self.count + rank]
                        shared[group] += cast(double, row[2]) * col[2]
        return found

    @cfunc
    def free_neighbour(self, rank: Index) -> Index:
        """A free rank of this one's node, or else a taken one."""
        nodes, members = _words(self.groups) + self.count, _words(self.members)
        at = _words(self.next_member) + nodes[rank]
        while _words(self.is_taken)[members[at[0]]]:
            if at[0] + 1 == self.count or nodes[members[at[0] + 1]] != nodes[rank]:
                break
            at[0] += 1
        return members[at[0]]


@cfunc
def _starts(pairs: cnp.ndarray, count: Index) -> cnp.ndarray:
    starts = cast(cnp.ndarray, np.zeros(count + 1, np.int64))
    for x in range(pairs.shape[0]):
        _words(starts)[_words(pairs)[4 * x] + 1] += 1
    for part in range(count):
        _words(starts)[part + 1] += _words(starts)[part]
    return starts


@cfunc
@cython.exceptval(check=False)
def _words(array: cnp.ndarray) -> p_Py_ssize_t:
    return cast(p_Py_ssize_t, array.data)


def _in_bricks(shape: GridShape, weights: Sequence[float], topology: Topology) -> Grid:
    """Each node, rack and so on gets a brick of the grid, longest where the most is shared.

    What is shared along a side crosses the network once for each brick along that side.
    """
    places = np.indices(shape).reshape(3, -1)
    brick, keys = [1, 1, 1], []
    for size in topology.group_sizes[1:]:
        while options := [
            (weights[side] * shape[side] / brick[side], -factor, side)
            for side in range(3)
            for factor in _least_factor(
                math.gcd(size // math.prod(brick), shape[side] // brick[side])
            )
        ]:
            _, minus_factor, longer = max(options)
            brick[longer] *= -minus_factor
        keys.append(np.ravel_multi_index(tuple(places // np.array(brick)[:, None]), shape))
    ranks = np.empty(places.shape[1], np.int64)
    ranks[np.lexsort(keys)] = np.lexsort(topology.groups)[: len(ranks)]
    return Grid(ranks.reshape(shape))


def _least_factor(number: int) -> list[int]:
    """Its smallest prime factor; none for 1."""
    return [factor for factor in range(2, number + 1) if number % factor == 0][:1]
