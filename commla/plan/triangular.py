"""The plan for a triangular solve: where its right-hand side lies, and its diagonal blocks."""

from typing import Any, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.owners import Owners
from commla.plan.machine import Machine, NoRoomError
from commla.plan.volume import held_entries

MIN_BLOCK, BLOCKS = 16, (128, 256, 512)
SLICES = 16
MAX_COPY = 128 << 20  # beyond which slices do as well, without the memory
BLOCK_SECONDS = 150e-6  # Python's time for a diagonal block, and for the product after it
SOLVE_SLOWDOWN = 1.4  # of a diagonal block's flops, against GEMM's


class SolvePlan(NamedTuple):
    layout: Layout  # of the right-hand side while it is solved
    copy_bytes: int  # that this takes on a rank, if it is not the caller's
    block: int  # the largest triangle that is gathered
    spares_bytes: bool = False
    parts: int = 2  # of which each level of the recursion splits off one

    def split(self, n: int, lower: bool) -> tuple[slice, slice]:
        """The rows that the others depend on, and those others."""
        blocks = -(-n // self.block)
        leading = -(-blocks // self.parts)
        at = (leading if lower else blocks - leading) * self.block
        return (slice(0, at), slice(at, n)) if lower else (slice(at, n), slice(0, at))


@memoized()
def plan_solve(rhs: Layout, dtype: np.dtype[Any], copies: int, machine: Machine) -> SolvePlan:
    """One rank would need so many `copies` of the triangle to give all of it to one kernel."""
    (n, columns), (pr, pc) = rhs.shape, rhs.grid
    fits = copies * n * n * dtype.itemsize <= max(0, machine.memory_limit)
    if machine.ranks == 1 and rhs.grid == (1, 1) and fits:
        return SolvePlan(rhs, 0, n)
    # Ranks that own whole columns exchange none of them, but each needs all n^2 / 2 of the
    # triangle. That pays when it is no more than twice a rank's share of the right-hand side.
    copy_bytes = 0
    if pr > 1 and n * pr * pc <= 4 * columns:
        by_columns = _whole_columns(rhs, pr)
        nbytes = int(held_entries(by_columns, 0).max()) * dtype.itemsize
        if 2 * nbytes <= machine.memory_limit and (nbytes <= MAX_COPY or machine.spares_bytes):
            rhs, copy_bytes = by_columns, nbytes
    ranks, block_cols = machine.ranks, rhs.cols.count - rhs.cols.sizes.count(0)

    def seconds(block: int) -> float:
        """For each row of the triangle, beyond what its flops would take in a product."""
        solvers = block_cols * _ways(block, max(rhs.cols.sizes), rhs.grid[0], machine.spares_bytes)
        gathering = block * dtype.itemsize / 2 / machine.copy_bytes_per_second
        solving = block * columns / 2 * (SOLVE_SLOWDOWN / solvers - 1 / ranks)
        return BLOCK_SECONDS / block + gathering + solving / machine.products_per_second(dtype)

    block = min(BLOCKS, key=seconds)
    widths = held_entries(Layout(Axis.consecutive((1,) * rhs.grid[0]), rhs.cols, rhs.owners), 0)

    def workspace(block: int) -> float:
        return copy_bytes + min(block, n) * (2 * min(block, n) + widths.max()) * dtype.itemsize

    while workspace(block) > machine.memory_limit:
        if block == MIN_BLOCK:
            raise NoRoomError(workspace(block))
        block //= 2
    # Where solved rows travel, halving sends them again at every level, and thin slices once.
    rows_travel = rhs.grid[0] > 1 and columns >= BLOCKS[-1] and not machine.spares_bytes
    return SolvePlan(rhs, copy_bytes, block, machine.spares_bytes, SLICES if rows_travel else 2)


@memoized()
def block_row_solvers(rhs: Layout, spares_bytes: bool) -> Layout:
    """A block row with whole columns, spread down the grid."""
    return _whole_columns(rhs, _ways(rhs.shape[0], max(rhs.cols.sizes), rhs.grid[0], spares_bytes))


def _ways(height: int, width: int, grid_rows: int, spares_bytes: bool) -> int:
    """Each solver needs the diagonal block, so where bytes matter it gets no less to solve."""
    return max(1, min(grid_rows, width // height if spares_bytes else 4 * width // height))


def _whole_columns(rhs: Layout, ways: int) -> Layout:
    """Each grid column's columns, dealt to `ways` of its ranks, from the first row's owner on."""
    pr, pc = rhs.grid
    ranks = rhs.ranks[(rhs.rows.parts[0] + np.arange(ways)) % pr].T.reshape(1, -1)
    return Layout(Axis.even(rhs.shape[0], 1), rhs.cols.regrouped(pc * ways), Owners(ranks))
