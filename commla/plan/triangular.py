"""The diagonal blocks of a triangular solve: how large they are, and who solves with them."""

from typing import Any

import numpy as np

from commla.layout.axis import Axis
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.owners import Owners
from commla.plan.machine import Machine, NoRoomError
from commla.plan.volume import held_entries

MIN_BLOCK, FEW_COLUMNS_BLOCK, MAX_BLOCK = 16, 256, 512


@memoized()
def solve_block(rhs: Layout, dtype: np.dtype[Any], machine: Machine) -> int:
    """The largest useful block whose triangle and block row fit in the memory limit."""
    n, columns = rhs.shape
    if machine.ranks == 1 and rhs.grid == (1, 1):
        return max(n, 1)
    # With few columns the time goes into gathering the diagonal blocks, n * block entries in all.
    block = FEW_COLUMNS_BLOCK if columns < MAX_BLOCK else MAX_BLOCK
    widths = held_entries(Layout(Axis.consecutive((1,) * rhs.grid[0]), rhs.cols, rhs.owners), 0)

    def workspace(block: int) -> float:
        return float(min(block, n) * (2 * min(block, n) + widths.max()) * dtype.itemsize)

    while workspace(block) > machine.memory_limit:
        if block == MIN_BLOCK:
            raise NoRoomError(workspace(block))
        block //= 2
    return block


@memoized()
def block_row_solvers(rhs: Layout) -> Layout:
    """A block row with whole columns, spread down the grid in shares no narrower than tall."""
    (height, width), (pr, pc) = rhs.shape, rhs.grid
    ways = max(1, min(pr, width // (pc * height)))
    ranks = rhs.ranks[(rhs.rows.parts[0] + np.arange(ways)) % pr].T.reshape(1, -1)
    return Layout(Axis.even(height, 1), rhs.cols.regrouped(pc * ways), Owners(ranks))
