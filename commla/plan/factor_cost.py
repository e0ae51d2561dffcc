"""The time and the workspace of a factorization, for all candidate grids at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.layout.axis import Indices
from commla.plan.machine import COPY_BYTES_PER_SECOND, MESSAGE_SECONDS, Machine, gemm_slowdown

STEP_SECONDS = 150e-6  # Python's time for one panel
PIVOT_PLANNING_SECONDS = 1.2e-3  # a panel's transfers are planned anew if rows are distributed
FAN_IN = 4  # ranks whose winners meet in one game of a tournament
PANEL_SLOWDOWN = 1.8  # a panel's flops against GEMM's


class Candidates(NamedTuple):
    rows: Indices
    cols: Indices
    layers: Indices
    block: Indices


def estimate(
    kind: str, shape: tuple[int, int], dtype: np.dtype[Any], grids: Candidates, machine: Machine
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The seconds, and the bytes of panels that a rank holds at once."""
    pr, pc, layers, block = (side.astype(np.float64) for side in grids)
    m, n = (float(max(1, side)) for side in shape)
    k = min(m, n)
    nb = np.minimum(block, k)
    steps = np.ceil(k / nb)
    pivoting = kind == "lu"
    # The rank with the most blocks sets the pace: its share is half a block above the mean.
    height = np.minimum(m, m / pr + nb * (1 - 1 / pr) / 2)
    width = np.minimum(n, n / pc + nb * (1 - 1 / pc) / 2)
    column_entries, row_entries = m * k - k * k / 2, n * k - k * k / 2  # in all the panels
    products = (m * n * k - (m + n) * k * k / 2 + k**3 / 3) / (1 if pivoting else 2)
    rate = machine.products_per_second(dtype)

    updates = products * (height / m) * (width / n) / layers / rate
    updates *= gemm_slowdown(height / 2, width / 2, nb / layers)
    # A tournament eliminates in a panel twice.
    passes = 1 + pivoting * (pr * layers > 1)
    column_work = passes * PANEL_SLOWDOWN * column_entries * nb / 2 / rate
    row_work = pivoting * PANEL_SLOWDOWN * row_entries * nb / 2 / rate
    # Look-ahead hides the chain of panels behind the updates, until they get too short.
    chain = column_work / (pr * layers)
    balanced = updates + (column_work + row_work) / (pr * pc * layers)
    computing = np.hypot(balanced, chain * np.sqrt(1 - 1 / pc))

    # What a rank receives, and what the ranks of a panel send while the others wait for it.
    left = column_entries / (pr * layers) * (pc - 1 / layers) / pc
    right = row_entries / (pc * layers) * (pr - 1 / layers) / pr
    sums = (column_entries + pivoting * row_entries) * (layers - 1) / (pr * pc * layers)
    fan_out = column_entries / (pr * layers) * (pc + layers - 2)
    pivot_rows = pivoting * row_entries * (2 - 2 / (pr * layers)) / (pr * pc * layers)
    entries = left + right + sums + pivot_rows + fan_out / np.sqrt(pc * pr)
    moving = dtype.itemsize * (
        entries / machine.link_bytes_per_second
        + (layers > 1) * height * width / COPY_BYTES_PER_SECOND
    )
    overhead = steps * (
        STEP_SECONDS
        + (pr + pc + 2 * layers - 4) * 3 * MESSAGE_SECONDS
        + pivoting * ((pr > 1) * PIVOT_PLANNING_SECONDS + np.log2(pr * layers) * STEP_SECONDS)
    )

    # Two steps' panels, each as it is solved and as the updates get it, and a tournament's scratch.
    tall, wide = np.minimum(m, np.ceil(m / nb / pr) * nb), np.minimum(n, np.ceil(n / nb / pc) * nb)
    solving = tall * (layers > 1) + wide * (pivoting & (pr * layers > 1))
    scratch = pivoting * (tall + (passes > 1) * 3 * FAN_IN * nb)
    panel_entries = nb * (2 * (tall + wide) / layers + solving + scratch + 2 * nb)
    return computing + moving + overhead, panel_entries * dtype.itemsize
