"""The plan for a product of which only the lower triangle is wanted."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.constructors import default_layout
from commla.layout.grid import Grid
from commla.layout.layout import Layout
from commla.layout.staircase import stair_side
from commla.layout.topology import Topology
from commla.tuning.flow import flow
from commla.tuning.machine import FRESH_SLOWDOWN, Machine, NoRoomError
from commla.tuning.matmul import Axes, working_layouts
from commla.tuning.placement import placements

MAX_DEPTH = 512  # of a round along k; a longer one makes GEMM no faster
MIN_DEPTH = 8
PANEL_COPIES = 3  # this round's, the next one's, and a conjugated one for BLAS
ROUND_ENTRIES = 1 << 19  # a round of short panels is deeper, to repay Python's time


class UpdatePlan(NamedTuple):
    grid: Grid
    axes: Axes  # C's rows and columns, and k, over the grid's three sides
    depth: int  # of a rank's k in one round
    stair: int  # the side of the steps in which the products follow the diagonal
    seconds: float
    panel_bytes: int
    workspace_bytes: int  # with the sums, unless they go straight into C

    @property
    def sums(self) -> Layout:
        """Where the ranks add up their products."""
        return working_layouts(self.grid, *self.axes)[2]

    def rounds(self) -> Iterator[tuple[Layout, Layout]]:
        """Where the left and the right factor lie in each round."""
        rows, cols, inner = self.axes
        for start in range(0, max(inner.sizes), self.depth):
            k = inner.tile(start, start + self.depth)
            yield working_layouts(self.grid, rows, cols, k)[:2]


@lru_cache(maxsize=16)
def plan_update(a: Layout, c: Layout, dtype: np.dtype[Any], machine: Machine) -> UpdatePlan:
    """The fastest way to the lower triangle of C += A B, for a B that lies like A^T."""
    plans = [_costed(a, c, dtype, machine, *choice) for choice in _choices(a, c, machine.topology)]
    best = min(plans, key=lambda p: (max(p.workspace_bytes, machine.memory_limit), p.seconds))
    if best.workspace_bytes > machine.memory_limit:
        raise NoRoomError(best.workspace_bytes)
    return best


def _choices(a: Layout, c: Layout, topology: Topology) -> Iterator[tuple[Grid, Axes]]:
    """C's own grid, and block-cyclic ones with as many layers as could repay their sums."""
    (n, k), ranks = a.shape, topology.ranks
    if c.owners.is_one_each:
        yield Grid(c.ranks[:, :, None]), (c.rows, c.cols, Axis.even(k, 1))
        if 2 * k <= n and c.ranks.size == ranks and c.rows.block == c.cols.block is not None:
            return  # no other moves less
    for layers in range(1, min(ranks, k, max(1, 4 * k // n) ** 2) + 1):
        if ranks % layers == 0:
            flat = default_layout((n, n), ranks // layers)
            aligned = a.cols.count % layers == 0
            inner = a.cols.regrouped(layers) if aligned else Axis.even(k, layers)
            axes, shape = (flat.rows, flat.cols, inner), (*flat.grid, layers)
            for grid in placements(shape, partial(_way_in, a, axes), (k, k, n / 2), topology):
                yield grid, axes


def _way_in(a: Layout, axes: Axes, grid: Grid) -> list[tuple[Layout, Layout]]:
    return [(a, working_layouts(grid, *axes)[0])]


def _costed(
    a: Layout, c: Layout, dtype: np.dtype[Any], machine: Machine, grid: Grid, axes: Axes
) -> UpdatePlan:
    m, n, k = (max(axis.sizes) for axis in axes)
    left, right, sums = working_layouts(grid, *axes)
    tile = 0 if sums == c else m * n
    room = (machine.memory_limit // dtype.itemsize - tile) // ((PANEL_COPIES + 1) * (m + n))
    depth = min(k, max(MIN_DEPTH, min(room, max(MAX_DEPTH, ROUND_ENTRIES // (m + n)))))
    # Half of a cell is skipped, less the blocks that the diagonal crosses on the unluckiest rank.
    crossed = max((x.count / len(x.parts) for x in axes[:2] if x.count > 1), default=0)
    share = min(1, (1 + crossed) / 2)
    seconds_per_byte = (FRESH_SLOWDOWN + 1) * tile / machine.copy_bytes_per_second + sum(
        part * flow(source, target, machine.topology).seconds_per_byte
        for part, source, target in [(1, a, left), (1, left.T, right), (0.5, sums, c)]
    )
    seconds = share * m * n * k / machine.products_per_second(dtype)
    seconds += dtype.itemsize * seconds_per_byte
    stair = min(stair_side(max(m, n), machine.grain), max(MIN_DEPTH, 2 * room))
    panels = dtype.itemsize * (PANEL_COPIES * (m + n) * depth + min(m, n) * stair)
    return UpdatePlan(grid, axes, depth, stair, seconds, panels, panels + dtype.itemsize * tile)
