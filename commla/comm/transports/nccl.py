"""The transport for ranks that each have a GPU of their own: NCCL, in stream order.

The host never waits. A stream runs its groups of messages one after another, and all ranks cut
the schedule's one order into the same groups, so the earliest unfinished group can always finish.
"""

import heapq
from itertools import groupby
from operator import attrgetter
from typing import Any

from commla.comm import traffic
from commla.comm.context import Context
from commla.comm.gpus import GpuContext
from commla.comm.schedule import Message
from commla.comm.transports.messages import packed_bytes


class NcclTransport:
    def __init__(self, gpus: GpuContext) -> None:
        self.gpus, self.comm = gpus, gpus.nccl()

    async def carry(self, context: Context, schedule: Any, background: bool) -> None:
        messages = heapq.merge(schedule.outgoing(), schedule.incoming(), key=attrgetter("order"))
        for _, group in groupby(messages, lambda message: message.order[:2]):  # turn and shift
            self._carry_group(list(group))

    def _carry_group(self, messages: list[Message]) -> None:
        rank, gpu = self.gpus.rank, self.gpus.gpu
        # Origins send in a first wave, and gateways pass on what they got in a second.
        sends: tuple[list, list] = [], []
        receives: tuple[list, list] = [], []
        arrivals = []
        for message in messages:
            if message.origin != rank:
                payload = gpu.buffer(message.nbytes)
                receives[message.sender != message.origin].append((payload, message.sender))
                arrivals.append((message, payload))
            elif message.peers:
                payload = packed_bytes(message, gpu)
            else:
                arrivals.append((message, None))
            for peer in message.peers:
                sends[message.origin != rank].append((payload, peer))
            traffic.record(message.nbytes, message.peers, self.gpus.terms.neighbours)
        for wave in zip(sends, receives, strict=True):
            self.comm.exchange(*wave)
        for message, payload in arrivals:
            message.unpack(payload)
