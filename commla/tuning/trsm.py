"""The plan for a triangular solve: its grid, and its batches of block rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.constructors import default_layout
from commla.layout.grid import Grid
from commla.layout.layout import Layout
from commla.tuning.factor import tapered
from commla.tuning.machine import Machine
from commla.tuning.matmul import Axes, working_layouts
from commla.tuning.matmul_cost import gemm_slowdown

WIDTHS = 64, 128, 256, 512
BLOCK = 128  # of a triangle that is dealt out anew
BLOCK_MESSAGES, FETCH_MESSAGES = 3, 12  # Python's time for a block row, and to fetch a panel
SOLVE_SLOWDOWN = 1.4  # of a diagonal block's flops, against GEMM's


class Solve(NamedTuple):
    """B = T^-1 B, or T B."""

    t: Layout
    b: Layout
    dtype: np.dtype[Any]
    is_converted: bool  # the triangle needs a cast
    is_conjugated: bool
    is_inverse: bool
    is_full: bool  # or else B is a trapezoid
    width: int | None  # of the batches, if the user has set it


class Batch(NamedTuple):
    """The rows that are finished between two updates of the others."""

    K: slice
    blocks: list[tuple[slice, int, int]]  # with their grid row and layer, each after those it needs


class SolvePlan:
    """B2 -= T21 X1 is a product on a grid. With layers, the right-hand side is in partial sums."""

    def __init__(self, grid: Grid, axes: Axes, job: Solve) -> None:
        self.grid, self.axes, self.is_layered = grid, axes, grid.shape[2] > 1
        self.left, _, self.sums = working_layouts(grid, *axes)
        self.moves_triangle = self.left != job.t or job.is_converted
        self.width = self.sums.shape[0]
        self.is_tapered = False
        self.seconds = 0.0
        self.panel_bytes = self.copy_bytes = 0

    @property
    def workspace_bytes(self) -> int:
        return self.panel_bytes + self.copy_bytes

    def batches(self, lower: bool, downwards: bool) -> list[Batch]:
        """A block lies within one run of the rows and one of the layers."""
        rows, _, inner = self.axes
        edges, spans = sorted({*rows.edges.tolist(), *inner.edges.tolist()}), []
        for start, stop in pairwise(edges):
            spans += [slice(k, min(stop, k + self.width)) for k in range(start, stop, self.width)]
        groups: list[list[tuple[slice, int, int]]] = []
        done = room = 0
        for k in spans if downwards else reversed(spans):
            if k.stop - k.start > room:
                groups.append([])
                room = tapered(self.width, done, rows.extent) if self.is_tapered else self.width
            groups[-1].append((k, rows.part_at(k.start), inner.part_at(k.start)))
            done, room = done + k.stop - k.start, room - (k.stop - k.start)
        for blocks in groups if downwards != lower else ():
            blocks.reverse()
        ends = ((g[0][0], g[-1][0]) if lower else (g[-1][0], g[0][0]) for g in groups)
        return [
            Batch(slice(top.start, end.stop), g) for (top, end), g in zip(ends, groups, strict=True)
        ]


@lru_cache(maxsize=16)
def plan_solve(job: Solve, machine: Machine) -> SolvePlan:
    """The fastest plan that fits, or else the smallest."""
    plans = [
        _costed(SolvePlan(grid, axes, job), job, machine)
        for grid, axes in _choices(job.t, job.b, machine.ranks, may_layer=job.is_inverse)
    ]
    return min(plans, key=lambda p: (max(p.workspace_bytes, machine.memory_limit), p.seconds))


def _choices(t: Layout, b: Layout, ranks: int, may_layer: bool) -> Iterator[tuple[Grid, Axes]]:
    """The triangle stays, for few columns; or the right-hand side does; or either is dealt anew."""
    n, columns = b.shape
    rows, cols = Axis.even(n, 1), Axis.even(columns, 1)
    if t.owners.is_one_each and (may_layer or t.grid[1] == 1):
        grid = Grid(t.ranks[:, None, :])
        yield grid, (t.rows, cols, t.cols)
        if _runs(t.rows, t.cols) * BLOCK > 4 * n:
            yield grid, (Axis.cyclic(n, BLOCK, t.grid[0]), cols, Axis.cyclic(n, BLOCK, t.grid[1]))
        if 16 * columns * max(t.grid) <= n:  # no other choice moves less
            return
    if b.owners.is_one_each:
        yield Grid(b.ranks[:, :, None]), (b.rows, b.cols, rows)
    if b.owners.is_one_each and b.grid[0] > 1:  # whole columns, which exchange nothing
        by_columns = b.cols.regrouped(b.ranks.size)
        yield Grid(b.ranks.T.reshape(1, -1, 1)), (rows, by_columns, rows)
    if (usual := default_layout(b.shape, ranks)) != b:
        yield Grid(usual.ranks[:, :, None]), (usual.rows, usual.cols, rows)


def _runs(rows: Axis, inner: Axis) -> int:
    """About how many blocks two axes make."""
    counts = len(rows.parts), len(inner.parts)
    return counts[0] if counts[0] == counts[1] else sum(counts) - 1


def _costed(plan: SolvePlan, job: Solve, machine: Machine) -> SolvePlan:
    """Give a plan its best width, and its cost."""
    (n, _), (pr, _, layers), size = job.b.shape, plan.grid.shape, job.dtype.itemsize
    tall, wide, deep = (axis.longest for axis in plan.axes)
    rate, runs = machine.products_per_second(job.dtype), _runs(plan.axes[0], plan.axes[2])
    plan.copy_bytes = 0 if plan.sums == job.b else tall * wide * size
    # A rank receives its rows of the triangle, and each solved row that it multiplies with.
    entries = plan.moves_triangle * tall * deep / 2 + (pr > 1) * deep * wide
    entries += (layers > 1) * tall * wide + 3 * plan.copy_bytes / size
    moving = entries * size / machine.link_bytes_per_second
    overhead, hops = machine.topology.rates.message_seconds, (pr > 1) + (layers > 1)

    def seconds(width: int) -> float:
        """Look-ahead hides the chain of block rows behind the updates, while those are long."""
        batches = -(-n // width)
        blocks = max(runs, batches)
        nb, depth = n / blocks, max(1, width * deep / n)
        work = tall * wide * deep / 2 * gemm_slowdown(tall, wide, depth, machine.grain) / rate
        work += tall * nb * wide / 2 * (SOLVE_SLOWDOWN - 1) / layers / rate
        steps = overhead * (
            BLOCK_MESSAGES * (blocks + batches) + FETCH_MESSAGES * batches * plan.moves_triangle
        )
        chain = bool(hops) * n * wide * (SOLVE_SLOWDOWN * nb + depth) / 2 / rate
        work += chain * (pr > 1 and width > pr * nb)  # a rank with two turns waits in between
        return math.hypot(work, chain) + steps + blocks * hops * machine.message_seconds + moving

    def panel_bytes(width: int) -> int:
        """This batch's and the next one's, and a conjugated copy for BLAS."""
        is_copied, depth = pr * layers > 1 or not job.is_inverse, min(width, deep)
        return (
            size
            * depth
            * ((2 * plan.moves_triangle + job.is_conjugated) * tall + 2 * is_copied * wide + width)
        )

    if machine.ranks == 1 and job.is_full and not job.width:  # one kernel takes it all
        plan.panel_bytes = (plan.moves_triangle + job.is_conjugated) * n * n * size
        if plan.panel_bytes <= max(0, machine.memory_limit):
            return plan
    widths = sorted({min(n, machine.grain * layers * width) for width in WIDTHS})
    width = min(n, job.width or min(widths, key=seconds))
    while width > 1 and plan.copy_bytes + panel_bytes(width) > machine.memory_limit:
        width //= 2
    plan.width, plan.panel_bytes, plan.seconds = width, panel_bytes(width), seconds(width)
    plan.is_tapered = job.is_inverse and pr > 1 and wide > width
    return plan
