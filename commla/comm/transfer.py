"""The engine that moves all matrix data: any layout to any layout, copied or summed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from commla.comm.cargo import Cargo, Move
from commla.comm.exchange import exchange
from commla.comm.profile import transferring
from commla.comm.rehearsal import Rehearsal
from commla.comm.shards import Shards
from commla.comm.transports.choice import Transport, choose
from commla.layout.layout import Layout
from commla.plan.messages import Leg
from commla.plan.transfer import TransferPlan

__all__ = ["Move", "fetch", "transfer"]


@transferring
async def transfer(*moves: Move, background: bool = False) -> None:
    """Carry out moves in one round. A `background` one, seldom polled, keeps more under way."""
    if moves:
        plan = moves[0].source.context.plan(tuple([move.leg for move in moves]))
        if transport := _transport(moves[0].source, plan):
            await exchange(moves[0].source.context, plan, Cargo(moves), transport, background)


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
    for source, layout in wanted:
        if source.layout is not layout or (dtype is not None and dtype != source.dtype):
            break
    else:
        if borrow and not also and not any(layout.owners.partial for _, layout in wanted):
            return [source for source, _ in wanted]
    legs = []
    for source, layout in wanted:
        as_it_is = (dtype is None or dtype == source.dtype) and not source.layout.owners.partial
        itemsize = source.dtype.itemsize
        legs.append(
            Leg(source.layout, layout, itemsize, source.row_major, False, borrow and as_it_is)
        )
    for move in also:
        legs.append(move.leg)
    context, backend = source.context, source.backend
    plan = context.plan(tuple(legs))
    targets, moves = [], []
    for (source, layout), views in zip(wanted, plan.views, strict=False):
        summed, row_major = source.layout.owners.partial, source.row_major
        kind, cells = source.dtype if dtype is None else dtype, {}
        for cell in layout.owners.cells(context.rank):
            if cell in views:
                inside, rows, cols = views[cell]
                cells[cell] = source.cells[inside][rows, cols]
            else:
                shape = layout.cell_shape(cell)
                cells[cell] = backend.allocate(shape, kind, row_major=row_major, zeroed=summed)
        targets.append(Shards(context, backend, layout, kind, cells, row_major, source.conj))
        moves.append(Move(source, targets[-1], 1, int(summed)))
    if transport := _transport(source, plan):
        await exchange(context, plan, Cargo([*moves, *also]), transport, background)
    return targets


def _transport(source: Shards, plan: TransferPlan) -> Transport | None:
    """None if this rank has nothing to do. It still chooses, which may be collective."""
    if type(source.context) is Rehearsal:
        return None
    transport = choose(source.context, source.backend, plan.largest_bytes)
    return None if plan.is_idle else transport
