"""Streaming one rank's messages, a few at a time: by MPI, or through a node's shared memory.

Within a node a message is packed once, into a slot that all its readers see. Only the slot's number
and an empty receipt go through MPI, whose own memory barriers put the writing before the reading.

Compiled, as every message of every step passes through this loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cython
from cython import Py_ssize_t as Index
from cython import bint, cast, ccall, cclass, cfunc, declare

from commla.backend import HOST, Array, Backend
from commla.runtime.arena import Arena
from commla.runtime.context import Context
from commla.runtime.mpi import MPI
from commla.runtime.tasks import any_of, keep_for_ever, thread, wait
from commla.runtime.traffic import counters, record
from commla.runtime.workspace import Budget

CACHED_BYTES = 2 << 20  # under way at once when a rank does nothing else, to stay in cache
FEW_BUFFERS = declare(Index, 3)  # that linger, before it pays to look for one that is free again
MIN_SHARED_BYTES = declare(Index, 4 << 10)  # MPI sends less in one go, without a receipt

# A rank sends its own messages in order, and relays others' in order, but interleaves the two as
# they come. Each kind has its tag, and the tag above it for receipts.
DIRECT, RELAYED, SHORT = declare(Index, 0), declare(Index, 2), declare(Index, 4)

_RECEIPT = declare(bytearray, bytearray())


@cython.final
@cython.freelist(64)
@cclass
class Pending:
    """A message under way. MPI has its `payload`, which lies in a `buffer`, a slot or a matrix."""

    message: Any = declare(object, visibility="readonly")
    payload: Any = declare(object, visibility="public")
    buffer: Any = declare(object, visibility="public")
    memory: Any = declare(
        object, visibility="public"
    )  # kept alive for a payload that is an address
    nbytes: int = declare(Index, visibility="readonly")
    sender: Index
    peers: tuple
    is_own: bint  # whether it starts on this rank
    slot: Index  # of this rank's, or -1
    senders_slot: bytearray
    requests: list
    may_linger: bint

    @cfunc
    def is_waiting(self) -> bint:
        """A completed request is falsy."""
        for request in self.requests:  # noqa: SIM110, as a generator would cost more than the test
            if request:
                return True
        return False


@cfunc
def _pending(message: Any, is_own: bint) -> Pending:
    pending: Pending = Pending.__new__(Pending)
    pending.message, pending.nbytes, pending.is_own = message, message.nbytes, is_own
    pending.sender, pending.peers = message.sender, message.peers
    pending.slot, pending.requests = -1, []
    return pending


@cclass
class Transport:
    """Between hosts. Those between GPUs change how a message becomes a payload, and back."""

    relays_once = False
    short_bytes: int = declare(Index, visibility="readonly")  # `send_now` takes anything below
    context: Context = declare(object, visibility="readonly")
    backend: Backend = declare(object, visibility="readonly")
    chunk_bytes: int = declare(Index, visibility="readonly")
    rank: Index
    slots: Index  # how many messages may be under way in each direction
    slots_of: dict  # the shared memory of each rank on this node
    free_slots: list
    sending: list
    arriving: list
    passing_on: list
    isend: Any
    irecv: Any
    test: Any
    byte: Any
    # Of the present exchange:
    outgoing: Any
    incoming: Any
    to_send: Any
    to_receive: Any
    room: Index
    arriving_bytes: Index
    is_pipelined: bint
    short_request: Any  # which keeps its array alive, should a wait be interrupted

    def __init__(self, context: Context, backend: Backend, budget: Budget) -> None:
        self.context, self.backend, self.rank = context, backend, context.rank
        self.chunk_bytes, self.slots, self.slots_of = budget.chunk_bytes, budget.slots, {}
        self.short_bytes = MIN_SHARED_BYTES if backend is HOST else 0
        self.sending, self.arriving, self.passing_on = [], [], []
        self.isend, self.irecv = context.comm.Isend, context.comm.Irecv
        self.test, self.byte = MPI.Request.Testsome, MPI.BYTE

    def share(self, arena: Arena) -> None:
        """Use it from the next exchange on, as all ranks of the node do."""
        near = self.context.resolved.neighbours & arena.slots_of.keys()
        self.slots_of = {rank: list(arena.slots_of[rank]) for rank in near}
        self.slots, self.free_slots = min(self.slots, arena.slots // 2), arena.free

    async def carry(
        self, outgoing: Iterator[Any], incoming: Iterator[Any], background: bint
    ) -> None:
        """Messages are unpacked in their order, whatever order they arrive in.

        In a pipeline, what has been copied out of its matrix lingers on until it is delivered.
        """
        self.outgoing, self.incoming = outgoing, incoming
        self.to_send, self.to_receive = next(outgoing, None), next(incoming, None)
        in_cache = self.backend is HOST and not background
        self.room = CACHED_BYTES if in_cache else self.slots * self.chunk_bytes
        self.is_pipelined = self.context.is_pipelined and self.backend is HOST
        try:
            if self.to_send is not None and len(self.sending) >= FEW_BUFFERS:
                self.poll()
            while (requests := self.advance()) is not None:
                await any_of(requests)
        except BaseException:  # such as Ctrl-C, which leaves requests pending
            if self.context.size > 1:
                keep_for_ever(self)
            self.context.resolved.transport = None
            raise
        self.outgoing = self.incoming = None

    def send_now(self, payload: Array, peers: tuple) -> None:
        """A short message that needs no buffer, no slot and no place in a queue."""
        for peer in peers:
            self.complete(self.isend((payload, self.byte), peer, SHORT))
        if counters():
            record(len(payload), peers, self.context.resolved.neighbours)

    def receive_now(self, payload: Array, sender: int) -> None:
        self.complete(self.irecv((payload, self.byte), sender, SHORT))

    @cfunc
    def complete(self, request: Any) -> cython.void:
        self.short_request = request
        if not request.Test():
            wait([request])

    @ccall
    def poll(self) -> bint:
        """Let MPI work on the messages that linger. Returns whether it has any bytes to carry."""
        if self.sending or self.passing_on:
            self.test(self.awaited(False))
            self.drop_finished(self.sending)
            self.drop_finished(self.passing_on)
        pending: Pending
        for pending in self.sending + self.passing_on:  # noqa: SIM110
            if pending.payload is not None:
                return True
        return False

    async def drain(self) -> None:
        """Wait for the messages that linger."""
        self.poll()
        while self.sending or self.passing_on:
            await any_of(self.awaited(False))
            self.poll()

    @cfunc
    def advance(self) -> list | None:
        """Do all that can be done now. Returns the requests to wait for, or None at the end."""
        while True:
            sending_bytes = self.drop_finished(self.sending)
            self.drop_finished(self.passing_on)
            while (
                self.to_receive is not None
                and self.arriving_bytes < self.room
                and len(self.arriving) + len(self.passing_on) < self.slots
            ):
                self.expect(_pending(self.to_receive, False))
                self.to_receive = next(self.incoming, None)
            while (
                self.to_send is not None
                and sending_bytes < self.room
                and len(self.sending) < self.slots
            ):
                sending_bytes += self.send(_pending(self.to_send, True))
                self.to_send = next(self.outgoing, None)

            if self.arriving and not cast(Pending, self.arriving[0]).is_waiting():
                self.take_in(self.arriving[0])
                del self.arriving[0]
                continue
            is_held_up: bint = self.to_send is not None or not _may_linger(self.sending)
            is_held_up |= self.to_receive is not None or not _may_linger(self.passing_on)
            if not (is_held_up or self.arriving):
                return None
            return self.awaited(True) if is_held_up else cast(Pending, self.arriving[0]).requests

    @cfunc
    def awaited(self, with_arrivals: bint) -> list:
        requests = []
        pending: Pending
        for pending in self.sending + self.passing_on + (self.arriving if with_arrivals else []):
            requests += pending.requests
        return requests

    @cfunc
    def is_shared(self, pending: Pending) -> bint:
        """Whether some of its peers can read it in this rank's memory."""
        if pending.nbytes >= MIN_SHARED_BYTES:
            for peer in pending.peers:
                if peer in self.slots_of:
                    return True
        return False

    @cfunc
    def take_slot(self, pending: Pending) -> object:
        pending.slot = self.free_slots.pop()
        return cast(list, self.slots_of[self.rank])[pending.slot]

    @cfunc
    def send(self, pending: Pending) -> Index:
        self.sending.append(pending)
        if self.is_shared(pending):
            pending.payload = self.take_slot(pending)
            pending.message.pack(pending.payload)
        else:
            self.load(pending)
        self.post(pending)
        return pending.nbytes

    @cfunc
    def post(self, pending: Pending) -> cython.void:
        """Hand the payload to the peers."""
        tag, payload = DIRECT if pending.is_own else RELAYED, None
        for peer in pending.peers:
            if pending.slot >= 0 and peer in self.slots_of:
                number = bytes([pending.slot]), self.byte
                pending.requests.append(self.isend(number, peer, tag))
                pending.requests.append(self.irecv((_RECEIPT, self.byte), peer, tag + 1))
            else:
                payload = pending.payload, pending.nbytes, self.byte
                pending.requests.append(self.isend(payload, peer, tag))
        is_copy = pending.slot >= 0 or pending.buffer is not None
        pending.may_linger = self.is_pipelined and is_copy
        if payload is None:
            pending.payload = None
        elif pending.may_linger and pending.nbytes >= MIN_SHARED_BYTES:
            thread.poll = self.poll
        if counters():
            record(pending.nbytes, pending.peers, self.context.resolved.neighbours)

    @cfunc
    def expect(self, pending: Pending) -> cython.void:
        self.arriving.append(pending)
        self.arriving_bytes += pending.nbytes
        if pending.sender == self.rank:
            return
        if pending.nbytes >= MIN_SHARED_BYTES and pending.sender in self.slots_of:
            pending.senders_slot = bytearray(1)
            landing: Any = pending.senders_slot, self.byte
        else:
            if self.is_shared(pending):  # straight into the node's one copy of it
                pending.payload = self.take_slot(pending)
            else:
                self.make_room(pending)
            landing = pending.payload, pending.nbytes, self.byte
        pending.requests.append(self.irecv(landing, pending.sender, _tag(pending)))

    @cfunc
    def take_in(self, pending: Pending) -> cython.void:
        """Pass on a message that has arrived, and unpack it."""
        self.arriving_bytes -= pending.nbytes
        if pending.sender == self.rank:
            pending.message.unpack(None)
            return
        self.passing_on.append(pending)
        pending.requests = []
        if pending.senders_slot is not None:
            slots = cast(list, self.slots_of[pending.sender])
            pending.message.unpack(slots[pending.senders_slot[0]])
            receipt = self.isend((_RECEIPT, self.byte), pending.sender, _tag(pending) + 1)
            pending.requests.append(receipt)
            pending.may_linger = self.is_pipelined
            return
        self.post(pending)
        if pending.slot >= 0:
            pending.message.unpack(cast(list, self.slots_of[self.rank])[pending.slot])
        else:
            self.unload(pending)

    @cfunc
    def drop_finished(self, queue: list) -> Index:
        """Returns the bytes that are still under way."""
        nbytes, place = declare(Index, 0), declare(Index, 0)
        while place < len(queue):
            pending: Pending = queue[place]
            if pending.is_waiting():
                nbytes, place = nbytes + pending.nbytes, place + 1
                continue
            del queue[place]
            if pending.slot >= 0:
                self.free_slots.append(pending.slot)
            elif pending.buffer is not None:
                self.give_back(pending.buffer)
        return nbytes

    @ccall
    def load(self, pending: Pending) -> None:
        """Give an outgoing message its payload."""
        pending.payload = pending.message.source_bytes()
        if pending.payload is None:
            pending.payload = pending.buffer = self.context.pool.take(
                self.backend, self.chunk_bytes
            )
            pending.message.pack(pending.buffer)

    @ccall
    def make_room(self, pending: Pending) -> None:
        """Give an incoming one a payload to land in. One to pass on must not hold up its matrix."""
        pending.payload = None if pending.peers else pending.message.target_bytes()
        if pending.payload is None:
            pending.payload = pending.buffer = self.context.pool.take(
                self.backend, self.chunk_bytes
            )

    @ccall
    def unload(self, pending: Pending) -> None:
        if pending.buffer is not None:
            pending.message.unpack(pending.buffer)

    @ccall
    def give_back(self, buffer: Array) -> None:
        self.context.pool.give_back(buffer)


@cfunc
def _tag(incoming: Pending) -> Index:
    return DIRECT if incoming.sender == incoming.message.origin else RELAYED


@cfunc
def _may_linger(queue: list) -> bint:
    pending: Pending
    for pending in queue:  # noqa: SIM110
        if not pending.may_linger:
            return False
    return True
