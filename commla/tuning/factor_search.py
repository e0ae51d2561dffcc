"""Choosing a factorization's plan: which grids and panel widths are worth costing."""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from commla.layout.axis import Axis, Indices
from commla.layout.grid import Grid, GridShape, grid_shapes
from commla.layout.layout import Layout
from commla.layout.topology import Topology
from commla.tuning.factor import Factorization, FactorPlan
from commla.tuning.factor_cost import Candidate, CostModel, Spans
from commla.tuning.flow import Flow, flow
from commla.tuning.machine import FRESH_SLOWDOWN, Machine, NoRoomError
from commla.tuning.placement import placements

BLOCKS = (16, 32, 64, 128, 256)
WIDTHS = (16, 32, 64, 128, 256, 512)
GPU_SIZES = (512, 1024, 2048)  # further blocks and widths
# Copies of diagonal blocks move about 10 / panels as much as the panels do, so where bytes matter
# there are this many panels or more, unless that would make them narrower than NARROW.
MIN_PANELS, NARROW = 32, 64
DEEP_ENOUGH, PANEL_SHARE = 128, 0.1
COPY_PENALTY = 3  # a working copy also doubles the memory, so it must gain more than it costs
TRANSFER_MESSAGES = 5  # what a transfer between layouts costs to set up
LAYER_WEIGHT = 0.1  # sharing a node spares a sum little, unless all its layers do


@lru_cache(maxsize=16)
def plan_factorization(job: Factorization, machine: Machine, shape: GridShape | None) -> FactorPlan:
    """The fastest plan within the memory limit, on a grid of `shape` if one is given."""
    model = CostModel(job, machine)
    cuts, to_beat = _cuts(job, machine), math.inf
    plans: list[FactorPlan] = []

    def consider(sides: GridShape, block: int, width: int, placement: _Placement) -> None:
        nonlocal to_beat
        if sides[2] == 1 and not job.width:
            width = min(width, _widest_batch(job, machine, sides, block))
        candidate = model.candidate(*sides, block, width, placement.spans)
        plans.append(plan := _costed(job, machine, candidate, placement))
        if plan.workspace_bytes <= machine.memory_limit:
            to_beat = min(to_beat, model.score(plan.seconds, plan.total_bytes))

    # Staying in place comes first. Placing a grid takes time, so only likely winners follow.
    own = (*job.a.grid, 1)
    if job.scratch is not None and shape in (None, own) and job.scratch == job.a:
        grid = Grid(job.a.ranks[:, :, None])
        staying = _Placement(grid, job.a, [], _spans(grid, machine.topology))
        blocks = {block for block in dict(cuts) if _is_cyclic(job.a, block)}
        for cut in cuts:
            if cut[0] in blocks:
                consider(own, *cut, staying)
    copying = _copying(job, machine, machine.ranks)
    candidates = model.shortlist(_shapes(job, machine, shape), cuts, copying, to_beat)
    if _may_gather(job, machine, shape):
        side = max(1, *job.a.shape)
        candidates.append(model.candidate(1, 1, 1, side, side))
    placed: dict[object, list[_Placement]] = {}  # candidates may differ only in their width
    for candidate in sorted(candidates, key=lambda c: model.score(c.seconds, c.moved_bytes)):
        if (
            model.score(candidate.seconds + copying * (machine.ranks > 1), candidate.moved_bytes)
            < to_beat
        ):
            if (key := candidate[:4]) not in placed:
                placed[key] = _placed(job, machine.topology, candidate[:3], candidate.block)
            for placement in placed[key]:
                consider(candidate[:3], candidate.block, candidate.width, placement)
    limit = machine.memory_limit
    best = min(
        plans, key=lambda p: (max(p.workspace_bytes, limit), model.score(p.seconds, p.total_bytes))
    )
    if best.workspace_bytes > limit:
        raise NoRoomError(best.workspace_bytes)
    return best


def _widest_batch(job: Factorization, machine: Machine, sides: GridShape, block: int) -> int:
    """Beyond DEEP_ENOUGH an update gains little, so its panels stay a small share of the matrix."""
    (m, n), (pr, pc, _) = job.a.shape, sides
    width = PANEL_SHARE * (m / pr) * (n / pc) / (2 * (m / pr + n / pc) + 1)
    return block * max(1, int(max(width, DEEP_ENOUGH * machine.grain)) // block)


def _is_cyclic(layout: Layout, block: int) -> bool:
    """Whether a matrix can be factored where it lies."""
    if not layout.owners.is_one_each:
        return False
    if layout.cols.count > 1 and layout.cols.block not in (None, block):  # the usual answer, sooner
        return False
    return all(
        axis == Axis.cyclic(axis.extent, block, axis.count) for axis in (layout.rows, layout.cols)
    )


def _copying(job: Factorization, machine: Machine, ranks: int) -> float:
    """Seconds to clear a working copy, to fill it, and perhaps to empty it."""
    passes = COPY_PENALTY * FRESH_SLOWDOWN + (1 + (job.out is not None)) / (
        2 if job.kind == "cholesky" else 1
    )
    nbytes = job.a.shape[0] * job.a.shape[1] * job.dtype.itemsize / ranks
    return (
        passes * nbytes / machine.copy_bytes_per_second
        + 2 * TRANSFER_MESSAGES * machine.message_seconds
    )


def _shapes(job: Factorization, machine: Machine, shape: GridShape | None) -> Indices:
    if shape:
        return np.array([shape])
    shapes = _shapes_within(machine.ranks)
    if not _fits_on_one(job, machine):
        shapes = shapes[shapes.prod(axis=1) > 1]
    is_known = (shapes == (*job.a.grid, 1)).all(axis=1).any()
    if is_known or math.prod(job.a.grid) > machine.ranks:
        return shapes
    return np.append(shapes, [(*job.a.grid, 1)], axis=0)


@lru_cache(maxsize=4)
def _shapes_within(ranks: int) -> Indices:
    """Halving the ranks reaches the grids for a matrix too small to keep them all busy."""
    return np.concatenate([grid_shapes(ranks >> i) for i in reversed(range(ranks.bit_length()))])


def _cuts(job: Factorization, machine: Machine) -> list[tuple[int, int]]:
    """The pairs of a block size and a panel width."""
    own = {block for block in (job.a.rows.block, job.a.cols.block) if block}
    large = GPU_SIZES if machine.gpu else ()
    blocks, widths = {*BLOCKS, *own, *large}, {*WIDTHS, *large}
    if job.width:
        cuts = {(block, job.width) for block in (*blocks, job.width) if job.width % block == 0}
    else:
        cuts = {(block, max(1, width // block) * block) for block in blocks for width in widths}
        if machine.spares_bytes:
            widest = max(NARROW, min(job.a.shape) // MIN_PANELS, min(own, default=0))
            cuts = {(block, width) for block, width in cuts if block <= widest}
    return sorted(cuts)


def _may_gather(job: Factorization, machine: Machine, shape: GridShape | None) -> bool:
    """One rank may leave it all to LAPACK, unless that would take a copy in another order."""
    copies = machine.gpu or (job.kind == "lu" and job.row_major)
    is_alone = shape == (1, 1, 1) or (shape is None and _fits_on_one(job, machine))
    return is_alone and not (job.width or copies)


def _fits_on_one(job: Factorization, machine: Machine) -> bool:
    """One rank needs the fewest panels, but a tight limit is no reason to gather the matrix."""
    gathered = (math.prod(job.a.shape) - job.a.largest_cell) * job.dtype.itemsize
    return machine.ranks == 1 or gathered <= machine.memory_limit


class _Placement(NamedTuple):
    grid: Grid
    work: Layout
    ways: list[Flow]  # in and out
    spans: Spans


def _placed(
    job: Factorization, topology: Topology, shape: GridShape, block: int
) -> list[_Placement]:
    rows, cols = (Axis.cyclic(job.a.shape[side], block, shape[side]) for side in (0, 1))
    callers = [job.a] if job.out is None else [job.a, job.out]

    def transfers(grid: Grid) -> list[tuple[Layout, Layout]]:
        return [(caller, Layout(rows, cols, grid.sums)) for caller in dict.fromkeys(callers)]

    found = []
    for grid in placements(shape, transfers, (1, 1, LAYER_WEIGHT), topology):
        flows = {caller: flow(caller, work, topology) for caller, work in transfers(grid)}
        ways, work = [flows[caller] for caller in callers], Layout(rows, cols, grid.sums)
        found.append(_Placement(grid, work, ways, _spans(grid, topology)))
    return found


def _costed(
    job: Factorization, machine: Machine, candidate: Candidate, placement: _Placement
) -> FactorPlan:
    """Add the way in and out to an estimate."""
    pr, pc, _, block, width, stair = candidate[:6]
    seconds, total, panel_bytes, copy_bytes = candidate[6:]
    grid, work, ways, (seconds_per_byte, _, _) = placement
    entry_bytes = job.dtype.itemsize / (2 if job.kind == "cholesky" else 1)  # a triangle is half
    for way in ways:
        total += entry_bytes * way.total
        seconds += entry_bytes * way.seconds_per_byte
    plan = partial(FactorPlan, grid, block, width, stair, work)
    entries = work.shape[0] * work.shape[1]
    if job.kind == "lu" and job.out is not None and work == job.out:
        # No row leaves its grid row until the end.
        permuted = (1 - 1 / pr) * entries * entry_bytes
        total, seconds = total + permuted, seconds + permuted / (pr * pc) * seconds_per_byte
    if work == job.scratch:
        return plan(True, seconds, int(total), int(panel_bytes), 0)
    seconds += _copying(job, machine, grid.ranks.size)
    ragged = work.largest_cell * pr * pc / max(1, entries)
    return plan(False, seconds, int(total), int(panel_bytes), int(ragged * copy_bytes))


def _spans(grid: Grid, topology: Topology) -> Spans:
    """The mean cost of a byte is along the grid's sides, where panels and sums travel.

    A copy crosses a tier's links once for each further group on its line of the grid. Of a sum,
    every term crosses that is not in its receiver's group.
    """
    costs, hops = topology.seconds_per_byte, max(1, sum(grid.shape) - 3)
    seconds = costs[1]
    if topology.node_count == 1:
        return Spans(seconds, 1, 1)
    for level, groups in reversed(list(enumerate(topology.groups))):  # the nodes last
        down, across, deep = (_mean_distinct(groups[grid.ranks], side) for side in range(3))
        crossings = down - 1 + across - 1 + grid.shape[2] * (1 - 1 / deep)
        seconds += (costs[level + 2] - costs[level + 1]) * crossings / hops
    return Spans(float(seconds), down, across)


def _mean_distinct(values: Indices, side: int) -> float:
    """How many different values a line along one side holds."""
    lines = np.sort(values.swapaxes(side, 2).reshape(-1, values.shape[side]))
    return 1 + np.count_nonzero(lines[:, 1:] != lines[:, :-1]) / len(lines)
