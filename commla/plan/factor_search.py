"""Choosing a factorization's plan: which grids and panel widths are worth costing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import Grid, GridShape, grid_shapes
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.topology import Topology
from commla.plan.choosing import best_plan
from commla.plan.factor import PANEL_ASPECTS, Factorization, FactorPlan
from commla.plan.factor_cost import Candidates, estimate, solver_spread, stair_for
from commla.plan.flow import flow
from commla.plan.machine import Machine, NoRoomError
from commla.plan.placement import placements

BLOCKS = (16, 32, 64, 128, 256)
WIDTHS = (16, 32, 64, 128, 192, 256, 384, 512)
GPU_SIZES = (512, 1024, 2048)  # further blocks and widths
# Copies of diagonal blocks move about 10 / panels as much as the panels do, so where bytes matter
# there are this many panels or more, unless that would make them narrower than NARROW.
MIN_PANELS, NARROW = 32, 64
SHORTLIST = 3
IN_PLACE_BONUS = 0.95  # a working copy doubles the memory, so it must gain more than a little
LAYER_WEIGHT = 0.1  # sharing a node spares a sum little, unless all its layers do


@memoized(lambda plan: 4 * plan.grid.ranks.nbytes)
def plan_factorization(job: Factorization, machine: Machine, shape: GridShape | None) -> FactorPlan:
    """The fastest plan within the memory limit, on a grid of `shape` if one is given."""
    candidates = _candidates(job, machine, shape)
    estimates = estimate(job.kind, job.a.shape, job.dtype, candidates, machine)
    seconds = estimates.seconds + estimates.busiest_bytes / machine.link_bytes_per_second
    # The estimate leaves out the way in and out, which candidates that follow the caller's layout
    # are spared, wholly or in part: they get shortlists of their own.
    follows = _follow(job.a.rows, candidates.rows, candidates.block)
    follows &= _follow(job.a.cols, candidates.cols, candidates.block)
    stays = follows & (np.stack(candidates[:3], axis=1) == (*job.a.grid, 1)).all(axis=1)
    copies = _copy_bytes(job, *candidates[:3]) * ~(stays & (job.a == job.scratch))
    workspace = estimates.panel_bytes + copies
    ranking = np.lexsort((seconds, np.maximum(workspace, machine.memory_limit)))
    shortlists = ranking[stays[ranking]], ranking[follows[ranking]], ranking
    shortlist = [i for best_first in shortlists for i in best_first[:SHORTLIST].tolist()]
    plans = [
        plan
        for i in dict.fromkeys(shortlist)
        for plan in _costed(
            job, machine, [int(x[i]) for x in candidates], [x[i] for x in estimates]
        )
    ]
    best = best_plan(plans, machine)
    if best.workspace_bytes > machine.memory_limit:
        raise NoRoomError(best.workspace_bytes)
    return best


def _candidates(job: Factorization, machine: Machine, shape: GridShape | None) -> Candidates:
    # Halving the ranks reaches the grids for a matrix too small to keep them all busy.
    counts = {machine.ranks >> halvings for halvings in range(machine.ranks.bit_length())}
    shapes = np.array([shape]) if shape else np.concatenate([*map(grid_shapes, sorted(counts))])
    if not shape and np.prod(job.a.grid) <= machine.ranks:
        shapes = np.append(shapes, [(*job.a.grid, 1)], axis=0)
    own = {block for block in (job.a.rows.block, job.a.cols.block) if block}
    large = GPU_SIZES if machine.gpu else ()
    blocks, widths = {*BLOCKS, *own, *large}, {*WIDTHS, *large}
    if job.width:
        cuts = {(block, job.width) for block in (*blocks, job.width) if job.width % block == 0}
    else:
        cuts = {(block, max(1, width // block) * block) for block in blocks for width in widths}
        if machine.spares_bytes:
            widest = max(NARROW, min(job.a.shape) // MIN_PANELS)
            cuts = {
                (block, width) for block, width in cuts if width <= max(widest, min(own, default=0))
            }
    table = np.hstack([shapes.repeat(len(cuts), axis=0), np.tile(sorted(cuts), (len(shapes), 1))])
    # One rank may leave it all to LAPACK, unless that would take a copy in another order.
    copies = machine.gpu or (job.kind == "lu" and job.row_major)
    # That takes no panels, but a tight limit is no reason to gather the matrix.
    gathered = (math.prod(job.a.shape) - job.a.largest_cell) * job.dtype.itemsize
    fits = machine.ranks == 1 or gathered <= machine.memory_limit
    if (shape == (1, 1, 1) or (shape is None and fits)) and not (job.width or copies):
        table = np.vstack([table, [1, 1, 1, *[max(1, *job.a.shape)] * 2]])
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
    job: Factorization, machine: Machine, candidate: list[int], estimated: list[float]
) -> Iterator[FactorPlan]:
    """Place the grid's ranks, and add the way in and out to an estimate."""
    pr, pc, layers, block, width = candidate
    seconds, moved_bytes, busiest_bytes, panel_bytes, batch = estimated
    rows, cols = Axis.cyclic(job.a.shape[0], block, pr), Axis.cyclic(job.a.shape[1], block, pc)
    callers = [job.a] if job.out is None else [job.a, job.out]
    spread = int(solver_spread(job.kind, pc, layers, width // block))
    stair = int(stair_for(job.a.shape[0], width, machine))
    aspect = PANEL_ASPECTS[machine.spares_bytes or job.kind == "lu"]
    cuts = block, width, int(batch), stair, aspect, spread
    entry_bytes = job.dtype.itemsize / (2 if job.kind == "cholesky" else 1)  # a triangle is half

    def transfers(grid: Grid) -> list[tuple[Layout, Layout]]:
        return [(caller, Layout(rows, cols, grid.sums)) for caller in callers]

    for grid in placements((pr, pc, layers), transfers, (1, 1, LAYER_WEIGHT), machine.topology):
        work = Layout(rows, cols, grid.sums)
        ways = [flow(caller, work, machine.topology) for caller in callers]
        total = moved_bytes + entry_bytes * sum(way.by_distance.sum() for way in ways)
        time = seconds + busiest_bytes * _panel_seconds_per_byte(grid, machine.topology)
        time += entry_bytes * sum(way.seconds_per_byte for way in ways)
        copying = entry_bytes * sum(way.kept.max() for way in ways) / machine.copy_bytes_per_second
        ragged = work.largest_cell * pr * pc / max(1, work.shape[0] * work.shape[1])
        sizes = int(panel_bytes), int(ragged * _copy_bytes(job, pr, pc, layers))
        plan = FactorPlan(grid, *cuts, work, False, time + copying, int(total), *sizes)
        yield plan
        if work == job.scratch:
            # In place, U's rows cannot go to their final ranks until the end: they travel twice.
            again = (job.kind == "lu" and job.out is not None) * (1 - 1 / pr) / 2
            again *= work.shape[0] * work.shape[1] * entry_bytes
            time += again / (pr * pc) / machine.link_bytes_per_second
            changes: Any = {"seconds": IN_PLACE_BONUS * time, "total_bytes": int(total + again)}
            yield replace(plan, in_place=True, copy_bytes=0, **changes)


def _panel_seconds_per_byte(grid: Grid, topology: Topology) -> float:
    """The mean cost of a byte along the grid's sides, where panels and sums travel.

    A copy crosses a tier's links once for each further group on its line of the grid. Of a sum,
    every term crosses that is not in its receiver's group.
    """
    costs, hops = topology.seconds_per_byte, max(1, sum(grid.shape) - 3)
    seconds = costs[1]
    for level, groups in enumerate(topology.groups):
        down, across, deep = (
            1 + (np.diff(np.sort(groups[grid.ranks], side), axis=side) > 0).sum(side).mean()
            for side in range(3)
        )
        crossings = down - 1 + across - 1 + grid.shape[2] * (1 - 1 / deep)
        seconds += (costs[level + 2] - costs[level + 1]) * crossings / hops
    return float(seconds)
