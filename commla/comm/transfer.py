"""The engine that moves all matrix data: any layout to any layout, copied or summed."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from commla.backend import Array
from commla.comm import traffic
from commla.comm.buffers import Budget
from commla.comm.mpi import MPI
from commla.comm.shards import Shards
from commla.comm.tasks import any_of
from commla.layout.layout import Layout
from commla.plan.transfer import Box, Leg, Message, TransferPlan, plan_transfer

CACHED_BYTES = 2 << 20  # under way at once when a rank does nothing else, to stay in cache


class Move(NamedTuple):
    """target = alpha source + beta target. Partial sums at either end need beta = 1."""

    source: Shards
    target: Shards
    alpha: complex = 1
    beta: complex = 0

    @property
    def leg(self) -> Leg:
        source, target = self.source, self.target
        transposing = source.row_major != target.row_major
        return Leg(
            source.layout,
            target.layout,
            source.dtype.itemsize,
            source.row_major,
            transposing,
            False,
        )


async def transfer(*moves: Move, background: bool = False) -> None:
    """Carry out moves in one round. A `background` one, seldom polled, keeps more under way."""
    if moves:
        budget = Budget.within(moves[0].source.context.memory_limit)
        plan = _plan(moves[0].source, [move.leg for move in moves], budget)
        await _Exchange(moves, budget, background).run(plan)


async def fetch(
    *wanted: tuple[Shards, Layout],
    dtype: np.dtype[Any] | None = None,
    borrow: bool = True,
    also: Sequence[Move] = (),
    background: bool = False,
) -> list[Shards]:
    """Each matrix in another layout, its partial sums added up; `also` travels along.

    If it may `borrow`, a cell that is already in place is a view of the source.
    """
    if not wanted:
        return []
    legs = [
        Leg(
            source.layout,
            layout,
            source.dtype.itemsize,
            source.row_major,
            False,
            borrow
            and (dtype is None or dtype == source.dtype)
            and not source.layout.owners.partial,
        )
        for source, layout in wanted
    ]
    budget = Budget.within(wanted[0][0].context.memory_limit)
    plan = _plan(wanted[0][0], legs + [move.leg for move in also], budget)
    moves = []
    for (source, layout), views in zip(wanted, plan.views, strict=False):
        summed = source.layout.owners.partial
        target = source.holding(layout, {})
        target.dtype = source.dtype if dtype is None else dtype
        for cell in layout.owners.cells(source.context.rank):
            if cell in views:
                inside, rows, cols = views[cell]
                target.cells[cell] = source.cells[inside][rows, cols]
            else:
                target.cells[cell] = source.backend.allocate(
                    layout.cell_shape(cell), target.dtype, row_major=source.row_major, zeroed=summed
                )
        moves.append(Move(source, target, beta=int(summed)))
    if plan.sends or plan.receives:
        await _Exchange([*moves, *also], budget, background).run(plan)
    return [move.target for move in moves]


def _plan(anchor: Shards, legs: list[Leg], budget: Budget) -> TransferPlan:
    return plan_transfer(tuple(legs), anchor.context.rank, anchor.context.size, budget.chunk_bytes)


class _Flight(NamedTuple):
    message: Message
    requests: list[MPI.Request]  # a completed request is falsy
    buffer: Array | None  # None where the message leaves from, or lands in, the matrix itself


class _Exchange:
    """Streams a plan's messages through a few buffers, unpacking in the plan's order."""

    def __init__(self, moves: Sequence[Move], budget: Budget, background: bool) -> None:
        self.moves = moves
        self.context, self.backend = moves[0].source.context, moves[0].source.backend
        self.budget = budget
        self.window_bytes = budget.slots * budget.chunk_bytes if background else CACHED_BYTES

    async def run(self, plan: TransferPlan) -> None:
        to_send, to_receive = deque(plan.sends), deque(plan.receives)
        sending: deque[_Flight] = deque()
        receiving: deque[_Flight] = deque()
        while to_send or to_receive or sending or receiving:
            while to_receive and self._has_room(receiving):
                receiving.append(self._receive(to_receive.popleft()))
            while to_send and self._has_room(sending):
                sending.append(self._send(to_send.popleft()))
            if all(any(queue[0].requests) for queue in (sending, receiving) if queue):
                await any_of([r for flight in (*receiving, *sending) for r in flight.requests if r])
            while sending and not any(sending[0].requests):
                self._release(sending.popleft())
            while receiving and not any(receiving[0].requests):
                self._land(receiving[0])
                self._release(receiving.popleft())

    def _has_room(self, flights: deque[_Flight]) -> bool:
        return len(flights) < self.budget.slots and (
            sum(flight.message.nbytes for flight in flights) < self.window_bytes
        )

    def _send(self, message: Message) -> _Flight:
        first, buffer = message.boxes[0], None
        payload = self._in_place(message, self._source(first))
        if payload is None:
            buffer = self.context.pool.take(self.backend, self.budget.chunk_bytes)
            payload = buffer[: message.nbytes]
            for box in message.boxes:
                self.backend.combine(self._source(box), self._packed(box, buffer), 1, 0, False)
        requests = []
        for rank in message.targets:
            requests.append(self.context.comm.Isend([payload, MPI.BYTE], rank))
            traffic.record(message.nbytes, off_node=self.context.is_remote(rank))
        return _Flight(message, requests, buffer)

    def _receive(self, message: Message) -> _Flight:
        if message.source == self.context.rank:
            return _Flight(message, [], None)
        first, payload, buffer = message.boxes[0], None, None
        source, target, alpha, beta = self.moves[first.leg]
        if (alpha, beta, source.dtype, source.conj) == (1, 0, target.dtype, target.conj):
            payload = self._in_place(message, self._target(first))
        if payload is None:
            buffer = self.context.pool.take(self.backend, self.budget.chunk_bytes)
            payload = buffer[: message.nbytes]
        request = self.context.comm.Irecv([payload, MPI.BYTE], message.source, 0)
        return _Flight(message, [request], buffer)

    def _land(self, flight: _Flight) -> None:
        message, _, buffer = flight
        if buffer is None and message.source != self.context.rank:
            return
        for box in message.boxes:
            source, target, alpha, beta = self.moves[box.leg]
            if target.conj:
                alpha, beta = alpha.conjugate(), beta.conjugate()
            values = self._source(box) if buffer is None else self._packed(box, buffer)
            self.backend.combine(values, self._target(box), alpha, beta, source.conj != target.conj)

    def _release(self, flight: _Flight) -> None:
        if flight.buffer is not None:
            self.context.pool.give_back(flight.buffer)

    def _in_place(self, message: Message, region: tuple[Array, Any]) -> Array | None:
        if len(message.boxes) > 1 or region[1] is not None:
            return None
        return self.backend.flat(region[0], self.moves[message.boxes[0].leg].source.row_major)

    def _source(self, box: Box) -> tuple[Array, Any]:
        array = self.moves[box.leg].source.cells[box.source]
        return self.backend.region(array, box.rows.source, box.cols.source)

    def _target(self, box: Box) -> tuple[Array, Any]:
        array = self.moves[box.leg].target.cells[box.target]
        return self.backend.region(array, box.rows.target, box.cols.target)

    def _packed(self, box: Box, buffer: Array) -> tuple[Array, None]:
        source = self.moves[box.leg].source
        shapes = box.rows.shape, box.cols.shape
        return self.backend.packed(
            buffer, box.offset, source.dtype, *shapes, source.row_major
        ), None
