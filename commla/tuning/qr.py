"""The plan for a QR factorization: how wide its panels are, and how tall TSQR's leaves."""

import math
from typing import NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.constructors import default_layout
from commla.layout.layout import Layout, Owners
from commla.transfer.team import FAN_IN
from commla.tuning.factor import LOOK_AHEAD_RATIO
from commla.tuning.machine import Machine, NoRoomError

PANEL_WIDTH, WIDTH_STEP = 128, 32
LEAF_BYTES = 8 << 20  # stays in the last cache while its columns are eliminated
LEAF_ASPECT = 16  # a leaf's triangle is factored again, which adds 1 / this to the work
SQUARES = 12  # temporaries as large as a panel's triangle
IMBALANCE = 1.25


class QRPlan(NamedTuple):
    width: int
    leaf_rows: int
    grid: tuple[int, int]  # for panels


def by_rows(shape: tuple[int, int], ranks: int) -> Layout:
    """An even run of whole rows for each rank."""
    return Layout(
        Axis.even(shape[0], ranks), Axis.even(shape[1], 1), Owners(np.arange(ranks)[:, None])
    )


def tsqr_layout(layout: Layout, ranks: int) -> Layout:
    """The layout itself, if it gives each rank a fair share of whole rows in one array."""
    fair = max(layout.rows.sizes) <= IMBALANCE * layout.shape[0] / ranks + layout.shape[1]
    suits = layout.cols.count == 1 and layout.owners.is_one_each and fair
    return layout if suits else by_rows(layout.shape, ranks)


def plan_qr(
    shape: tuple[int, int],
    q_columns: int,
    itemsize: int,
    machine: Machine,
    width: int | None,
    in_place_leaves: bool,
) -> QRPlan:
    """The widest panels that fit. Without `in_place_leaves`, the kernel copies each leaf."""
    (m, n), ranks = shape, machine.ranks
    grid = default_layout(shape, ranks).grid
    levels = math.ceil(math.log(ranks, FAN_IN))
    # A grid column's update must hide the next panel, whose time grows with its width.
    hidden = min(m, n) // grid[1] // LOOK_AHEAD_RATIO // WIDTH_STEP * WIDTH_STEP
    usual = PANEL_WIDTH if machine.gpu else min(PANEL_WIDTH, max(PANEL_WIDTH // 2, hidden))
    # One panel leaves all of R on one rank, which is fair only if R is small beside its share.
    width = min(m, n, width or (n if FAN_IN * n * ranks <= m else usual))
    while True:
        other = (SQUARES + (FAN_IN + 2) * levels) * width**2
        rows = math.ceil(IMBALANCE * m / ranks) + 1
        if width < n or q_columns > n:  # two reflectors, one times the rest, and each panel's T
            rows = -(-m // grid[0]) + width
            other += width * (
                (1 + (grid[1] > 1)) * rows + 2 * (max(n, q_columns) // grid[1] + width)
            )
        cached = max(LEAF_ASPECT * width, LEAF_BYTES // (width * itemsize))
        shortest = LEAF_ASPECT * width
        for leaf in (cached, rows) if in_place_leaves else (rows, cached, shortest):
            # Each leaf keeps T and its triangle, and so do the leaves of the stacked triangles.
            entries = other + 3 * width**2 * -(-rows // leaf)
            entries += 0 if in_place_leaves else 3 * min(leaf, rows) * width
            if entries * itemsize <= machine.memory_limit:
                return QRPlan(width, max(leaf, shortest), grid)
        if width == 1:
            raise NoRoomError(entries * itemsize)
        width = min(PANEL_WIDTH, width // 2)
