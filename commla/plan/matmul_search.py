"""Choosing a product's plan: which grids and splits are worth costing."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import Grid, GridShape, grid_shapes
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.plan.choosing import TOLERANCE, best_plan, score
from commla.plan.machine import Machine, NoRoomError
from commla.plan.matmul import Axes, MatmulPlan, Product, working_layouts
from commla.plan.matmul_cost import costed_plan
from commla.plan.placement import placements

SHORTLIST = 6  # grids that get an exact cost, besides those that leave an operand in place
SEARCH_SECONDS = 1e-3  # a smaller gain would not repay the costing of another candidate
SEARCH_RANKS = 1 << 14  # candidates times ranks: costing one takes time in proportion to the ranks


@memoized(lambda plan: 4 * plan.grid.ranks.nbytes)
def plan_matmul(job: Product, machine: Machine, shape: GridShape | None) -> MatmulPlan:
    """The best plan within the memory limit, on a grid of `shape` if one is given."""
    plans = [] if shape else [costed_plan(job, machine, *candidate) for candidate in _staying(job)]

    def could_gain(floor: float) -> bool:
        if not plans or (best := best_plan(plans, machine)).workspace_bytes > machine.memory_limit:
            return True
        return best.seconds > max(1.02 * floor, floor + SEARCH_SECONDS)

    if could_gain(0):
        extents = job.a.shape[0], job.b.shape[1], job.a.shape[1]
        shapes = [(0.0, shape)] if shape else ranked_shapes(extents, job.dtype, machine)
        most = max(1, SEARCH_RANKS // machine.ranks // len(shapes))
        for floor, sides in shapes[: max(2, SEARCH_RANKS // machine.ranks)]:
            for axes in islice(_aligned_axes(job, sides), most):
                if could_gain(floor):
                    grids = _placements(job, machine, axes)
                    plans += [costed_plan(job, machine, grid, axes) for grid in grids]
    best = best_plan(plans, machine)
    if best.workspace_bytes > machine.memory_limit:
        raise NoRoomError(best.workspace_bytes)
    return best


def ranked_shapes(
    extents: tuple[int, int, int], dtype: np.dtype, machine: Machine
) -> list[tuple[float, GridShape]]:
    """The best grids for m, n and k, each after its time if the operands lay ideally for it."""
    shapes = grid_shapes(machine.ranks)
    if min(extents) < machine.ranks:
        shapes = np.unique(np.minimum(shapes, extents), axis=0)
    pm, pn, pk = shapes.T
    lm, ln, lk = -(-np.array(extents, np.float64)[:, None] // shapes.T)
    entries = lm * lk * (1 - 1 / pn) + lk * ln * (1 - 1 / pm) + lm * ln * (1 - 1 / pk)
    # With too little memory for its tile of C, a rank fetches the operands again for each part.
    room = max(1, machine.memory_limit) / dtype.itemsize / 2
    entries = np.maximum(entries, (pk > 1) * 2 * lm * ln * lk / np.sqrt(room))
    seconds = (
        lm * ln * lk * machine.gemm_slowdown(lm, ln, lk) / machine.products_per_second(dtype)
        + entries * dtype.itemsize / machine.link_bytes_per_second
        + (pm + pn + pk - 3) * machine.message_seconds
    )
    near = (seconds <= TOLERANCE * seconds.min()) & machine.spares_bytes
    best = np.lexsort((seconds, np.where(near, score(seconds, entries * pm * pn * pk), np.inf)))[
        :SHORTLIST
    ]
    return [(float(seconds[i]), (int(pm[i]), int(pn[i]), int(pk[i]))) for i in best]


def _staying(job: Product) -> Iterator[tuple[Grid, Axes]]:
    """The grids on which C, A or B is used where it lies."""
    a, b, c = job.a, job.b, job.c
    m, n, k = (Axis.even(extent, 1) for extent in (a.shape[0], b.shape[1], a.shape[1]))
    if c is not None and c.owners.is_one_each:
        yield Grid(c.ranks[:, :, None]), (c.rows, c.cols, k)
    if a.owners.is_one_each:
        yield Grid(a.ranks[:, None, :]), (a.rows, n, a.cols)
    if b.owners.is_one_each:
        yield Grid(b.ranks.T[None]), (m, b.cols, b.rows)


def _aligned_axes(job: Product, shape: GridShape) -> Iterator[Axes]:
    """Ways to split m, n and k that follow the operands' own splits, where the counts allow."""
    a, b, c = job.a, job.b, job.c
    givens: tuple[list[Axis | None], ...] = (
        [a.rows, c.rows if c else None],
        [b.cols, c.cols if c else None],
        [a.cols, b.rows],
    )
    m, n, k = (
        _aligned([x for x in axes if x], count) for axes, count in zip(givens, shape, strict=True)
    )
    return product(m, n, k)


def _aligned(axes: list[Axis], count: int) -> list[Axis]:
    options = []
    for axis in axes:
        if axis.count % count == 0:
            options += [axis.joined(count), axis.regrouped(count)]
        elif axis.count > 1 and count % axis.count == 0:
            options.append(axis.regrouped(count))
    even = Axis.even(axes[0].extent, count)
    if not options or min(max(axis.sizes) for axis in options) > 1.02 * even.sizes[0]:
        options.insert(0, even)
    return list(dict.fromkeys(options))


def _placements(job: Product, machine: Machine, axes: Axes) -> Iterator[Grid]:
    def transfers(grid: Grid) -> list[tuple[Layout, Layout]]:
        pairs = zip(job[:3], working_layouts(grid, *axes), strict=True)
        return [(caller, working) for caller, working in pairs if caller is not None]

    m, n, k = (axis.extent for axis in axes)
    shape = axes[0].count, axes[1].count, axes[2].count
    return placements(shape, transfers, (k * n, m * k, m * n), machine.topology)
