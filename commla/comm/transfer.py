"""The engine that moves all matrix data: any layout to any layout, copied or summed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from commla.comm.buffers import Budget
from commla.comm.cargo import Cargo, Move
from commla.comm.exchange import exchange
from commla.comm.profile import transferring
from commla.comm.rehearsal import Rehearsal
from commla.comm.shards import Shards
from commla.comm.transports.choice import choose
from commla.layout.layout import Layout
from commla.plan.messages import Leg
from commla.plan.transfer import TransferPlan

__all__ = ["Move", "fetch", "transfer"]


@transferring
async def transfer(*moves: Move, background: bool = False) -> None:
    """Carry out moves in one round. A `background` one, seldom polled, keeps more under way."""
    if moves:
        await _run(
            moves, moves[0].source.context.plan(tuple(move.leg for move in moves)), background
        )


@transferring
async def fetch(
    *wanted: tuple[Shards, Layout],
    dtype: np.dtype[Any] | None = None,
    borrow: bool = True,
    also: Sequence[Move] = (),
    background: bool = False,
) -> list[Shards]:
    """Each matrix in another layout, its partial sums added up; `also` travels along.

    If it may `borrow`, a cell that is already in place is a view of the source.
    """
    if not wanted:
        return []
    legs = []
    for source, layout in wanted:
        as_it_is = (dtype is None or dtype == source.dtype) and not source.layout.owners.partial
        itemsize = source.dtype.itemsize
        legs.append(
            Leg(source.layout, layout, itemsize, source.row_major, False, borrow and as_it_is)
        )
    plan = wanted[0][0].context.plan((*legs, *(move.leg for move in also)))
    moves = []
    for (source, layout), views in zip(wanted, plan.views, strict=False):
        summed = source.layout.owners.partial
        target = source.holding(layout, {})
        target.dtype = source.dtype if dtype is None else dtype
        for cell in layout.owners.cells(source.context.rank):
            if cell in views:
                inside, rows, cols = views[cell]
                target.cells[cell] = source.cells[inside][rows, cols]
            else:
                target.cells[cell] = source.backend.allocate(
                    layout.cell_shape(cell), target.dtype, row_major=source.row_major, zeroed=summed
                )
        moves.append(Move(source, target, beta=int(summed)))
    await _run([*moves, *also], plan, background)
    return [move.target for move in moves]


async def _run(moves: Sequence[Move], plan: TransferPlan, background: bool) -> None:
    context, backend = moves[0].source.context, moves[0].source.backend
    if isinstance(context, Rehearsal):
        return
    budget = Budget.within(context.memory_limit, backend)
    transport = choose(context, backend, budget, plan.largest_bytes)
    if not plan.is_idle:
        await exchange(context, plan, Cargo(moves), transport, background)
