"""The transport for ranks that each have a GPU of their own: NCCL, in stream order.

The host never waits. A stream runs its groups of messages one after another, and all ranks cut
the plan's one order into the same groups, so the earliest unfinished group can always finish.
"""

import heapq
from itertools import groupby
from operator import attrgetter

from commla.comm import traffic
from commla.comm.cargo import Cargo
from commla.comm.gpus import GpuContext
from commla.plan.messages import Message
from commla.plan.transfer import TransferPlan
from commla.plan.vector_messages import VectorStep


class NcclTransport:
    def __init__(self, gpus: GpuContext) -> None:
        self.gpus, self.comm = gpus, gpus.nccl()

    def carry(self, plan: TransferPlan | VectorStep, cargo: Cargo) -> None:
        both_ways = plan.messages(outgoing=True), plan.messages(outgoing=False)
        messages = heapq.merge(*both_ways, key=attrgetter("order"))
        for _, group in groupby(messages, lambda message: message.order[:-1]):  # all but the route
            self._carry_group(list(group), cargo)

    def _carry_group(self, messages: list[Message], cargo: Cargo) -> None:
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
                payload = cargo.packed_bytes(message)
            else:
                arrivals.append((message, None))
            for peer in message.peers:
                sends[message.origin != rank].append((payload, peer))
            traffic.record(message.nbytes, message.peers, self.gpus.terms.neighbours)
        for wave in zip(sends, receives, strict=True):
            self.comm.exchange(*wave)
        for arrival in arrivals:
            cargo.unpack(*arrival)
