"""The plan for a product: its grid, who takes which place in it, and its rounds."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import Grid
from commla.layout.layout import Layout, Owners
from commla.layout.topology import Topology

Axes = tuple[Axis, Axis, Axis]


class Product(NamedTuple):
    """C = A B, where `c` is None if the plan may choose the result's layout."""

    a: Layout
    b: Layout
    c: Layout | None
    dtype: np.dtype[Any]
    converted: tuple[bool, ...] = (False, False, False)  # which need a cast or conjugation


class Round(NamedTuple):
    """One local GEMM on every rank: where its operands and its result lie."""

    a: Layout
    b: Layout
    c: Layout
    rows: slice  # the tile within a rank's whole share of C
    cols: slice
    first: bool  # along k
    last: bool


@dataclass(frozen=True)
class MatmulPlan:
    grid: Grid
    axes: Axes  # m, n and k over the grid's three sides
    tile: tuple[int, int, int]  # the most of its m, n and k that a rank takes in one round
    result: Layout
    direct: bool  # GEMM writes straight into the result
    sums_in_nodes: bool  # layers that share a node add up before anything leaves it
    passes: tuple[int, int]  # how often all of A and all of B are fetched
    seconds: float
    total_bytes: int
    workspace_bytes: int

    @cached_property
    def round_count(self) -> int:
        return math.prod(
            -(-a.longest // size) for a, size in zip(self.axes, self.tile, strict=True)
        )

    @cached_property
    def first_round(self) -> Round:
        return next(self.rounds())

    def rounds(self) -> Iterator[Round]:
        """Tile by tile of C, and along k within each."""
        row_tiles, col_tiles, k_tiles = (
            [slice(start, start + size) for start in range(0, axis.longest, size)]
            for axis, size in zip(self.axes, self.tile, strict=True)
        )
        for tiles in product(row_tiles, col_tiles, k_tiles):
            rows, cols, inner = tiles
            m, n, k = (a.tile(t.start, t.stop) for a, t in zip(self.axes, tiles, strict=True))
            layouts = working_layouts(self.grid, m, n, k)
            yield Round(*layouts, rows, cols, inner == k_tiles[0], inner == k_tiles[-1])

    def __str__(self) -> str:
        return (
            f"matmul on a {' x '.join(map(str, self.grid.shape))} grid in rounds of "
            f"{' x '.join(map(str, self.tile))}: {self.total_bytes / 1e6:.1f} MB moved, "
            f"{self.workspace_bytes / 1e6:.1f} MB of workspace a rank"
        )


def working_layouts(grid: Grid, m: Axis, n: Axis, k: Axis) -> tuple[Layout, Layout, Layout]:
    return Layout(m, k, grid.left), Layout(k, n, grid.right), Layout(m, n, grid.sums)


def shared_out(working: Layout) -> Layout:
    """The cheapest layout to fetch from or to sum into: a cell's owners share its longer side."""
    if working.rows.longest > working.cols.longest:
        return shared_out(working.T).T
    rows, cols, depth = working.owners.table.shape
    owners = Owners(working.owners.table.reshape(rows, cols * depth))
    return Layout(working.rows, working.cols.regrouped(cols * depth), owners)


def node_sums(sums: Layout, topology: Topology) -> Layout:
    """Partial sums with one term for each node, whose ranks share that term's columns.

    It is `sums` itself unless every cell has its layers in equal groups on their nodes.
    """
    rows, cols, depth = sums.owners.table.shape
    by_node = topology.nodes[sums.owners.table].argsort(kind="stable")
    table = np.take_along_axis(sums.owners.table, by_node, axis=2)
    nodes = topology.nodes[table]
    size = int(np.count_nonzero(nodes[0, 0] == nodes[0, 0, 0]))
    if size == 1 or depth % size or np.ptp(nodes.reshape(-1, size), axis=1).any():
        return sums
    table = table.reshape(rows, cols, -1, size).swapaxes(2, 3).reshape(rows, cols * size, -1)
    return Layout(sums.rows, sums.cols.regrouped(cols * size), Owners(table, partial=True))
