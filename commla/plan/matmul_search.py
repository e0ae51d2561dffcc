"""Choosing a product's plan: which grids and splits are worth costing."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import Grid, GridShape, grid_shapes
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.plan.machine import (
    MESSAGE_SECONDS,
    Machine,
    NoRoomError,
    gemm_slowdown,
)
from commla.plan.matmul import Axes, MatmulPlan, Product, working_layouts
from commla.plan.matmul_cost import costed_plan
from commla.plan.placement import place

SHORTLIST = 4  # grids that get an exact cost, besides those that leave an operand in place
SEARCH_SECONDS = 1e-3  # a smaller gain would not repay the costing of another candidate


@memoized(lambda plan: 4 * plan.grid.ranks.nbytes)
def plan_matmul(job: Product, machine: Machine, shape: GridShape | None) -> MatmulPlan:
    """The fastest plan within the memory limit, on a grid of `shape` if one is given."""
    plans = [] if shape else [costed_plan(job, machine, *candidate) for candidate in _staying(job)]

    def best() -> MatmulPlan:
        return min(plans, key=lambda p: (max(p.workspace_bytes, machine.memory_limit), p.seconds))

    def could_gain(estimate: float) -> bool:
        if not plans or best().workspace_bytes > machine.memory_limit:
            return True
        return best().seconds > max(1.02 * estimate, estimate + SEARCH_SECONDS)

    if could_gain(0):
        for estimate, sides in [(0.0, shape)] if shape else _shortlist(job, machine):
            for axes in _aligned_axes(job, sides):
                if could_gain(estimate):
                    plans.append(costed_plan(job, machine, _placed(job, machine, axes), axes))
    if best().workspace_bytes > machine.memory_limit:
        raise NoRoomError(best().workspace_bytes)
    return best()


def _staying(job: Product) -> Iterator[tuple[Grid, Axes]]:
    """The grids on which C, A or B is used where it lies."""
    a, b, c = job.a, job.b, job.c
    m, n, k = (Axis.even(extent, 1) for extent in (a.shape[0], b.shape[1], a.shape[1]))
    options = [
        (a.ranks[:, None, :], (a.rows, n, a.cols)),
        (b.ranks.T[None], (m, b.cols, b.rows)),
    ]
    if c is not None:
        options.insert(0, (c.ranks[:, :, None], (c.rows, c.cols, k)))
    for ranks, axes in options:
        if len(np.unique(ranks)) == ranks.size:
            yield Grid(ranks), axes


def _shortlist(job: Product, machine: Machine) -> list[tuple[float, GridShape]]:
    """The best grids with a floor for their time, as if each rank held 1/P of what it needs."""
    (m, k), n = job.a.shape, job.b.shape[1]
    shapes = grid_shapes(machine.ranks)
    shapes = (
        np.unique(np.minimum(shapes, [m, n, k]), axis=0) if min(m, n, k) < machine.ranks else shapes
    )
    pm, pn, pk = shapes.T
    lm, ln, lk = -(-np.array([[m], [n], [k]], np.float64) // shapes.T)
    entries = lm * lk * (1 - 1 / pn) + lk * ln * (1 - 1 / pm) + lm * ln * (1 - 1 / pk)
    seconds = (
        lm * ln * lk * gemm_slowdown(lm, ln, lk) / machine.products_per_second(job.dtype)
        + entries * job.dtype.itemsize / machine.link_bytes_per_second
        + (pm + pn + pk - 3) * MESSAGE_SECONDS
    )
    best = seconds.argsort(kind="stable")[:SHORTLIST]
    return [(float(seconds[i]), (int(pm[i]), int(pn[i]), int(pk[i]))) for i in best]


def _aligned_axes(job: Product, shape: GridShape) -> Iterator[Axes]:
    """Ways to split m, n and k that follow the operands' own splits, where the counts allow."""
    a, b, c = job.a, job.b, job.c
    givens = (
        [a.rows, *([c.rows] if c else [])],
        [b.cols, *([c.cols] if c else [])],
        [a.cols, b.rows],
    )
    choices = []
    for count, axes in zip(shape, givens, strict=True):
        even = Axis.even(axes[0].extent, count)
        aligned = [
            axis.regrouped(count)
            for axis in axes
            if axis.count > 1 and (axis.count % count == 0 or count % axis.count == 0)
        ]
        if not aligned or min(max(axis.sizes) for axis in aligned) > 1.02 * even.sizes[0]:
            aligned.append(even)
        choices.append(list(dict.fromkeys(aligned)))
    return product(choices[0], choices[1], choices[2])


def _placed(job: Product, machine: Machine, axes: Axes) -> Grid:
    def transfers(grid: Grid) -> list[tuple[Layout, Layout]]:
        pairs = zip(job[:3], working_layouts(grid, *axes), strict=True)
        return [(caller, working) for caller, working in pairs if caller is not None]

    return place((axes[0].count, axes[1].count, axes[2].count), transfers, machine.ranks)
