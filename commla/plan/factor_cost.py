"""The time and the workspace of a factorization, for all candidate grids at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.layout.axis import Indices
from commla.plan.machine import Machine
from commla.plan.staircase import stair_side
from commla.plan.tree import FAN_IN

STEP_SECONDS = 200e-6  # Python's time for one panel
CALL_SECONDS = 10e-6  # and for one kernel
PIVOT_PLANNING_SECONDS = 0.6e-3  # a panel's transfers are planned anew if rows are distributed
PANEL_SLOWDOWN = 2.2  # a panel's flops against GEMM's
CACHE_BYTES = 32 << 20  # a larger local matrix comes from memory for every update,
STREAMED_DEPTH = 18  # and an update this thin would then take twice as long
LARGEST_ITEM = 16  # bytes
BATCH_DEPTH = 128  # of an update from several panels; a deeper one is no faster
LAPACK_SIDE = 550  # at which its own factorizations reach half of GEMM's rate


class Candidates(NamedTuple):
    rows: Indices
    cols: Indices
    layers: Indices
    block: Indices
    width: Indices


class Estimates(NamedTuple):
    """For each candidate, without the way in and out."""

    seconds: NDArray[np.float64]  # with no data moving
    moved_bytes: NDArray[np.float64]  # in all
    busiest_bytes: NDArray[np.float64]  # on the critical path
    panel_bytes: NDArray[np.float64]  # that a rank holds at once
    batch: NDArray[np.float64]  # panels in one update


def solver_spread(kind: str, cols: Any, layers: Any, blocks: Any) -> Any:
    """Over how many ranks of a grid row a panel of `blocks` blocks is solved.

    Cholesky uses all that hold a part. LU would pay for more of them with a longer tournament.
    """
    return layers * (np.minimum(cols, blocks) if kind == "cholesky" else 1)


def stair_for(n: int, width: Any, machine: Machine) -> Any:
    """No wider than two panels, and so that what the stairs save is an eighth of the room."""
    affordable = max(2, machine.memory_limit // (8 * LARGEST_ITEM * max(1, n)))
    return np.minimum(2 * width, min(affordable, stair_side(n, machine.grain)))


def estimate(
    kind: str, shape: tuple[int, int], dtype: np.dtype[Any], grids: Candidates, machine: Machine
) -> Estimates:
    pr, pc, layers, block, nb = (side.astype(np.float64) for side in grids)
    m, n = (float(max(1, side)) for side in shape)
    k = min(m, n)
    ranks, pivoting, rate = pr * pc * layers, kind == "lu", machine.products_per_second(dtype)
    holders = layers * np.minimum(pc, nb / block)  # of a row of a panel
    solvers = pr * solver_spread(kind, pc, layers, nb / block)
    nb = np.minimum(nb, k)
    steps = np.ceil(k / nb)
    # The rank with the most blocks sets the pace; in a triangle, long and short columns even out.
    height = np.minimum(m, m / pr + 0.75 * block * (1 - 1 / pr))
    width = np.minimum(n, n / pc + 0.75 * pivoting * block * (1 - 1 / pc))
    column_entries, row_entries = m * k - k * k / 2, n * k - k * k / 2  # in all the panels
    products = (m * n * k - (m + n) * k * k / 2 + k**3 / 3) / (1 if pivoting else 2)
    tall = np.minimum(m, np.ceil(m / block / pr) * block)
    wide = np.minimum(n, np.ceil(n / block / pc) * block)
    # Narrow panels that are factored where they lie can still make one deep update.
    deep = BATCH_DEPTH * machine.grain
    has_room = 8 * deep * (tall + wide) * dtype.itemsize <= machine.memory_limit
    batch = np.where((holders == 1) & has_room & (not pivoting), np.maximum(1, deep // nb), 1)
    depth = batch * nb / layers

    updates = products * (height / m) * (width / n) / layers / rate
    updates *= machine.gemm_slowdown(height / 2, width / 2, depth)
    is_cached = height * width * dtype.itemsize <= CACHE_BYTES * machine.threads
    updates *= 1 + ~is_cached * (STREAMED_DEPTH / depth) ** 2
    if not pivoting:  # each block column has a step of the staircase, and maybe a diagonal block
        # If panels always start on the same ranks, those always have the tallest steps.
        uneven = np.gcd(grids.width // grids.block, grids.cols) - 1
        diagonal = block * block * nb / layers / rate / pr * (1 + uneven) / 2
        updates += steps * width / block / 2 * (3 * CALL_SECONDS * machine.grain / batch + diagonal)
    passes = 1 + pivoting * (solvers > 1)  # a tournament eliminates in a panel twice
    column_work = passes * PANEL_SLOWDOWN * column_entries * nb / 2 / rate
    row_work = pivoting * PANEL_SLOWDOWN * row_entries * nb / 2 / rate
    # The updates' flops include the panels', once and at full speed.
    extra = (column_work + row_work) * (1 - 1 / PANEL_SLOWDOWN / passes) / ranks
    # Look-ahead hides the chain of panels behind the updates, until they get too short.
    chain = column_work * (1 / solvers - 1 / ranks) + steps * nb**3 * (ranks > 1) / rate
    computing = np.hypot(updates + extra, 1.5 * chain)

    # What an average rank receives, and what the others wait for the solvers to send.
    left = column_entries * (pc - 1 / layers)
    right = row_entries * (pr - 1 / layers if pivoting else pr - 1)
    sums = column_entries * (layers - layers / holders + 1 - 1 / layers)
    pivot_rows = pivoting * row_entries * (layers - 1 / pr + (1 - 1 / pr / layers))
    diagonals = k * nb * (np.minimum(solvers, np.maximum(pr, m / nb / 8)) - 1 + pivoting * (pc - 1))
    moved = left + right + sums + pivot_rows + (1 + pivoting) * diagonals
    busiest = moved / ranks + left / solvers / ranks**0.5 / 8
    copied = (layers > 1) * height * width + (holders > 1) * 3 * column_entries / ranks
    overhead = steps * (
        STEP_SECONDS
        + (pr + pc + 2 * holders - 4) * 3 * machine.message_seconds
        + pivoting * ((pr > 1) * PIVOT_PLANNING_SECONDS + np.log2(solvers) * STEP_SECONDS)
    )

    # Two steps' panels as the updates get them, one as it is solved, and a copy of that one.
    solving = tall * (holders > 1) + wide * (pivoting & (pr * layers > 1))
    scratch = tall + (passes > 1) * 3 * FAN_IN * nb
    panel_entries = 2 * (tall + wide) * depth + nb * (solving + scratch + 2 * nb)
    panel_entries += (not pivoting) * stair_for(shape[0], nb, machine) * np.minimum(tall, wide)
    seconds = computing + overhead + copied * dtype.itemsize / machine.copy_bytes_per_second
    is_lapacks = (ranks == 1) & (block >= max(m, n)) & (not machine.gpu)
    lapack_slowdown = 1 + LAPACK_SIDE / k / machine.threads**2
    seconds = np.where(is_lapacks, products * lapack_slowdown / rate + STEP_SECONDS / 2, seconds)
    panel_entries = np.where(is_lapacks, 0, panel_entries)
    moved, busiest, panels = (x * dtype.itemsize for x in (moved, busiest, panel_entries))
    return Estimates(seconds, moved, busiest, panels, batch)
