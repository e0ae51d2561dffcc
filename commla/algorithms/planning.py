"""What drivers do before they start: plan within the memory limit, and allocate together."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

from commla.backend import HOST, Backend
from commla.comm.agreement import Agreement
from commla.comm.context import Context
from commla.comm.exchange import CACHED_BYTES
from commla.comm.rehearsal import Rehearsal
from commla.comm.shards import try_workspace
from commla.comm.workspace import Budget
from commla.layout.layout import Layout
from commla.plan.machine import Machine, NoRoomError

T = TypeVar("T")

SMALL_ENTRIES = 1 << 16  # a rank that cannot allocate this few cannot run Python either
SMALL_WORKSPACE = 1 << 20


class MemoryLimitError(MemoryError):
    """A planner's refusal. All ranks raise it at the same point, so they may catch it and go on."""


def room(context: Context) -> int:
    """The workspace that is left for an algorithm."""
    return context.terms.budget.algorithm_bytes - context.workspace.taken


def plan_within_limit(context: Context, planner: Callable[[Machine], T]) -> T:
    """Run a planner on this machine, with the workspace that is left."""
    terms = context.terms
    limit, left = terms.memory_limit, room(context)
    try:
        return planner(Machine(terms.topology, context.threads, left, context.device != "cpu"))
    except NoRoomError as error:
        needed = limit
        while Budget.within(needed).algorithm_bytes - context.workspace.taken < error.needed:
            needed += needed // 16 + 1024
        raise MemoryLimitError(
            f"this call needs {needed:,} bytes of workspace on each rank, and memory_limit is "
            f"{limit:,}: raise it with commla.options(memory_limit=...), or use more ranks"
        ) from None


def require_room(context: Context, nbytes: int) -> None:
    """Refuse further workspace beyond the memory limit."""

    def check(machine: Machine) -> None:
        if nbytes > max(0, machine.memory_limit):
            raise NoRoomError(nbytes)

    plan_within_limit(context, check)


def allocating(
    context: Context, layout: Layout | None, workspace: int = 0, backend: Backend = HOST
) -> AbstractContextManager[object]:
    """A block for results, in which too little memory on one rank is a MemoryError on all.

    The `workspace` that an algorithm will take piece by piece is tried out as a whole.
    """
    is_small = workspace <= SMALL_WORKSPACE and (not layout or layout.largest_cell <= SMALL_ENTRIES)
    if is_small or type(context) is Rehearsal:
        return nullcontext()
    return _allocating(context, workspace, backend)


@contextmanager
def _allocating(context: Context, workspace: int, backend: Backend) -> Iterator[None]:
    with Agreement(context, "allocate"):
        yield
        if workspace:
            try_workspace(context, backend, workspace + 2 * CACHED_BYTES)
