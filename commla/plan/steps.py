"""The workspace that is enough for any one product or solve within a longer algorithm."""

from typing import Any

import numpy as np

from commla.layout.layout import Layout

STEP_WIDTH, STEP_OVERHANG = 16, 96  # a panel of this shape outweighs any step's smallest plan


def longest_side(layout: Layout) -> int:
    """Of any cell."""
    return max(layout.rows.sizes + layout.cols.sizes)


def step_bytes(longest: int, dtype: np.dtype[Any]) -> int:
    return STEP_WIDTH * (longest + STEP_OVERHANG) * dtype.itemsize
