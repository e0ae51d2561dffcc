"""Choosing a product's plan: which grids and splits are worth costing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product

from commla.layout.axis import Axis
from commla.layout.grid import Grid, GridShape, stationary
from commla.layout.layout import Layout
from commla.tuning.machine import Machine, NoRoomError, best_plan
from commla.tuning.matmul import Axes, MatmulPlan, Product, working_layouts
from commla.tuning.matmul_cost import costed_plan, ranked_shapes
from commla.tuning.placement import placements

SEARCH_SECONDS = 1e-3  # a smaller gain would not repay the costing of another candidate
STAYING_SECONDS = 100e-6  # nor of one that leaves an operand in place, which is cheaper
RANK_SECONDS = 2e-6  # what each rank adds to the costing of a candidate
SEARCH_SHARE = 0.05  # of its time, that a fair plan spends on looking for a better one
SEARCH_RANKS = 1 << 14  # candidates times ranks: costing one takes time in proportion to the ranks


@lru_cache(maxsize=16)
def plan_matmul(job: Product, machine: Machine, shape: GridShape | None) -> MatmulPlan:
    """The best plan within the memory limit, on a grid of `shape` if one is given."""
    plans: list[MatmulPlan] = []

    def could_gain(floor: float, enough: float = SEARCH_SECONDS) -> bool:
        if not plans or (best := best_plan(plans, machine)).workspace_bytes > machine.memory_limit:
            return True
        # Where moving data takes most of the time, the search goes on as long as it can afford.
        is_link_bound = best.seconds > 2 * least
        costing = STAYING_SECONDS + RANK_SECONDS * machine.ranks if is_link_bound else enough
        is_repaid = len(plans) * costing <= SEARCH_SHARE * best.seconds
        return best.seconds > max(1.02 * floor, floor + enough) and (
            is_repaid or best.seconds > 1.5 * floor
        )

    flops = math.prod(job.a.shape) * job.b.shape[1] / machine.ranks
    least = flops / machine.products_per_second(job.dtype)
    for candidate in () if shape else _staying(job):
        if machine.spares_bytes or could_gain(least, STAYING_SECONDS):
            plans.append(costed_plan(job, machine, *candidate))
    if could_gain(0 if machine.spares_bytes else least):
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


def _staying(job: Product) -> Iterator[tuple[Grid, Axes]]:
    """The grids on which C, A or B is used where it lies."""
    a, b, c = job.a, job.b, job.c
    m, n, k = (Axis.even(extent, 1) for extent in (a.shape[0], b.shape[1], a.shape[1]))
    if c is not None and c.owners.is_one_each:
        yield Grid(c.ranks[:, :, None]), (c.rows, c.cols, k)
    if a.owners.is_one_each:
        yield stationary(a.owners), (a.rows, n, a.cols)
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
    if not options or min(axis.longest for axis in options) > 1.02 * even.longest:
        options.insert(0, even)
    return list(dict.fromkeys(options))


def _placements(job: Product, machine: Machine, axes: Axes) -> Iterator[Grid]:
    def transfers(grid: Grid) -> list[tuple[Layout, Layout]]:
        pairs = zip(job[:3], working_layouts(grid, *axes), strict=True)
        return [(caller, working) for caller, working in pairs if caller is not None]

    m, n, k = (axis.extent for axis in axes)
    shape = axes[0].count, axes[1].count, axes[2].count
    return placements(shape, transfers, (k * n, m * k, m * n), machine.topology)
