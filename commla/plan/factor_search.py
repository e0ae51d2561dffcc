"""Choosing a factorization's plan: which grids and panel widths are worth costing."""

from __future__ import annotations

from typing import Any

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import GridShape, grid_shapes
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.plan.factor import Factorization, FactorPlan
from commla.plan.factor_cost import Candidates, estimate, solver_spread
from commla.plan.machine import COPY_BYTES_PER_SECOND, Machine, NoRoomError
from commla.plan.placement import place
from commla.plan.volume import held_entries, kept_entries

BLOCKS = (16, 32, 64, 128, 256)
WIDTHS = (16, 32, 64, 128, 192, 256, 384, 512)
SHORTLIST = 2


@memoized(lambda plan: 4 * plan.grid.ranks.nbytes)
def plan_factorization(job: Factorization, machine: Machine, shape: GridShape | None) -> FactorPlan:
    """The fastest plan within the memory limit, on a grid of `shape` if one is given."""
    candidates = _candidates(job, machine, shape)
    seconds, panel_bytes = estimate(job.kind, job.a.shape, job.dtype, candidates, machine)
    # The estimate leaves out the way in and out, which candidates that follow the caller's layout
    # are spared, wholly or in part: they get shortlists of their own.
    follows = _follow(job.a.rows, candidates.rows, candidates.block)
    follows &= _follow(job.a.cols, candidates.cols, candidates.block)
    stays = follows & (np.stack(candidates[:3], axis=1) == (*job.a.grid, 1)).all(axis=1)
    workspace = panel_bytes + _copy_bytes(job, *candidates[:3]) * ~(stays & (job.a == job.scratch))
    ranking = np.lexsort((seconds, np.maximum(workspace, machine.memory_limit)))
    shortlists = ranking[stays[ranking]], ranking[follows[ranking]], ranking
    shortlist = [i for best_first in shortlists for i in best_first[:SHORTLIST].tolist()]
    plans = [
        _costed(job, machine, [int(side[i]) for side in candidates], seconds[i], panel_bytes[i])
        for i in dict.fromkeys(shortlist)
    ]
    best = min(plans, key=lambda p: (max(p.workspace_bytes, machine.memory_limit), p.seconds))
    if best.workspace_bytes > machine.memory_limit:
        raise NoRoomError(best.workspace_bytes)
    return best


def _candidates(job: Factorization, machine: Machine, shape: GridShape | None) -> Candidates:
    # Halving the ranks reaches the grids for a matrix too small to keep them all busy.
    counts = {machine.ranks >> halvings for halvings in range(machine.ranks.bit_length())}
    shapes = np.array([shape]) if shape else np.concatenate([*map(grid_shapes, sorted(counts))])
    if not shape and np.prod(job.a.grid) <= machine.ranks:
        shapes = np.append(shapes, [(*job.a.grid, 1)], axis=0)
    blocks = {block for block in (*BLOCKS, job.a.rows.block, job.a.cols.block) if block}
    if job.width:
        cuts = {(block, job.width) for block in (*blocks, job.width) if job.width % block == 0}
    else:
        cuts = {(block, max(1, width // block) * block) for block in blocks for width in WIDTHS}
    table = np.hstack([shapes.repeat(len(cuts), axis=0), np.tile(sorted(cuts), (len(shapes), 1))])
    return Candidates(*table.T)


def _follow(axis: Axis, counts: Any, blocks: Any) -> Any:
    """Whether each part of the caller's axis lies inside one part of a cyclic one."""
    return (counts == 1) | ((axis.count % counts == 0) & (blocks == (axis.block or 0)))


def _copy_bytes(job: Factorization, pr: Any, pc: Any, layers: Any) -> Any:
    """A rank's share of the full-size copies that are not the result."""
    work = job.a.shape[0] / pr * job.a.shape[1] / pc * job.dtype.itemsize
    if job.out is None:
        return work * (layers > 1)
    return work + work / layers * (layers > 1) * (job.kind == "lu")


def _costed(
    job: Factorization,
    machine: Machine,
    candidate: list[int],
    seconds: float,
    panel_bytes: float,
) -> FactorPlan:
    """Place the grid's ranks, and add the way in and out to an estimate."""
    pr, pc, layers, block, width = candidate
    rows, cols = Axis.cyclic(job.a.shape[0], block, pr), Axis.cyclic(job.a.shape[1], block, pc)
    callers = [job.a] if job.out is None else [job.a, job.out]
    grid = place(
        (pr, pc, layers),
        lambda grid: [(caller, Layout(rows, cols, grid.sums)) for caller in callers],
        machine.ranks,
    )
    work = Layout(rows, cols, grid.sums)
    spread = int(solver_spread(job.kind, pc, layers, width // block))
    itemsize = job.dtype.itemsize
    share = 0.5 if job.kind == "cholesky" else 1
    for caller in callers:
        kept = kept_entries(caller, work, machine.ranks)
        sent = held_entries(caller, machine.ranks) - kept
        received = (held_entries(work, machine.ranks) - kept) / layers
        seconds += (
            share * itemsize * max(sent.max(), received.max()) / machine.link_bytes_per_second
        )
        seconds += share * itemsize * kept.max() * (work != job.scratch) / COPY_BYTES_PER_SECOND
    ragged = work.largest_cell * pr * pc / max(1, work.shape[0] * work.shape[1])
    copies = 0 if work == job.scratch else ragged * _copy_bytes(job, pr, pc, layers)
    return FactorPlan(grid, block, width, spread, work, seconds, int(panel_bytes + copies))
