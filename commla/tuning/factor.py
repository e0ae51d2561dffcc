"""The plan for a factorization: its grid, its panel width, and who works on each panel."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import Grid
from commla.layout.layout import Layout, Owners

PANEL_ASPECTS = {False: 0.5, True: 4}  # by whether further solvers cost bytes or a tournament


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
    block: int  # of the working layout; small blocks balance the load
    width: int  # of a panel, in whole blocks; wide panels make GEMM fast
    batch: int  # how many narrow panels Cholesky updates the trailing matrix with at once
    stair: int  # the side of the steps in which Cholesky follows the diagonal
    aspect: float  # a solver's share of a panel is at least so many times longer than wide
    spread: int  # over how many ranks of a grid row a block column may be solved
    work: Layout  # the trailing matrix: block-cyclic, in partial sums over the layers
    in_place: bool  # in the caller's matrix, with no working copy
    seconds: float
    total_bytes: int  # roughly
    panel_bytes: int
    copy_bytes: int  # of the full-size copies that are not the result
    _owners: dict[object, Owners] = field(default_factory=dict, init=False)  # of past panels

    @property
    def workspace_bytes(self) -> int:
        return self.panel_bytes + self.copy_bytes

    @property
    def layered(self) -> bool:
        return self.grid.shape[2] > 1

    @property
    def solves_in_place(self) -> bool:
        """Whether a block column is factored where it lies."""
        return not self.layered and (self.width == self.block or self.grid.shape[1] == 1)

    @cached_property
    def factor_layout(self) -> Layout:
        """Where the factors gather: each layer keeps the slices of the panels that it was sent."""
        pr, pc, layers = self.grid.shape
        columns = np.arange(self.work.shape[1])
        slices = Axis.even(self.width, layers).locate(columns % self.width)[0]
        cols = Axis(
            np.ones_like(columns), columns // self.block % pc * layers + slices, pc * layers
        )
        return Layout(self.work.rows, cols, Owners(self.grid.ranks.reshape(pr, pc * layers)))

    def panels(self, at_once: int = 1) -> list[slice]:
        extent, width = min(self.work.shape), at_once * self.width
        return [slice(k, min(k + width, extent)) for k in range(0, extent, width)]

    def root(self, step: int) -> int:
        """The rank that factors a step's diagonal block."""
        i = step * self.width // self.block % self.grid.shape[0]
        ((j, layer),) = self._panel_owners(step, 1)
        return self.grid.ranks.item(i, j, layer)

    def column_owners(self, panel: Layout, step: int) -> Layout:
        """A block column's rows, spread over the ranks that its partial sums come from."""
        pr = self.grid.shape[0]
        ways = self._ways(panel.shape[0] // pr, self.spread)
        places = self._panel_owners(step, ways)
        if places not in self._owners:
            columns, layers = zip(*places, strict=True)
            self._owners[places] = Owners(self.grid.ranks[:, columns, layers].reshape(-1, 1))
        rows, cols = panel.rows.regrouped(pr * ways), Axis.even(panel.shape[1], 1)
        return Layout(rows, cols, self._owners[places])

    def _panel_owners(self, step: int, count: int) -> tuple[tuple[int, int], ...]:
        """The grid column and layer of `count` ranks that hold part of a panel. They take turns."""
        _, pc, layers = self.grid.shape
        blocks = self.width // self.block
        laps = step // (pc // math.gcd(pc, blocks))  # how often the panels have been here before
        turns = range(laps * count, laps * count + count)
        columns = min(blocks, pc)
        return tuple([((step * blocks + t // layers % columns) % pc, t % layers) for t in turns])

    def row_owners(self, panel: Layout, step: int) -> Layout:
        """A block row's columns, spread over the ranks that its pivot rows come from."""
        pr, pc, layers = self.grid.shape
        ways = self._ways(panel.shape[1] // pc, pr * layers)
        first = step * ways % (pr * layers)
        turns = range(first, first + ways)
        if turns not in self._owners:
            by_column = self.grid.ranks.swapaxes(0, 1).reshape(pc, -1)
            self._owners[turns] = Owners(by_column.take(turns, axis=1, mode="wrap").reshape(1, -1))
        rows, cols = Axis.even(panel.shape[0], 1), panel.cols.regrouped(pc * ways)
        return Layout(rows, cols, self._owners[turns])

    def left(self, panel: Layout) -> Layout:
        """A block column at the ranks that update with it; each layer gets only its slice."""
        return Layout(panel.rows, Axis.even(panel.shape[1], self.grid.shape[2]), self.grid.left)

    def right(self, cols: Axis, width: int) -> Layout:
        """The same for a block row."""
        return Layout(Axis.even(width, self.grid.shape[2]), cols, self.grid.right)

    def _ways(self, length: int, most: int) -> int:
        """Every solver needs the diagonal block, so a short panel goes to fewer."""
        return max(1, min(most, int(length / self.aspect) // self.width))

    def __str__(self) -> str:
        return (
            f"factorization on a {' x '.join(map(str, self.grid.shape))} grid in panels of "
            f"{self.width}: {self.workspace_bytes / 1e6:.1f} MB of workspace a rank"
        )


FAN_IN = 4  # ranks whose rows meet on one of them, in a tournament's tree and in TSQR's


def next_level(layout: Layout) -> Layout:
    """For ranks that hold whole rows: the same rows, on one in FAN_IN of the ranks."""
    count = -(-layout.rows.count // FAN_IN)
    return Layout(layout.rows.regrouped(count), layout.cols, Owners(layout.owners.table[:count]))
