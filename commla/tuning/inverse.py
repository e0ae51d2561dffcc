"""The width of the panels in which an inverse sweeps down the diagonal."""

from __future__ import annotations

from typing import Any

import numpy as np

from commla.layout.layout import Layout
from commla.runtime.workspace import MAX_KEPT_BYTES
from commla.tuning.machine import Machine, NoRoomError

WIDTH = 256  # the triangles on the diagonal count as full, which adds 1.5 width / n in flops
MIN_WIDTH = 8
PANELS = 4  # a block row and a block column, of this step and of the last


def plan_sweep(
    layout: Layout, dtype: np.dtype[Any], width: int | None, narrow: bool, machine: Machine
) -> tuple[int, int]:
    """The width, and the bytes of a rank's panels.

    They leave room for a step's products, and half of all the room if that can be.
    """
    n, longest, room = layout.shape[0], longest_side(layout), machine.memory_limit
    width_bytes = PANELS * (longest if layout.owners.is_one_each else n) * dtype.itemsize
    step = step_bytes(longest, dtype)
    whole_bytes = layout.largest_cell * dtype.itemsize
    # Each step plans a product and a solve of its own, which a small matrix cannot repay.
    if (
        not (width or narrow)
        and layout.owners.is_one_each
        and whole_bytes <= min(MAX_KEPT_BYTES, room // 2 - step)
    ):
        return max(1, n), whole_bytes
    width = width or WIDTH * machine.grain
    while width > MIN_WIDTH and width * width_bytes > min(room // 2, room - step):
        width = max(MIN_WIDTH, width // 2)
    nbytes = min(width, n) * width_bytes
    if nbytes + step > room:  # a later step would be refused, with the matrix half inverted
        raise NoRoomError(nbytes + step)
    return width, nbytes


STEP_WIDTH, STEP_OVERHANG = 16, 96  # a panel of this shape outweighs any step's smallest plan


def longest_side(layout: Layout) -> int:
    """Of any cell."""
    return max(layout.rows.sizes + layout.cols.sizes)


def step_bytes(longest: int, dtype: np.dtype[Any]) -> int:
    """Workspace that is enough for any one product or solve within a longer algorithm."""
    return STEP_WIDTH * (longest + STEP_OVERHANG) * dtype.itemsize
