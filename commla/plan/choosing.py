"""The one rule by which planners choose among costed plans."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from commla.plan.machine import Machine

TOLERANCE = 1.03  # the model's times are no better than this


class Costed(Protocol):
    @property
    def seconds(self) -> float: ...
    @property
    def total_bytes(self) -> int: ...
    @property
    def workspace_bytes(self) -> int: ...


Plan = TypeVar("Plan", bound=Costed)


def best_plan(plans: Sequence[Plan], machine: Machine) -> Plan:
    """The fastest that fits, or else the smallest. Over a network, bytes break a near tie."""
    room = max(machine.memory_limit, min(plan.workspace_bytes for plan in plans))
    fitting = [plan for plan in plans if plan.workspace_bytes <= room]
    fastest = min(fitting, key=lambda plan: plan.seconds)
    if machine.topology.node_count == 1:
        return fastest
    near = [plan for plan in fitting if plan.seconds <= TOLERANCE * fastest.seconds]
    return min(near, key=lambda plan: (plan.total_bytes, plan.seconds))
