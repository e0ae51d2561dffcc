"""The engine that moves all matrix data: any layout to any layout, copied or summed.

Compiled, so that a rank with no part in a transfer pays almost nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from cython import bint, cfunc

from commla.backend import HOST
from commla.layout.axis import cut_up
from commla.layout.layout import Layout
from commla.runtime.context import Context, ResolvedOptions
from commla.runtime.profile import transferring
from commla.runtime.tasks import Task, finish, keep_for_ever, thread
from commla.transfer.choice import transport_for
from commla.transfer.routes import Router
from commla.transfer.schedule import Move, Schedule
from commla.transfer.view import MatrixView

__all__ = ["Move", "fetch", "pipeline", "transfer"]

RUN_BYTES, RUNS_SHARE = 24, 16  # of the memory limit, that the runs of a round may take


def transfer(*moves: Move, background: bint = False) -> Task[None]:
    """Carry out moves together. A `background` transfer, seldom polled, keeps more under way."""
    return transferring(_transfer(moves, background))


def fetch(
    *wanted: tuple[MatrixView, Layout],
    dtype: np.dtype[Any] | None = None,
    borrow: bint = True,
    also: Sequence[Move] = (),
    background: bint = False,
) -> Task[list[MatrixView]]:
    """Each matrix in another layout, its partial sums added up; `also` travels along.

    If it may `borrow`, a cell that is already in place is a view of the source.
    """
    return transferring(_fetch(wanted, dtype, borrow, also, background))


async def _transfer(moves: Sequence[Move], background: bint) -> None:
    if moves:
        context = moves[0].source.context
        resolved = context.resolved
        for panels in _rounds(moves, resolved.memory_limit):
            schedule = _schedule(context, resolved)
            for move in panels:
                schedule.add(move)
            if task := _carrying(context, resolved, schedule, panels, background):
                await task


@cfunc
def _rounds(moves: Sequence[Move], memory_limit: int) -> list:
    """A trapezoid's panels each keep the runs of their rows, so only so many travel together."""
    rounds = [[move for move in moves if move.diagonal is None]]
    for move in moves:
        if move.diagonal is not None:
            rows = move.source.layout.rows.longest + move.target.layout.rows.longest
            panels = move.panels()
            count = max(1, memory_limit // RUNS_SHARE // (RUN_BYTES * rows + 1))
            rounds += [panels[these] for these in cut_up(0, len(panels), count)]
    return rounds if rounds[0] else rounds[1:]


async def _fetch(
    wanted: Sequence[tuple[MatrixView, Layout]],
    dtype: np.dtype[Any] | None,
    borrow: bint,
    also: Sequence[Move],
    background: bint,
) -> list[MatrixView]:
    if not wanted:
        await _transfer(also, background)
        return []
    context, backend = wanted[0][0].context, wanted[0][0].backend
    resolved = context.resolved
    schedule, targets, moves = _schedule(context, resolved), [], []
    for source, layout in wanted:
        is_summed = source.layout.owners.partial
        kind = source.dtype if dtype is None else dtype
        may_borrow = borrow and not is_summed and kind == source.dtype
        if may_borrow and source.layout == layout:
            targets.append(source)
            continue
        row_major = source.row_major
        target = MatrixView(context, backend, layout, kind, {}, row_major, source.conj)
        targets.append(target)
        moves.append(Move(source, target, 1, 1 if is_summed else 0))
        schedule.add(moves[-1], may_borrow)
        for cell in layout.owners.cells(context.rank):
            if cell not in target.cells:
                shape = layout.cell_shape(cell)
                if context.host.is_pipelined and not is_summed:
                    target.cells[cell] = target.panel(*shape)
                else:
                    target.cells[cell] = backend.allocate(
                        shape, kind, row_major=row_major, zeroed=is_summed
                    )
    for move in also:
        moves.append(move)
        schedule.add(move)
    if moves and (task := _carrying(context, resolved, schedule, moves, background)):
        await task
    return targets


@cfunc
def _schedule(context: Context, resolved: ResolvedOptions) -> Schedule:
    if resolved.router is None:
        resolved.router = Router(resolved.topology)  # of its own, as threads may share a topology
    return Schedule(resolved.router, context.rank, resolved.chunk_bytes)


@cfunc
def _carrying(
    context: Context,
    resolved: ResolvedOptions,
    schedule: Schedule,
    moves: Sequence[Move],
    background: bint,
) -> Task[None] | None:
    """None if this rank has nothing to do. It still counts the step, with the others."""
    if context.planned_moves is not None:
        context.planned_moves += [
            (m.source.layout, m.target.layout, m.source.dtype.itemsize) for m in moves
        ]
        return None
    context.begin_step()
    M, transport = moves[0].source, resolved.transport
    nbytes = M.shape[0] * M.shape[1] * M.dtype.itemsize
    if transport is None or M.backend is not HOST or nbytes >= context.arena_bytes:
        transport = transport_for(context, M.backend, nbytes)
    return (
        None
        if schedule.is_empty
        else transport.carry(schedule.outgoing(), schedule.incoming(), background)
    )


class pipeline:
    """A block for the steps of an algorithm. All ranks enter it together.

    Within it a sender doesn't wait for its messages to be delivered, and NumPy doesn't warn: a
    warning that is an error would stop one rank alone.
    """

    def __init__(self, context: Context) -> None:
        self.context = context.host
        self.is_outermost = not self.context.is_pipelined
        self.quiet = np.errstate(all="ignore")

    def __enter__(self) -> None:
        self.context.is_pipelined = True
        self.quiet.__enter__()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.quiet.__exit__(kind, error, traceback)
        if not self.is_outermost:
            return
        self.context.is_pipelined, thread.poll = False, None
        transport = self.context.resolved.transport
        if kind is not None:  # as in a task: the other ranks are left in the middle of a step
            if self.context.partners.abandon():
                keep_for_ever(transport)
        elif transport:
            finish(transport.drain())
