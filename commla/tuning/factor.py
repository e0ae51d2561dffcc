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

Seats = list[tuple[int, int]]
"""Ranks of one grid row by their column and layer, or of one column by their row and layer."""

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
        slices = self._slices.locate(columns % self.width)[0]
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

    def slices(self, width: int) -> Axis:
        """How the layers share a panel's depth."""
        return self._slices.sliced(0, width)

    @cached_property
    def _slices(self) -> Axis:
        return Axis.even(self.width, self.grid.shape[2])

    def holders(self, K: slice) -> list[int]:
        """The grid columns that have a panel's partial sums."""
        first, pc = K.start // self.block, self.grid.shape[1]
        return [(first + block) % pc for block in range(min(self.width // self.block, pc))]

    def column_solvers(self, K: slice, height: int) -> Seats:
        """Those among the holders that share out a grid row's part of a panel. They take turns."""
        (pr, pc, layers), holders = self.grid.shape, self.holders(K)
        ways = _ways(height // pr, self.width, len(holders) * layers)
        # How often the panels have been here before:
        laps = K.start // self.width // (pc // math.gcd(pc, self.width // self.block))
        turns = range(laps * ways, (laps + 1) * ways)
        return [(holders[turn // layers % len(holders)], turn % layers) for turn in turns]

    def wide_row_solvers(self, K: slice) -> Seats:
        """The same for a grid column's part of the pivot rows, which come from all its ranks."""
        pr, pc, layers = self.grid.shape
        ways = _ways((self.work.shape[1] - K.stop) // pc, self.width, pr * layers)
        turns = range(K.start // self.width * ways, (K.start // self.width + 1) * ways)
        return [(turn // layers % pr, turn % layers) for turn in turns]

    def on_solvers(self, panel: Layout, solvers: Seats, *, is_row: bool = False) -> Layout:
        """A block column, or a block row, with each part cut among its solvers."""
        lines, layers = zip(*solvers, strict=True)
        table = self.grid.ranks.swapaxes(0, 1) if is_row else self.grid.ranks
        along, depth = (panel.cols, panel.shape[0]) if is_row else (panel.rows, panel.shape[1])
        owners = Owners(table[:, lines, layers].reshape(-1, 1))
        layout = Layout(along.regrouped(len(table) * len(solvers)), Axis.even(depth, 1), owners)
        return layout.T if is_row else layout

    def right(self, cols: Axis, width: int) -> Layout:
        """A block row at the ranks that update with it."""
        return Layout(self.slices(width), cols, self.grid.right)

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
