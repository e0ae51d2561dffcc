"""The plan for a factorization: its grid, its panel width, and who works on each panel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from commla.layout.axis import Axis, cut_up
from commla.layout.grid import Grid
from commla.layout.layout import Layout, Owners

LOOK_AHEAD_RATIO = 10  # of the trailing columns to those of a batch, at the least
# Each solver needs the diagonal block, so its share of a panel is at least square. Without layers
# it is so many times longer: a panel is narrow there, and a further solver mostly adds messages.
SOLVER_ASPECT = 4


class Factorization(NamedTuple):
    kind: Literal["cholesky", "lu"]
    a: Layout
    out: Layout | None
    dtype: np.dtype[Any]
    scratch: Layout | None  # a matrix of the caller's that may serve as the working copy
    width: int | None = None  # of the panels, if the user has set it
    row_major: bool = False  # the order of that matrix


@dataclass(frozen=True, eq=False)
class FactorPlan:
    grid: Grid
    block: int  # of the working layout; small ones balance the load
    width: int  # of the columns in one update, in whole blocks; wide ones make GEMM fast
    stair: int  # the side of the steps in which Cholesky follows the diagonal
    work: Layout  # the trailing matrix: block-cyclic, in partial sums over the layers
    in_place: bool  # in the caller's matrix, with no working copy
    seconds: float
    total_bytes: int  # roughly
    panel_bytes: int
    copy_bytes: int  # of the full-size copies that are not the result

    @property
    def workspace_bytes(self) -> int:
        return self.panel_bytes + self.copy_bytes

    @property
    def layered(self) -> bool:
        return self.grid.shape[2] > 1

    @cached_property
    def factor_layout(self) -> Layout:
        """Where the factors gather: each layer keeps the slices of the panels that it was sent."""
        pr, pc, layers = self.grid.shape
        columns = np.arange(self.work.shape[1])
        slices = Axis.even(self.width, layers).locate(columns % self.width)[0]
        parts = columns // self.block % pc * layers + slices
        cols = Axis(np.ones_like(columns), parts, pc * layers)
        return Layout(self.work.rows, cols, Owners(self.grid.ranks.reshape(pr, pc * layers)))

    def batches(self) -> list[slice]:
        """The columns that are factored between two updates of the trailing matrix."""
        extent, start, batches = min(self.work.shape), 0, []
        if self.layered:
            return cut_up(0, extent, self.width)
        while start < extent:
            stop = start + self.block * max(1, tapered(self.width, start, extent) // self.block)
            batches.append(slice(start, min(extent, stop)))
            start = stop
        return batches

    def panels(self, batch: slice | None = None) -> list[slice]:
        batch = batch or slice(0, min(self.work.shape))
        return cut_up(batch.start, batch.stop, self.width if self.layered else self.block)

    # Without layers:

    def owner(self, panel: slice) -> tuple[int, int]:
        """The grid row of a panel's diagonal block, and its grid column."""
        number = panel.start // self.block
        return number % self.grid.shape[0], number % self.grid.shape[1]

    def row_solvers(self, panel: slice) -> list[int]:
        """The grid rows that solve for the rows of U beside a panel. They take turns."""
        pr, pc, _ = self.grid.shape
        ways = _ways((self.work.shape[1] - panel.stop) // pc, SOLVER_ASPECT * self.block, pr)
        first = panel.start // self.block * (ways if pr % ways == 0 else 1)
        return [(first + way) % pr for way in range(ways)]

    # With layers:

    def column_solvers(self, panel: Layout, K: slice) -> Layout:
        """A panel's rows, spread over ranks that its partial sums come from. They take turns."""
        (pr, pc, layers), blocks, step = (
            self.grid.shape,
            self.width // self.block,
            K.start // self.width,
        )
        columns = min(blocks, pc)
        ways = _ways(panel.shape[0] // pr, self.width, columns * layers)
        laps = step // (pc // math.gcd(pc, blocks))  # how often the panels have been here before
        turns = laps * ways + np.arange(ways)
        ranks = self.grid.ranks[:, (step * blocks + turns // layers % columns) % pc, turns % layers]
        rows, cols = panel.rows.regrouped(pr * ways), Axis.even(panel.shape[1], 1)
        return Layout(rows, cols, Owners(ranks.reshape(-1, 1)))

    def wide_row_solvers(self, panel: Layout, K: slice) -> Layout:
        """The columns of a panel's pivot rows, spread over ranks that they come from."""
        pr, pc, layers = self.grid.shape
        ways = _ways(panel.shape[1] // pc, self.width, pr * layers)
        turns = (K.start // self.width * ways + np.arange(ways)) % (pr * layers)
        ranks = self.grid.ranks[turns // layers, :, turns % layers].T
        rows, cols = Axis.even(panel.shape[0], 1), panel.cols.regrouped(pc * ways)
        return Layout(rows, cols, Owners(ranks.reshape(1, -1)))

    def left(self, panel: Layout) -> Layout:
        """A block column at the ranks that update with it; each layer gets only its slice."""
        return Layout(panel.rows, Axis.even(panel.shape[1], self.grid.shape[2]), self.grid.left)

    def right(self, cols: Axis, width: int) -> Layout:
        """The same for a block row."""
        return Layout(Axis.even(width, self.grid.shape[2]), cols, self.grid.right)

    def __str__(self) -> str:
        return (
            f"factorization on a {' x '.join(map(str, self.grid.shape))} grid in updates of "
            f"{self.width}: {self.workspace_bytes / 1e6:.1f} MB of workspace a rank"
        )


def tapered(width: int, done: int, extent: int) -> int:
    """The width of a batch. Nothing hides the first, and little the last, so those are narrow."""
    return min(width, 2 * done, (extent - done) // LOOK_AHEAD_RATIO)


def _ways(length: int, width: int, most: int) -> int:
    return max(1, min(most, length // width))
