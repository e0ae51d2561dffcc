"""Who hands what two cells share to whom. Execution and prediction both follow this.

A cell's copies all receive, each from the nearest holder. Its partial sums all send, and the
nearest of them receives. What several ranks of a node need from outside crosses the network once,
to one of them, their gateway.

Compiled. A route takes time in proportion to the owners of its two cells.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, cclass, cfunc, declare, p_double, p_Py_ssize_t, ulonglong
from cython.cimports import numpy as cnp
from numpy.typing import NDArray

from commla.layout.layout import Cell, Owners
from commla.layout.topology import Topology

cnp.import_array()

Path = tuple[tuple[int, int, int], int, tuple[int, ...]]
"""`(order, sender, peers)`: who hands the data to this rank, and to whom this rank hands it.

`order` is the same at all ranks on the path: how far the first receiver is from the origin, which
makes ranks start with different partners; the origin; and a digest of the hops.
"""

# The owners of one cell, and a number that shares out a choice among equals.
Team: Any = cython.struct(ranks=p_Py_ssize_t, count=Index, turn=Index, partial=bint)


class Load(NamedTuple):
    """The entries that some meetings of cells put on each rank and each tier's links."""

    sent: NDArray[np.float64]  # [level, group]: out of a rank, out of a node, and so on
    received: NDArray[np.float64]
    kept: NDArray[np.float64]
    by_distance: NDArray[np.float64]
    hops: int  # between different ranks


@cython.final
@cclass
class Router:
    """The routes of a topology. It keeps one route at a time, of `count` receivers."""

    ranks: Index
    levels: Index  # the ranks themselves, their nodes, and so on
    is_flat: bint
    has_gateways: bint
    memory: cnp.ndarray
    groups: p_Py_ssize_t  # [level, rank]
    marks: p_Py_ssize_t  # [level, group]; all zero between uses
    count: Index
    origins: p_Py_ssize_t
    senders: p_Py_ssize_t
    receivers: p_Py_ssize_t
    gateways: p_Py_ssize_t  # by node

    def __init__(self, topology: Topology) -> None:
        self.ranks, self.levels = topology.ranks, 1 + len(topology.groups)
        self.is_flat = topology.is_flat
        self.has_gateways = 1 < topology.node_count < topology.ranks
        memory = np.zeros((2 * self.levels + 4, self.ranks), np.int64)
        memory[: self.levels] = np.arange(self.ranks), *topology.groups
        self.memory, self.groups = memory, cast(p_Py_ssize_t, cast(cnp.ndarray, memory).data)
        self.marks = self.groups + self.levels * self.ranks
        self.origins = self.marks + self.levels * self.ranks
        self.senders = self.origins + self.ranks
        self.receivers = self.senders + self.ranks
        self.gateways = self.receivers + self.ranks

    def paths(
        self, source: Owners, cell: Cell, target: Owners, other: Cell, rank: Index, outgoing: bint
    ) -> list[Path]:
        """The paths on which `rank` sends a source cell's share of a target cell, or receives it.

        A local copy counts as received, from the rank itself.
        """
        holders = self.team(source.table, cell[0], cell[1], source.partial)
        takers = self.team(target.table, other[0], other[1], target.partial)
        paths = []
        for term in range(holders.count if holders.partial else 1):
            if outgoing and holders.partial and holders.ranks[term] != rank:
                continue
            self.route(holders, takers, term)
            if outgoing:
                if path := self.path(rank, rank, rank):
                    paths.append(path)
                continue
            for x in range(self.count):
                if self.receivers[x] == rank and self.origins[x] == rank:
                    paths.append(((0, rank, 0), rank, ()))
                elif self.receivers[x] == rank:
                    paths.append(self.path(self.origins[x], self.senders[x], rank))
        return paths

    @cfunc
    def path(self, origin: Index, sender: Index, rank: Index) -> Any:
        """The present route's hops from one origin, as a rank sees them; None if there are none."""
        shift, digest, peers = declare(Index, 0), declare(ulonglong, 0), []
        for x in range(self.count):
            if self.origins[x] == origin and self.receivers[x] != origin:
                shift = shift or (self.receivers[x] - origin) % self.ranks
                digest += self.senders[x] * self.ranks + self.receivers[x] + 1
                digest = (digest ^ digest >> 29) * cast(ulonglong, 0xBF58476D1CE4E5B9)
                if self.senders[x] == rank:
                    peers.append(self.receivers[x])
        return ((shift, origin, digest), sender, tuple(peers)) if shift else None

    @cfunc
    def team(self, table: cnp.ndarray, i: Index, j: Index, partial: bint) -> Team:
        cols, depth = table.shape[1], table.shape[2]
        if not (0 <= i < table.shape[0] and 0 <= j < cols and depth <= self.ranks):
            raise IndexError(f"the owners have no cell {i, j} on {self.ranks} ranks")
        ranks = cast(p_Py_ssize_t, table.data) + (i * cols + j) * depth
        for x in range(depth):
            if not 0 <= ranks[x] < self.ranks:
                raise IndexError(f"rank {ranks[x]} is not among {self.ranks} ranks")
        return Team(ranks, depth, i * (cols | 1) + j, partial)  # an odd step changes with i too

    @cfunc
    @cython.exceptval(check=False)
    def route(self, holders: Team, takers: Team, term: Index) -> cython.void:
        """Fill in the receivers of a cell, or of one of its partial sums."""
        if takers.partial and takers.count:
            self.count, self.origins[0] = 1, holders.ranks[term]
            self.mark(takers, 1)
            self.receivers[0] = self.nearest(takers, holders.ranks[term], holders.turn)
            self.mark(takers, 0)
        else:
            self.count = takers.count
            for x in range(takers.count):
                self.receivers[x], self.origins[x] = takers.ranks[x], holders.ranks[term]
        if holders.count > 1 and not holders.partial:
            self.mark(holders, 1)
            for x in range(self.count):
                # A node's ranks choose alike, so that one copy serves them all.
                chooser = self.receivers[x] if self.is_flat else self.node(self.receivers[x])
                self.origins[x] = self.nearest(holders, self.receivers[x], takers.turn + chooser)
            self.mark(holders, 0)
        for x in range(self.count):
            self.senders[x] = self.origins[x]
        if self.has_gateways and self.count > 1 and not holders.partial:
            self.relay(holders.turn)

    @cfunc
    @cython.exceptval(check=False)
    def relay(self, turn: Index) -> cython.void:
        """A node's receivers take turns as its gateway."""
        on_node, seen = self.marks + self.ranks, self.marks
        for x in range(self.count):
            on_node[self.node(self.receivers[x])] += 1
        for x in range(self.count):
            node = self.node(self.receivers[x])
            if seen[node] == turn % on_node[node]:
                self.gateways[node] = self.receivers[x]
            seen[node] += 1
        for x in range(self.count):
            node = self.node(self.receivers[x])
            if node != self.node(self.origins[x]) and self.gateways[node] != self.receivers[x]:
                self.senders[x] = self.gateways[node]
            on_node[node] = seen[node] = 0

    @cfunc
    @cython.exceptval(check=False)
    def mark(self, team: Team, value: Index) -> cython.void:
        """Note the groups that have a member of a team, or clear those notes."""
        for level in range(self.levels):
            start = level * self.ranks
            for x in range(team.count):
                self.marks[start + self.groups[start + team.ranks[x]]] = value

    @cfunc
    @cython.exceptval(check=False)
    def nearest(self, marked: Team, rank: Index, turn: Index) -> Index:
        """The member that shares the smallest group with a rank; of several, the next in turn."""
        x = turn % marked.count
        if self.marks[rank]:
            return rank
        for level in range(1, self.levels):
            groups = self.groups + level * self.ranks
            if self.marks[level * self.ranks + groups[rank]]:
                while groups[marked.ranks[x]] != groups[rank]:
                    x = x + 1 if x + 1 < marked.count else 0
                break
        return marked.ranks[x]

    @cfunc
    @cython.exceptval(check=False)
    def node(self, rank: Index) -> Index:
        return self.groups[self.ranks + rank]

    def follow(
        self, source: Owners, target: Owners, rows: cnp.ndarray, cols: cnp.ndarray, sample: Index
    ) -> Load:
        """Add up all meetings of the axes' `common_sizes`, or else a sample of so many."""
        loads: cnp.ndarray = np.zeros((2 * self.levels + 1, self.ranks))
        distances: cnp.ndarray = np.zeros(self.levels + 1)
        sent, by_distance = cast(p_double, loads.data), cast(p_double, distances.data)
        received, kept = sent + self.levels * self.ranks, sent + 2 * self.levels * self.ranks
        source_table, source_is_partial = (
            cast(cnp.ndarray, source.table),
            cast(bint, source.partial),
        )
        target_table, target_is_partial = (
            cast(cnp.ndarray, target.table),
            cast(bint, target.partial),
        )
        meetings, hops, state = (
            rows.shape[0] * cols.shape[0],
            declare(Index, 0),
            declare(ulonglong, 0),
        )
        for number in range(sample or meetings):
            state = state * cast(ulonglong, 6364136223846793005) + 1  # Knuth's generator
            pick = cast(Index, (state >> 16) % meetings) if sample else number
            row = cast(p_Py_ssize_t, rows.data) + 4 * (pick // cols.shape[0])
            col = cast(p_Py_ssize_t, cols.data) + 4 * (pick % cols.shape[0])
            entries = cast(cython.double, row[2]) * col[2]
            holders = self.team(source_table, row[0], col[0], source_is_partial)
            takers = self.team(target_table, row[1], col[1], target_is_partial)
            for term in range(holders.count if holders.partial else 1):
                self.route(holders, takers, term)
                for x in range(self.count):
                    sender, receiver, distance = (
                        self.senders[x],
                        self.receivers[x],
                        declare(Index, 0),
                    )
                    for level in range(self.levels):
                        start = level * self.ranks
                        one, other = self.groups[start + sender], self.groups[start + receiver]
                        if one != other:
                            sent[start + one] += entries
                            received[start + other] += entries
                            distance += 1
                    if distance:
                        by_distance[distance] += entries
                        hops += 1
                    else:
                        kept[receiver] += entries
        return Load(loads[: self.levels], loads[self.levels : -1], loads[-1], distances, hops)
