"""The model of the machine that planners rank candidates with, and the rule of choice.

Its rates are typical ones or the user's, and never timed by a call: results would then differ from
run to run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from commla.layout.topology import Topology

FRESH_SLOWDOWN = 3  # of the first write to new memory, which faults each page in
SLOW_LINK = 0.5  # of the bandwidth within a node
GPU_GRAIN = 8  # a GPU needs a GEMM with sides this many times longer to be as efficient


class Machine(NamedTuple):
    topology: Topology
    threads: int = 1
    memory_limit: int = 1 << 62  # bytes that an algorithm may allocate on each rank
    gpu: bool = False  # whether GPUs do the arithmetic

    @property
    def ranks(self) -> int:
        return self.topology.ranks

    @property
    def link_bytes_per_second(self) -> float:
        """Between the farthest ranks."""
        return 1 / self.topology.seconds_per_byte[self.topology.diameter]

    @property
    def spares_bytes(self) -> bool:
        """Whether fewer bytes are worth a little time: the model knows nothing of contention."""
        return (
            self.topology.node_count > 1
            or self.link_bytes_per_second <= SLOW_LINK * self.topology.rates.node_bandwidth
        )

    @property
    def message_seconds(self) -> float:
        return self.topology.rates.message_seconds + self.topology.latencies[self.topology.diameter]

    @property
    def copy_bytes_per_second(self) -> float:
        rates = self.topology.rates
        return rates.gpu_copy_bandwidth if self.gpu else rates.copy_bandwidth

    @property
    def grain(self) -> int:
        return GPU_GRAIN if self.gpu else 1

    def products_per_second(self, dtype: np.dtype[Any]) -> float:
        """Multiply-adds in a large GEMM. A complex one is four real ones."""
        real_bytes, cost = (dtype.itemsize // 2, 4) if dtype.kind == "c" else (dtype.itemsize, 1)
        rates = self.topology.rates
        flops = rates.gpu_flops if self.gpu else rates.flops * self.threads
        return flops / 2 * (8 / real_bytes) / cost


class NoRoomError(Exception):
    """No plan fits in the memory limit; the smallest takes `needed` bytes."""

    def __init__(self, needed: float) -> None:
        super().__init__(needed)
        self.needed = int(needed)


TOLERANCE = 1.1  # the model's times are no better than this


class Costed(Protocol):
    @property
    def seconds(self) -> float: ...
    @property
    def total_bytes(self) -> int: ...
    @property
    def workspace_bytes(self) -> int: ...


Plan = TypeVar("Plan", bound=Costed)


def margin(machine: Machine) -> float:
    """How much slower than the fastest plan the best one may be."""
    return TOLERANCE if machine.spares_bytes else 1


def score(seconds: float, nbytes: float) -> float:
    """Among near ties, the planners minimise time × bytes."""
    return seconds * (nbytes + 1.0)


def best_plan(plans: Sequence[Plan], machine: Machine) -> Plan:
    """The fastest that fits, or else the smallest. Where they matter, bytes break a near tie."""
    room = max(machine.memory_limit, min(plan.workspace_bytes for plan in plans))
    fitting = [plan for plan in plans if plan.workspace_bytes <= room]
    fastest = min(fitting, key=lambda plan: plan.seconds)
    if not machine.spares_bytes:
        return fastest
    near = [plan for plan in fitting if plan.seconds <= TOLERANCE * fastest.seconds]
    return min(near, key=lambda plan: score(plan.seconds, plan.total_bytes))
