"""Streaming one rank's messages through a transport, a few at a time.

Compiled, as every message of every step passes through this loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cython
from cython import Py_ssize_t as Index
from cython import bint, cast, cclass, cfunc

from commla.backend import HOST
from commla.runtime import traffic
from commla.runtime.context import Context
from commla.runtime.mpi import MPI
from commla.runtime.tasks import any_of, keep_for_ever

CACHED_BYTES = 2 << 20  # under way at once when a rank does nothing else, to stay in cache


@cython.final
@cython.freelist(64)
@cclass
class _Pending:
    """A message under way: the requests that it waits for, and its further steps."""

    requests: list
    steps: Any
    message: Any
    nbytes: Index
    may_linger: bint

    @cfunc
    def is_waiting(self) -> bint:
        """A completed request is falsy."""
        for request in self.requests:  # noqa: SIM110, as a generator would cost more than the test
            if request:
                return True
        return False


@cfunc
def _pending(message: Any, steps: Iterator[list[MPI.Request]] | None) -> _Pending:
    pending: _Pending = _Pending.__new__(_Pending)
    pending.message, pending.nbytes, pending.steps = message, message.nbytes, steps
    pending.requests = [] if steps is None else next(steps)
    return pending


async def exchange(context: Context, schedule: Any, transport: Any, background: bint) -> None:
    """Messages are unpacked in the schedule's order, whatever order they arrive in.

    In a pipeline, what waits in shared memory for its readers lingers on in the transport.
    """
    outgoing, incoming = schedule.outgoing(), schedule.incoming()
    to_send, to_receive = next(outgoing, None), next(incoming, None)
    sending, passing_on = cast(list, transport.sending), cast(list, transport.passing_on)
    arriving = transport.arriving
    slots, rank = cast(Index, transport.slots), cast(Index, context.rank)
    is_pipelined, is_counted = cast(bint, context.is_pipelined), cast(bint, traffic.is_counted())
    in_cache = transport.backend is HOST and not background
    room: Index = CACHED_BYTES if in_cache else slots * transport.chunk_bytes
    arriving_bytes: Index = 0
    pending: _Pending
    if sending or passing_on:
        MPI.Request.Testsome(_requests(sending, passing_on, arriving))

    try:
        while True:
            sending_bytes = _drop_finished(sending)
            _drop_finished(passing_on)
            while to_receive and arriving_bytes < room and len(arriving) + len(passing_on) < slots:
                is_local = to_receive.sender == rank
                arriving.append(
                    _pending(to_receive, None if is_local else transport.receive(to_receive))
                )
                arriving_bytes += to_receive.nbytes
                to_receive = next(incoming, None)
            while to_send and sending_bytes < room and len(sending) < slots:
                pending = _pending(to_send, transport.send(to_send))
                pending.may_linger = is_pipelined and transport.stays_in_node(to_send)
                sending.append(pending)
                sending_bytes += pending.nbytes
                if is_counted:
                    traffic.record(pending.nbytes, to_send.peers, context.resolved.neighbours)
                to_send = next(outgoing, None)

            if arriving and not cast(_Pending, arriving[0]).is_waiting():
                pending = arriving.popleft()
                message = pending.message
                arriving_bytes -= pending.nbytes
                if pending.steps is None:
                    message.unpack(None)
                    continue
                pending.requests = next(pending.steps)
                pending.may_linger = is_pipelined and transport.stays_in_node(message)
                passing_on.append(pending)
                if is_counted:
                    traffic.record(pending.nbytes, message.peers, context.resolved.neighbours)
            elif to_send or to_receive or arriving or _must_wait(sending) or _must_wait(passing_on):
                requests = _requests(sending, passing_on, arriving)
                if MPI.Request.Testsome(requests) == []:
                    await any_of(requests)
            else:
                return
    except BaseException:  # such as Ctrl-C, which leaves requests pending
        if context.size > 1:
            keep_for_ever((transport, schedule))
        context.resolved.transport = None
        raise


async def drain(transport: Any) -> None:
    """Wait for the messages that linger."""
    while True:
        _drop_finished(transport.sending)
        _drop_finished(transport.passing_on)
        if not (transport.sending or transport.passing_on):
            return
        await any_of(_requests(transport.sending, transport.passing_on, ()))


@cfunc
def _drop_finished(queue: list) -> Index:
    """Their last step frees their buffers. Returns the bytes that are still under way."""
    nbytes, kept = cython.declare(Index, 0), cython.declare(Index, 0)
    pending: _Pending
    for pending in queue:
        if pending.is_waiting():
            queue[kept] = pending
            nbytes, kept = nbytes + pending.nbytes, kept + 1
        else:
            next(pending.steps, None)
    del queue[kept:]
    return nbytes


@cfunc
def _must_wait(queue: list) -> bint:
    pending: _Pending
    for pending in queue:  # noqa: SIM110
        if not pending.may_linger:
            return True
    return False


@cfunc
def _requests(sending: list, passing_on: list, arriving: Any) -> list:
    requests = []
    pending: _Pending
    for queue in sending, passing_on, arriving:
        for pending in queue:
            requests += pending.requests
    return requests
