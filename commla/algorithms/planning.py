"""What drivers do before they start: plan within the memory limit, and allocate together."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from commla.comm.agreement import Agreement
from commla.comm.buffers import Budget
from commla.comm.context import Context
from commla.layout import memo
from commla.layout.layout import Layout
from commla.plan.machine import Machine, NoRoomError

T = TypeVar("T")

SMALL_ENTRIES = 1 << 16  # a rank that cannot allocate this few cannot run Python either


def plan_within_limit(context: Context, planner: Callable[[Machine], T], reserved: int = 0) -> T:
    """Run a planner on this machine, when `reserved` bytes of the workspace are already taken."""
    limit = context.memory_limit
    budget = Budget.within(limit)
    memo.store.resize(budget.plan_bytes)
    room = budget.algorithm_bytes - reserved
    try:
        return planner(Machine(context.topology, context.threads, room, context.device != "cpu"))
    except NoRoomError as error:
        needed = limit
        while Budget.within(needed).algorithm_bytes - reserved < error.needed:
            needed += needed // 16 + 1024
        raise MemoryError(
            f"this call needs {needed:,} bytes of workspace on each rank, and memory_limit is "
            f"{limit:,}: raise it with commla.options(memory_limit=...), or use more ranks"
        ) from None


def require_room(context: Context, nbytes: int) -> None:
    """Refuse workspace beyond the memory limit."""

    def check(machine: Machine) -> None:
        if nbytes > max(0, machine.memory_limit):
            raise NoRoomError(nbytes)

    plan_within_limit(context, check)


def allocating(context: Context, layout: Layout) -> AbstractContextManager[object]:
    """A block in which a failed allocation on one rank is a MemoryError on all."""
    return Agreement(context, "allocate") if layout.largest_cell > SMALL_ENTRIES else nullcontext()
