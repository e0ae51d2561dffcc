"""The width of the panels in which an inverse sweeps down the diagonal."""

from typing import Any

import numpy as np

from commla.layout.layout import Layout
from commla.plan.machine import Machine

WIDTHS = 128, 256  # the triangles on the diagonal count as full, which adds 1.5 width / n in flops
WIDE_FROM = 6000
MIN_WIDTH = 8
PANELS = 4  # a block row and a block column, of this step and of the last


def plan_sweep(
    layout: Layout, dtype: np.dtype[Any], width: int | None, machine: Machine
) -> tuple[int, int]:
    """The width, and the bytes of a rank's panels: half of the room at most, if that can be."""
    length = max(*layout.rows.sizes, *layout.cols.sizes)
    if not layout.owners.is_one_each:
        length = layout.shape[0]
    width = width or WIDTHS[layout.shape[0] >= WIDE_FROM] * machine.grain
    while width > MIN_WIDTH and 2 * PANELS * width * length * dtype.itemsize > machine.memory_limit:
        width //= 2
    return width, PANELS * min(width, layout.shape[0]) * length * dtype.itemsize
