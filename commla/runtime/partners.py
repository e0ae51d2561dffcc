"""The other ranks of a communicator: meeting them at each call, and learning that one has left.

Ranks meet in a dissemination all-reduce: in round k, rank r sends to rank r + 2^k. The same links
carry a last message, the notice, when a rank leaves. One that receives a notice passes it on.

Every rank counts the collective steps that it has begun, and each message names its step. So a
rank that waits can tell a partner that is late from one that will never come.
"""

from __future__ import annotations

import struct
import sys
from functools import partial
from typing import NamedTuple, NoReturn

from commla.runtime.mpi import MPI, Comm
from commla.runtime.tasks import thread, wait

PATIENCE_SECONDS = 60  # before a rank says which call it waits in

MEETING, ENDED, INTERRUPTED = range(3)  # the kinds of message
# The kind; the rank that left, or whether a meeting is within a call; the step; and five values.
MESSAGE = struct.Struct("<B7q")
WAS_INTERRUPTED = "a call on this communicator was interrupted, so no other can follow it"


class Link(NamedTuple):
    target: int
    inbox: bytearray
    receive: MPI.Prequest  # started anew as soon as its message has been used


class Partners:
    """`leave` and `is_drained` also run after Python has emptied all modules, and use no global."""

    def __init__(self, comm: Comm, says_farewell: bool) -> None:
        self.comm, self.says_farewell = comm, says_farewell
        self.step = 0
        self.notice: bytes | None = None  # why this rank takes no more steps
        self._meeting_step = 0
        self._call: str | None = None  # which this rank is waiting to enter
        self._links = []
        for k in range((comm.size - 1).bit_length()):
            inbox = bytearray(MESSAGE.size)
            receive = comm.Recv_init(inbox, (comm.rank - 2**k) % comm.size)
            receive.Start()
            self._links.append(Link((comm.rank + 2**k) % comm.size, inbox, receive))
        self._ended_notice = partial(MESSAGE.pack, ENDED, comm.rank)

    def begin_step(self) -> None:
        """All ranks call this for each transfer or collective, even those with no part in it."""
        if self.notice:
            raise ValueError(_reason(self.notice))
        self.step += 1
        thread.partners = self

    def meet(self, call: str | None, values: tuple[int, ...]) -> tuple[int, ...]:
        """The maximum of each of five integers over all ranks, before a call or within one."""
        self.begin_step()
        try:
            thread.is_communicating = True
            self._meeting_step, self._call = self.step, call
            message = MESSAGE.pack(MEETING, call is None, self.step, *values)
            for target, inbox, receive in self._links:
                self.comm.Send(message, target)
                if not receive.Test():
                    wait([receive])
                if inbox != message:
                    kind, is_within, step, *theirs = MESSAGE.unpack(inbox)
                    if kind != MEETING or step != self.step or is_within != (call is None):
                        self._give_up(inbox)
                    values = tuple(map(max, values, theirs))
                    message = MESSAGE.pack(MEETING, is_within, step, *values)
                receive.Start()
        except BaseException:
            self.abandon()
            raise
        finally:
            thread.is_communicating, self._call = False, None
        return values

    def check(self, seconds: int) -> None:
        """Raise if the wait, which has lasted `seconds`, is in vain."""
        for _, inbox, receive in self._links:
            if receive.Test():
                kind, _, step, *_ = MESSAGE.unpack(inbox)
                if step <= self.step and (kind != MEETING or step > self._meeting_step):
                    self._give_up(inbox)
        if self._call:
            report_long_wait(self._call, seconds)

    def abandon(self) -> bool:
        """Messages of a step that was cut short may still arrive, so no other may follow it.

        Returns whether there can be any such messages.
        """
        if self._links:
            self._send_notice(MESSAGE.pack(INTERRUPTED, 0, 0, 0, 0, 0, 0, 0))
        return bool(self._links)

    def leave(self) -> None:
        """Take part in no further step."""
        notice = self._ended_notice(self.step + 1, 0, 0, 0, 0, 0)
        if self.says_farewell:
            self._send_notice(notice)
            return
        self.notice = notice
        for _, _, receive in self._links:
            if not receive.Test():
                receive.Cancel()

    def is_drained(self) -> bool:
        """After `leave`: whether no more messages will come."""
        while self._links and self._links[-1].receive.Test():
            _, inbox, receive = self._links[-1]
            if inbox[0] or not self.says_farewell:
                self._links.pop().receive.Free()
            else:
                receive.Start()
        return not self._links

    def _give_up(self, message: bytearray) -> NoReturn:
        if message[0] == MEETING:  # for another step: one of us left the last call in its middle
            self.abandon()
        else:
            self._send_notice(bytes(message))
        raise ValueError(_reason(message))

    def _send_notice(self, notice: bytes) -> None:
        if self.notice is None:
            self.notice = notice
            for link in self._links:
                self.comm.Send(notice, link.target)


def _reason(message: bytes | bytearray) -> str:
    kind, rank, *_ = MESSAGE.unpack(message)
    return has_ended(rank) if kind == ENDED else WAS_INTERRUPTED


def has_ended(rank: int) -> str:
    return f"rank {rank} cannot join this call: it has ended, or has freed the communicator"


def report_long_wait(call: str, seconds: int) -> None:
    if seconds == PATIENCE_SECONDS:
        sys.stderr.write(
            f"commla: rank {MPI.COMM_WORLD.rank} has waited {seconds} s "
            f"for the other ranks to enter {call}\n"
        )
