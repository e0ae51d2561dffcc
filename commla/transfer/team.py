"""Broadcasts and sums of local arrays along one line of a grid, as in BLACS.

A factorization knows who holds each panel, and so needs no layouts to be intersected. Its arrays go
through the same transports as all other matrix data, by a tree that enters each node once.

Compiled, as each step makes several of these.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import cython
from cython import Py_ssize_t as Index
from cython import bint, cast, cclass, cfunc, declare

from commla.backend import Array, Backend
from commla.backend.copy import SOURCE, TARGET, as_slice, cut, size_of
from commla.layout.axis import Runs
from commla.layout.grid import Grid
from commla.runtime.profile import profiles, transferring
from commla.runtime.tasks import finish
from commla.transfer.choice import transport_for
from commla.transfer.view import MatrixView

Meeting = list[tuple[int, slice]]
"""The ranks at a meeting, its host first, each with its rows in their stack."""

SHARE_BYTES = 64 << 10  # of a sum, which repay a further message from each rank
FAN_IN = 4  # ranks whose rows meet on one of them, in a tournament's tree and in TSQR's
RADIX = 4  # of the tree among nodes: one more hop costs about as much as three more sends


@cython.final
@cython.freelist(16)
@cython.no_gc
@cclass
class _Strip:
    """A message of one array, or of some of its rows. Its entries are copied when it is posted."""

    order = declare(tuple, visibility="readonly")
    origin = declare(Index, visibility="readonly")
    sender = declare(Index, visibility="readonly")
    peers = declare(tuple, visibility="readonly")
    nbytes = declare(Index, visibility="readonly")
    backend: Any
    array: Any
    rows: bytes  # between the array and the message
    shape: tuple
    row_major: bint
    adds: bint

    def source_bytes(self) -> None:
        return None

    def target_bytes(self) -> Array | None:
        if self.adds or self.rows is not None:
            return None
        return self.backend.flat(self.array, self.row_major)

    def pack(self, buffer: Array) -> None:
        self.copy(self.array, self.packed(buffer))

    def unpack(self, buffer: Array) -> None:
        self.copy(self.packed(buffer), self.array)

    @cfunc
    def packed(self, buffer: Array) -> Array:
        return self.backend.packed(buffer, 0, self.array.dtype, self.shape, self.row_major)

    @cfunc
    def copy(self, source: Array, target: Array) -> cython.void:
        if self.rows is None:
            self.backend.copy(source, target, 1, self.adds)
        else:
            self.backend.copy_rows(source, target, self.rows)
        self.array = None


@cython.final
@cython.freelist(8)
@cclass
class Round:
    """Messages that travel together when it is awaited. All ranks list theirs in one order."""

    team: Team
    outgoing: list
    incoming: list

    def __add__(self, other: Round) -> Round:
        self.outgoing += other.outgoing
        self.incoming += other.incoming
        return self

    def __await__(self) -> Any:
        return self.task().__await__() if self.outgoing or self.incoming else iter(())

    def wait(self) -> None:
        """In place of `await`, where a task may not let other work go first."""
        if self.outgoing or self.incoming:
            finish(self.task())

    @cfunc
    def task(self) -> Any:
        if self.team.transport.relays_once:  # it stages all the strips of one turn at a time
            self.outgoing.sort(key=attrgetter("order"))
            self.incoming.sort(key=attrgetter("order"))
        task = self.team.transport.carry(iter(self.outgoing), iter(self.incoming), True)
        return transferring(task) if profiles() else task


@cython.final
@cclass
class Team:
    """Some ranks, which go by their places in it. An array has one shape and order on all."""

    size: int = declare(Index, visibility="readonly")
    me: int = declare(Index, visibility="readonly")
    ranks: list
    nodes: list
    transport: Any
    backend: Backend
    chunk_bytes: Index
    node_count: Index
    long_bytes: Index  # from which an array goes down a chain, in strips
    short_bytes: Index
    row_major: bint
    routes: dict

    def __init__(self, ranks: Sequence[int], M: MatrixView, transport: Any) -> None:
        """For arrays like those of `M`."""
        self.ranks, resolved = list(ranks), M.context.resolved
        self.size, self.me = len(ranks), self.ranks.index(M.context.rank)
        self.nodes = resolved.topology.nodes.take(ranks).tolist()
        self.transport, self.backend, self.row_major = transport, M.backend, M.row_major
        self.chunk_bytes, self.routes = resolved.chunk_bytes, {}
        self.short_bytes = transport.short_bytes
        self.node_count, self.long_bytes = len(set(self.nodes)), sys.maxsize
        if self.node_count > 2 and not transport.relays_once:  # each relay delays it by a strip
            self.long_bytes = (self.node_count - 2) * resolved.topology.strip_bytes

    def place_of(self, rank: int) -> int:
        return self.ranks.index(rank)

    def nothing(self) -> Round:
        return self.round()

    def send(self, array: Array, to: Index) -> Round:
        rank = self.ranks[self.me]
        return self.add(self.round(), array, None, rank, rank, (self.ranks[to],), False)

    def receive(self, array: Array, source: Index) -> Round:
        rank = self.ranks[source]
        return self.add(self.round(), array, None, rank, rank, (), False)

    def broadcast(self, array: Array, root: Index, rows: Runs | None = None) -> Round:
        """With `rows`, their source side in the root's array becomes their target in the others."""
        if self.size == 1:
            return self.round()
        nbytes: Index = array.nbytes if rows is None else size_of(rows) * array[:1].nbytes
        is_long: bint = nbytes >= self.long_bytes
        parent, children = self.route(root, is_long)
        most = max(self.long_bytes, nbytes // 2) // self.node_count if is_long else 0
        return self.add(self.round(), array, rows, self.ranks[root], parent, children, False, most)

    def gather(self, array: Array, stack: Array, edges: list[int], root: Index) -> Round:
        """Each rank's array becomes the rows between its two edges of the root's stack."""
        if self.me != root:
            return self.send(array, root)
        messages = self.round()
        for place, rank in enumerate(self.ranks):
            if edges[place] < edges[place + 1]:
                rows = stack[edges[place] : edges[place + 1]]
                if place == root:
                    self.backend.copy(array, rows)
                else:
                    self.add(messages, rows, None, rank, rank, (), False)
        return messages

    async def sum(self, array: Array, root: Index) -> None:
        """The root's array becomes the sum. The others may become partial sums."""
        if self.size == 1:
            return
        (parent, children), rank, terms = self.route(root, False), self.ranks[self.me], self.round()
        for child in children[::-1]:
            self.add(terms, array, None, child, child, (), True)
        await terms
        if parent != rank:
            await self.add(self.round(), array, None, rank, rank, (parent,), False)

    def broadcast_now(self, array: Array, root: Index) -> None:
        """For a chain of steps that nothing may delay. A short array takes a shorter way."""
        if self.size == 1:
            return
        if array.nbytes >= self.short_bytes:
            self.broadcast(array, root).wait()
            return
        parent, children = self.route(root, False)
        if self.me == root:
            self.transport.send_now(self.payload(array), children)
            return
        payload = self.backend.buffer(array.nbytes)
        self.transport.receive_now(payload, parent)
        self.transport.send_now(payload, children)
        self.backend.copy(self.unpacked(payload, array), array)

    def sum_now(self, array: Array, root: Index) -> None:
        """The same for `sum`."""
        if self.size == 1:
            return
        if array.nbytes >= self.short_bytes:
            finish(self.sum(array, root))
            return
        parent, children = self.route(root, False)
        if children:
            payload = self.backend.buffer(array.nbytes)
            term = self.unpacked(payload, array)
            for child in children[::-1]:
                self.transport.receive_now(payload, child)
                self.backend.copy(term, array, 1, 1)
        if self.me != root:
            self.transport.send_now(self.payload(array), (parent,))

    @cfunc
    def payload(self, array: Array) -> Array:
        """An array's own bytes, if they lie as they travel, or else a copy."""
        if (payload := self.backend.flat(array, self.row_major)) is None:
            payload = self.backend.buffer(array.nbytes)
            self.backend.copy(array, self.unpacked(payload, array))
        return payload

    @cfunc
    def unpacked(self, payload: Array, like: Array) -> Array:
        return self.backend.packed(payload, 0, like.dtype, like.shape, self.row_major)

    async def allreduce(self, array: Array, root: Index) -> None:
        """Every rank's array becomes the sum. A small team shares out a large one."""
        width, ways = array.shape[1], min(self.size, array.nbytes // SHARE_BYTES)
        if ways < 2 or self.size > 2 * RADIX:
            await self.sum(array, root)
            await self.broadcast(array, root)
            return
        terms, sums = self.round(), self.round()
        for way in range(ways):
            share, adder = (
                array[:, way * width // ways : (way + 1) * width // ways],
                (root + way) % self.size,
            )
            if adder != self.me:
                terms += self.send(share, adder)
            for rank in self.ranks if adder == self.me else ():
                if rank != self.ranks[self.me]:
                    self.add(terms, share, None, rank, rank, (), True)
            sums += self.broadcast(share, adder)
        await terms
        await sums

    def fan_in(
        self, root: Index, heights: list[int], most: Index
    ) -> tuple[list[Meeting], int | None]:
        """For a tree in which each rank brings some rows, and a host keeps at `most` so many.

        Returns the seats at each meeting that this rank hosts, and then its own host, if any.
        """
        seat, stride = (self.me - root) % self.size, declare(Index, 1)
        meetings: list[Meeting] = []
        heights = heights[root:] + heights[:root]
        while stride < self.size:
            if behind := seat % (stride * FAN_IN):
                return meetings, (self.me - behind) % self.size
            seats, top = [], 0
            for guest in range(seat, min(self.size, seat + stride * FAN_IN), stride):
                height = min(most, sum(heights[guest : guest + stride]))
                seats.append(((root + guest) % self.size, slice(top, top + height)))
                top += height
            meetings += [seats] if len(seats) > 1 else []
            stride *= FAN_IN
        return meetings, None

    def stack(self, arrays: list[Array], stacks: list[Array], seats: Meeting) -> Round:
        """A host's arrays go to the top of the stacks, and those that its guests send below."""
        messages = self.round()
        for array, stack in zip(arrays, stacks, strict=True):
            self.backend.copy(array, stack[seats[0][1]])
        for guest, rows in seats[1:]:
            for stack in stacks:
                messages += self.receive(stack[rows], guest)
        return messages

    @cfunc
    def round(self) -> Round:
        empty: Round = Round.__new__(Round)
        empty.team, empty.outgoing, empty.incoming = self, [], []
        return empty

    @cfunc
    def add(
        self,
        messages: Round,
        array: Array,
        rows: Any,
        origin: Index,
        sender: Index,
        peers: tuple,
        adds: bint,
        most_bytes: Index = 0,
    ) -> Round:
        """Cut an array into strips that fit a buffer, in the order of memory."""
        is_own: bint = sender == self.ranks[self.me]
        if rows is not None and (unbroken := as_slice(rows, SOURCE if is_own else TARGET)):
            array, rows = array[unbroken], None
        m, n = array.shape
        height, width = cast(Index, m if rows is None else size_of(rows)), cast(Index, n)
        itemsize = cast(Index, array.itemsize)
        if not (height and width):
            return messages
        most = max(1, min(self.chunk_bytes, most_bytes or self.chunk_bytes) // itemsize)
        line = min(width if self.row_major else height, most)
        lines, turn = most // line, declare(Index, 0)
        down, across = lines if self.row_major else line, line if self.row_major else lines
        for j in range((width + across - 1) // across):
            for i in range((height + down - 1) // down):
                top, bottom = i * down, min(height, (i + 1) * down)
                left, right = j * across, min(width, (j + 1) * across)
                strip: _Strip = _Strip.__new__(_Strip)
                strip.order, turn = (turn, 0), turn + 1
                strip.origin, strip.sender, strip.peers = origin, sender, peers
                strip.backend, strip.row_major, strip.adds = self.backend, self.row_major, adds
                strip.shape = bottom - top, right - left
                strip.nbytes = (bottom - top) * (right - left) * itemsize
                if rows is not None:
                    strip.array = array[:, left:right]
                    strip.rows = cut(rows, top, bottom, TARGET if is_own else SOURCE)
                else:
                    is_whole: bint = down >= height and across >= width
                    strip.array = array if is_whole else array[top:bottom, left:right]
                (messages.outgoing if is_own else messages.incoming).append(strip)
        return messages

    @cfunc
    def route(self, root: Index, is_chain: bint) -> tuple:
        """This rank's parent, or itself at the root, and its children: the farthest first.

        Each node's first rank from the root on is its gateway. The gateways form a k-nomial tree,
        or a chain, which puts a long array on each link only once.
        """
        if (known := self.routes.get(2 * root + is_chain)) is not None:
            return known
        gateways, neighbours, node = {}, [], self.nodes[self.me]
        for turn in range(self.size):
            place = (root + turn) % self.size
            if self.nodes[place] not in gateways:
                gateways[self.nodes[place]] = self.ranks[place]
            elif self.nodes[place] == node:
                neighbours.append(self.ranks[place])
        children: list[int] = []
        parent = gateways[node]
        tree = list(gateways.values())
        if parent == self.ranks[self.me] and is_chain:
            number = cast(Index, tree.index(parent))
            parent, children = tree[max(0, number - 1)], tree[number + 1 : number + 2] + neighbours
        elif parent == self.ranks[self.me]:
            radix = max(2, len(tree)) if self.transport.relays_once else RADIX
            number, stride = cast(Index, tree.index(parent)), declare(Index, 1)
            while stride < len(tree) and number % (stride * radix) == 0:
                children[:0] = tree[number + stride : number + stride * radix : stride]
                stride *= radix
            parent = tree[number - number % (stride * radix)]
            children += neighbours
        self.routes[2 * root + is_chain] = route = parent, tuple(children)
        return route


class Place:
    """A rank's place on a grid, and the teams that run through it."""

    def __init__(self, grid: Grid, M: MatrixView, transport: Any) -> None:
        self._ranks, self._like, self._transport = grid.ranks, M, transport
        self.i, self.j, self.layer = grid.place_of(M.context.rank)
        self.column = Team(grid.ranks[:, self.j, self.layer].tolist(), M, transport)

    @cached_property
    def row(self) -> Team:
        return Team(self._ranks[self.i, :, self.layer].tolist(), self._like, self._transport)

    @cached_property
    def fibre(self) -> Team:
        """Through the layers."""
        return Team(self._ranks[self.i, self.j].tolist(), self._like, self._transport)

    @cached_property
    def slab(self) -> Team:
        """This row, in all layers."""
        return Team(self._ranks[self.i].ravel().tolist(), self._like, self._transport)

    def team(self, ranks: list[int]) -> Team | None:
        """Any other, if this rank is in it."""
        is_member = self._like.context.rank in ranks
        return Team(ranks, self._like, self._transport) if is_member else None


class on_grid:
    """A block that all ranks enter, for a matrix that lies on a grid. It gives each its place.

    It counts as one step, so a rank that has no place may skip the transfers within it.
    """

    def __init__(self, grid: Grid, M: MatrixView) -> None:
        self.grid, self.M = grid, M

    def __enter__(self) -> Place | None:
        M, context = self.M, self.M.context.host
        context.begin_step()
        transport = transport_for(M.context, M.backend, M.shape[0] * M.shape[1] * M.dtype.itemsize)
        place = Place(self.grid, M, transport) if M.cells else None
        context.is_in_one_step = True
        return place

    def __exit__(self, *_: object) -> None:
        self.M.context.host.is_in_one_step = False
