"""Staying within the memory limit: plans that fit, results allocated together, and slabs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

from commla.backend import HOST, Backend
from commla.layout.constructors import default_layout
from commla.layout.layout import Layout
from commla.runtime.agreement import Agreement
from commla.runtime.context import Context
from commla.runtime.workspace import Budget
from commla.transfer.transport import CACHED_BYTES
from commla.transfer.view import MatrixView, try_workspace
from commla.tuning.flow import held_entries
from commla.tuning.machine import Machine, NoRoomError

T = TypeVar("T")

SMALL_ENTRIES = 1 << 16  # a rank that cannot allocate this few cannot run Python either
SMALL_WORKSPACE = 1 << 20


class MemoryLimitError(MemoryError):
    """A planner's refusal. All ranks raise it at the same point, so they may catch it and go on."""


def room(context: Context) -> int:
    """The workspace that is left for an algorithm."""
    return context.resolved.budget.algorithm_bytes - context.workspace.taken


def plan_within_limit(context: Context, planner: Callable[[Machine], T]) -> T:
    """Run a planner on this machine, with the workspace that is left."""
    resolved = context.resolved
    limit, left = resolved.memory_limit, room(context)
    try:
        return planner(Machine(resolved.topology, context.threads, left, context.device != "cpu"))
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
    if is_small or context.planned_moves is not None:
        return nullcontext()
    return _allocating(context, workspace, backend)


@contextmanager
def _allocating(context: Context, workspace: int, backend: Backend) -> Iterator[None]:
    with Agreement(context, "allocate"):
        yield
        if workspace:
            try_workspace(context, backend, workspace + 2 * CACHED_BYTES)


def new_matrix(like: MatrixView, shape: tuple[int, int]) -> MatrixView:
    """Collective. Zeros in the default layout."""
    layout = default_layout(shape, like.context.size)
    with allocating(like.context, layout):
        return like.new(layout, zeroed=True)


SLAB_BYTES = 8 << 20  # on one rank; larger slabs gain nothing


def slab_bytes(M: MatrixView, copies: int = 1) -> int:
    """The size of a slab on one rank, if `copies` of it exist at once."""
    most = SLAB_BYTES * (M.backend.message_bytes // HOST.message_bytes)  # a GPU wants more
    return max(M.dtype.itemsize, min(most, room(M.context) // copies))


def column_slabs(M: MatrixView, nbytes: int, left: int = 0) -> Iterator[slice]:
    """Runs of columns of which no rank holds more than `nbytes`, or else single columns."""
    n = M.shape[1]
    if n <= 1 or held_entries(M.layout, M.context.size).max() * M.dtype.itemsize <= nbytes:
        yield slice(left, left + n)
    else:
        yield from column_slabs(M[:, : n // 2], nbytes, left)
        yield from column_slabs(M[:, n // 2 :], nbytes, left + n // 2)


def slabs(M: MatrixView, nbytes: int) -> Iterator[tuple[slice, slice]]:
    """Submatrices of which no rank holds more than `nbytes`, in the order of memory."""
    if M.row_major:
        yield from ((rows, cols) for cols, rows in slabs(M.T, nbytes))
    else:
        for cols in column_slabs(M, nbytes):
            yield from ((rows, cols) for rows in column_slabs(M[:, cols].T, nbytes))
