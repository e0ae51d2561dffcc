"""The plan for a triangular solve: its grid, and the height of its block rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.constructors import default_layout
from commla.layout.grid import Grid
from commla.layout.layout import Layout, Owners
from commla.tuning.machine import Machine
from commla.tuning.matmul import Axes, working_layouts
from commla.tuning.matmul_cost import gemm_slowdown

WIDTHS = 64, 128, 256, 512
STEP_SECONDS = 100e-6  # Python's time for a block row, with cold caches
SOLVE_SLOWDOWN = 1.4  # of a diagonal block's flops, against GEMM's


class Solve(NamedTuple):
    """B = T^-1 B, or T B."""

    t: Layout
    b: Layout
    dtype: np.dtype[Any]
    is_converted: bool  # the triangle needs a cast or conjugation
    is_inverse: bool
    width: int | None  # of the block rows, if the user has set it


class SolvePlan:
    """B2 -= T21 X1 is a product on a grid. With layers, the right-hand side is in partial sums."""

    def __init__(self, grid: Grid, axes: Axes, t: Layout, is_converted: bool) -> None:
        self.grid, self.axes = grid, axes
        self.left, self.right, self.sums = working_layouts(grid, *axes)
        self.suits_any_triangle = self.left != t
        self.moves_triangle = self.suits_any_triangle or is_converted
        self.width = self.sums.shape[0]
        self.ways = 1  # over how many ranks of a grid column a block row is solved
        self.seconds = 0.0
        self.panel_bytes = self.copy_bytes = 0
        self._solvers: dict[tuple[int, int, int], tuple[Layout, Layout]] = {}

    @property
    def workspace_bytes(self) -> int:
        return self.panel_bytes + self.copy_bytes

    def solvers(self, k: slice) -> tuple[Layout, Layout]:
        """For a block row, and its diagonal block: whole columns, from that block's owner on."""
        rows, cols, inner = self.axes
        key = i, layer, height = rows.part_at(k.start), inner.part_at(k.start), k.stop - k.start
        if key not in self._solvers:
            _, pc, layers = self.grid.shape
            turns = range(i * layers + layer, i * layers + layer + self.ways)
            by_column = self.grid.ranks.swapaxes(0, 1).reshape(pc, -1)
            owners = Owners(by_column.take(turns, axis=1, mode="wrap").reshape(1, -1))
            solvers = Layout(Axis.even(height, 1), cols.regrouped(pc * self.ways), owners)
            self._solvers[key] = solvers, solvers.diagonal_block(height)
        return self._solvers[key]


@lru_cache(maxsize=16)
def plan_solve(job: Solve, machine: Machine) -> SolvePlan:
    """The fastest plan that fits, or else the smallest."""
    plans = [
        _costed(SolvePlan(grid, axes, job.t, job.is_converted), job, machine)
        for grid, axes in _choices(job.t, job.b, machine.ranks, may_layer=job.is_inverse)
    ]
    return min(plans, key=lambda p: (max(p.workspace_bytes, machine.memory_limit), p.seconds))


def _choices(t: Layout, b: Layout, ranks: int, may_layer: bool) -> Iterator[tuple[Grid, Axes]]:
    """The triangle stays, for few columns; or the right-hand side does; or that is dealt anew."""
    n, columns = b.shape
    rows, cols = Axis.even(n, 1), Axis.even(columns, 1)
    if t.owners.is_one_each and (may_layer or t.grid[1] == 1):
        yield Grid(t.ranks[:, None, :]), (t.rows, cols, t.cols)
        if 16 * columns * max(t.grid) <= n:  # no other choice moves less
            return
    if b.owners.is_one_each:
        yield Grid(b.ranks[:, :, None]), (b.rows, b.cols, rows)
    if b.owners.is_one_each and b.grid[0] > 1:  # whole columns, which exchange nothing
        by_columns = b.cols.regrouped(b.ranks.size)
        yield Grid(b.ranks.T.reshape(1, -1, 1)), (rows, by_columns, rows)
    if (usual := default_layout(b.shape, ranks)) != b:
        yield Grid(usual.ranks[:, :, None]), (usual.rows, usual.cols, rows)


def _costed(plan: SolvePlan, job: Solve, machine: Machine) -> SolvePlan:
    """Give a plan its best width, and its cost."""
    t, b, dtype, _, is_inverse, given = job
    (n, _), (pr, _, layers) = b.shape, plan.grid.shape
    tall, wide, deep = (axis.longest for axis in plan.axes)
    rate, size = machine.products_per_second(dtype), dtype.itemsize
    entry_seconds = size / machine.link_bytes_per_second
    plan.copy_bytes = 0 if plan.sums == b else tall * wide * size
    # A rank receives its rows of the triangle, and each solved row that it multiplies with.
    entries = plan.moves_triangle * tall * n / 2 + (pr > 1) * deep * wide
    entries += (layers > 1) * tall * wide + 3 * plan.copy_bytes / size

    def ways(width: int) -> int:
        """Each solver needs the diagonal block, so where bytes matter it gets no less to solve."""
        return max(1, min(pr * layers, (wide if machine.spares_bytes else 4 * wide) // width))

    def seconds(width: int) -> float:
        depth = max(1, width * deep / n)
        updates = tall * wide * deep / 2 * gemm_slowdown(tall, wide, depth, machine.grain) / rate
        solving = n * width * wide / 2 * (SOLVE_SLOWDOWN / ways(width) - 1 / (pr * layers)) / rate
        is_gathered = plan.moves_triangle or width > (t.cols.block or t.rows.block or n)
        gathering = is_gathered * n * width * size / machine.copy_bytes_per_second
        steps = -(-n // width) * (STEP_SECONDS + 2 * machine.message_seconds)
        return updates + solving + gathering + steps + entries * entry_seconds

    def panel_bytes(width: int) -> int:
        """This step's and the next one's, and a conjugated copy for BLAS."""
        is_copied = pr * layers > 1 or not is_inverse
        return size * width * (3 * plan.moves_triangle * tall + 3 * is_copied * wide + 2 * width)

    # The widths follow the triangle's blocks, so that a diagonal block has few owners.
    block = t.cols.block or t.rows.block or 1
    widths = {machine.grain * w // block * block or machine.grain * w for w in WIDTHS}
    width = min(n, given or min(sorted({min(n, w) for w in widths}), key=seconds))
    if machine.ranks == 1 and t.grid == b.grid == (1, 1) and not given:  # one kernel takes it all
        plan.panel_bytes = 2 * plan.moves_triangle * n * n * size
        if plan.panel_bytes <= max(0, machine.memory_limit):
            return plan
    while width > 1 and plan.copy_bytes + panel_bytes(width) > machine.memory_limit:
        width //= 2
    plan.width, plan.ways, plan.panel_bytes = width, ways(width), panel_bytes(width)
    plan.seconds = seconds(width)
    return plan
