"""The plan for a factorization: its grid, its panel width, and who works on each panel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import Grid, GridShape
from commla.layout.layout import Layout, Owners

LOOK_AHEAD_RATIO = 10  # of the trailing columns to those of a batch, at the least
SOLVER_ASPECT = 4  # each solver needs the diagonal block, so its share is this much wider or more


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
    block: int  # of the working layout, and the width of a panel; small ones balance the load
    width: int  # of the panels that a layer updates with at once; wide ones make GEMM fast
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
        """Where the factors gather: each panel stays with the ranks that factored it."""
        (pr, pc, layers), n = self.grid.shape, self.work.shape[1]
        panels = _runs(0, n, self.block)
        parts = [q * layers + layer for _, q, layer in map(self.owner, panels)]
        cols = Axis([k.stop - k.start for k in panels], parts, pc * layers)
        return Layout(self.work.rows, cols, Owners(self.grid.ranks.reshape(pr, pc * layers)))

    def batches(self) -> list[slice]:
        """The columns that are factored between two updates of the trailing matrix."""
        lap, extent, batches = self.block * self.grid.shape[2], min(self.work.shape), []
        start = 0
        while start < extent:
            stop = start + lap * max(
                1, tapered(self.width * self.grid.shape[2], start, extent) // lap
            )
            batches.append(slice(start, min(extent, stop)))
            start = stop
        return batches

    def panels(self, batch: slice | None = None) -> list[slice]:
        batch = batch or slice(0, min(self.work.shape))
        return _runs(batch.start, batch.stop, self.block)

    def owner(self, panel: slice) -> GridShape:
        """The grid row of a panel's diagonal block, its grid column and its layer.

        The layers take turns, and skip one where they would else meet the same columns again.
        """
        (pr, pc, layers), number = self.grid.shape, panel.start // self.block
        skipped = number // math.lcm(pc, layers) if layers > 1 else 0
        return number % pr, number % pc, (number + skipped) % layers

    def depth(self, batch: slice, layer: int) -> int:
        """How many of a batch's columns belong to a layer."""
        if not self.layered:
            return batch.stop - batch.start
        return sum(k.stop - k.start for k in self.panels(batch) if self.owner(k)[2] == layer)

    def solvers(self, panel: slice) -> list[int]:
        """The grid rows that solve for the rows of U beside a panel. They take turns."""
        pr, pc, _ = self.grid.shape
        room = (self.work.shape[1] - panel.stop) // (pc * SOLVER_ASPECT * self.block)
        ways = max(1, min(pr, room))
        first = panel.start // self.block * (ways if pr % ways == 0 else 1)
        return [(first + way) % pr for way in range(ways)]

    def __str__(self) -> str:
        return (
            f"factorization on a {' x '.join(map(str, self.grid.shape))} grid in panels of "
            f"{self.block}: {self.workspace_bytes / 1e6:.1f} MB of workspace a rank"
        )


def tapered(width: int, done: int, extent: int) -> int:
    """The width of a batch. Nothing hides the first, and little the last, so those are narrow."""
    return min(width, 2 * done, (extent - done) // LOOK_AHEAD_RATIO)


def _runs(start: int, stop: int, width: int) -> list[slice]:
    return [slice(k, min(k + width, stop)) for k in range(start, stop, width)]
