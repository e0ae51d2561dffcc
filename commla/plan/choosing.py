"""The one rule by which planners choose among costed plans."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from commla.plan.machine import Machine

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
