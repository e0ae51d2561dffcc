"""The plan for a product of which only the lower triangle is wanted."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.constructors import default_layout
from commla.layout.grid import Grid
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.plan.machine import COPY_BYTES_PER_SECOND, Machine, NoRoomError
from commla.plan.placement import place
from commla.plan.volume import held_entries, kept_entries

MAX_DEPTH = 512  # of a round along k; a longer one makes GEMM no faster
MIN_DEPTH = 8
PANEL_COPIES = 3  # this round's, the next one's, and a conjugated one for BLAS
ROUND_ENTRIES = 1 << 19  # a round of short panels is deeper, to repay Python's time


class UpdatePlan(NamedTuple):
    grid: Grid
    axes: tuple[Axis, Axis, Axis]  # C's rows and columns, and k, over the grid's three sides
    depth: int  # of a rank's k in one round
    seconds: float
    workspace_bytes: int

    @property
    def sums(self) -> Layout:
        """Where the ranks add up their products."""
        return Layout(self.axes[0], self.axes[1], self.grid.sums)

    def rounds(self) -> Iterator[tuple[Layout, Layout]]:
        """Where the left and the right factor lie in each round."""
        rows, cols, inner = self.axes
        for start in range(0, max(inner.sizes), self.depth):
            k = inner.window(start, start + self.depth)
            yield Layout(rows, k, self.grid.left), Layout(k, cols, self.grid.right)


@memoized(lambda plan: 4 * plan.grid.ranks.nbytes)
def plan_update(a: Layout, c: Layout, dtype: np.dtype[Any], machine: Machine) -> UpdatePlan:
    """The fastest way to the lower triangle of C += A B, for a B that lies like A^T."""
    plans = [_costed(a, c, dtype, machine, *choice) for choice in _choices(a, c, machine.ranks)]
    best = min(plans, key=lambda p: (max(p.workspace_bytes, machine.memory_limit), p.seconds))
    if best.workspace_bytes > machine.memory_limit:
        raise NoRoomError(best.workspace_bytes)
    return best


def _choices(a: Layout, c: Layout, ranks: int) -> Iterator[tuple[Grid, tuple[Axis, Axis, Axis]]]:
    """C's own grid, and a block-cyclic one for each number of layers that k can fill."""
    n, k = a.shape
    if len(np.unique(c.ranks)) == c.ranks.size:
        yield Grid(c.ranks[:, :, None]), (c.rows, c.cols, Axis.even(k, 1))
    for layers in range(1, min(ranks, max(1, 4 * k // n) ** 2, k) + 1):
        if ranks % layers == 0:
            flat = default_layout((n, n), ranks // layers)
            aligned = a.cols.count % layers == 0
            inner = a.cols.regrouped(layers) if aligned else Axis.even(k, layers)

            def transfers(
                grid: Grid, rows: Axis = flat.rows, inner: Axis = inner
            ) -> list[tuple[Layout, Layout]]:
                return [(a, Layout(rows, inner, grid.left))]

            yield place((*flat.grid, layers), transfers, ranks), (flat.rows, flat.cols, inner)


def _costed(
    a: Layout,
    c: Layout,
    dtype: np.dtype[Any],
    machine: Machine,
    grid: Grid,
    axes: tuple[Axis, Axis, Axis],
) -> UpdatePlan:
    m, n, k = (max(axis.sizes) for axis in axes)
    left = Layout(axes[0], axes[2], grid.left)
    tile = 0 if Layout(axes[0], axes[1], grid.sums) == c else m * n
    room = (machine.memory_limit // dtype.itemsize - tile) // (PANEL_COPIES * (m + n))
    depth = min(k, max(MIN_DEPTH, min(room, max(MAX_DEPTH, ROUND_ENTRIES // (m + n)))))
    # Only axes that are dealt out cyclically leave every rank half of its entries to skip.
    share = 0.5 if all(x.count == 1 or len(x.parts) >= 2 * x.count for x in axes[:2]) else 1
    missing = held_entries(left, machine.ranks) - kept_entries(a, left, machine.ranks)
    moved = missing.max() + (grid.shape[0] > 1) * n * k + share * tile
    seconds = share * m * n * k / machine.products_per_second(dtype) + dtype.itemsize * (
        moved / machine.link_bytes_per_second + tile / COPY_BYTES_PER_SECOND
    )
    workspace = dtype.itemsize * (tile + PANEL_COPIES * (m + n) * depth)
    return UpdatePlan(grid, axes, depth, float(seconds), workspace)
