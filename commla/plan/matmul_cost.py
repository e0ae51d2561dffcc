"""The cost of a product on one grid, and the size of its rounds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import Grid
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.overlap import overlap
from commla.layout.owners import Owners
from commla.plan.machine import (
    COPY_BYTES_PER_SECOND,
    MESSAGE_SECONDS,
    Machine,
    gemm_slowdown,
)
from commla.plan.matmul import Axes, MatmulPlan, Product, working_layouts
from commla.plan.volume import held_entries, kept_entries

ROUND_SECONDS = 60e-6  # Python's time for one round
MIN_TILE = 16


def _cheapest_result(grid: Grid, m: Axis, n: Axis) -> Layout:
    """Each layer keeps a share of the sum's longer side."""
    pm, pn, pk = grid.shape
    if max(n.sizes) >= max(m.sizes):
        return Layout(m, n.regrouped(pn * pk), Owners(grid.ranks.reshape(pm, pn * pk)))
    return Layout(m.regrouped(pm * pk), n, Owners(grid.ranks.swapaxes(1, 2).reshape(pm * pk, pn)))


class _Flow(NamedTuple):
    """The cost of one pass of an operand between the caller's layout and the grid."""

    seconds: float
    latency: float
    total_bytes: float
    buffered: bool


def _flow(
    caller: Layout, working: Layout, converted: bool, job: Product, machine: Machine
) -> _Flow:
    needed, kept = (
        held_entries(working, machine.ranks),
        kept_entries(caller, working, machine.ranks),
    )
    served = held_entries(caller, machine.ranks) * working.owners.depth - kept
    busiest = max((needed - kept).max(), served.max())
    rows, cols = overlap(caller.rows, working.rows), overlap(caller.cols, working.cols)
    buffered = bool(converted or busiest or not (rows.slices_suffice and cols.slices_suffice))
    peers = np.bincount(rows.targets).max() * np.bincount(cols.targets).max() if busiest else 0
    itemsize = job.dtype.itemsize
    return _Flow(
        itemsize * busiest / machine.link_bytes_per_second
        + itemsize * buffered * kept.max() / COPY_BYTES_PER_SECOND,
        peers * MESSAGE_SECONDS,
        itemsize * (needed - kept).sum(),
        buffered,
    )


def costed_plan(job: Product, machine: Machine, grid: Grid, axes: Axes) -> MatmulPlan:
    """The plan on one grid, with the fastest tile that fits, or else the smallest."""
    result = job.c or _cheapest_result(grid, *axes[:2])
    working = working_layouts(grid, *axes)
    a, b, c = (
        _flow(caller, layout, converted, job, machine)
        for caller, layout, converted in zip(
            (job.a, job.b, result), working, job.converted, strict=True
        )
    )
    direct = working[2] == result and not job.converted[2]

    # Every way to cut a rank's m, n and k into tiles at once, one along each array dimension.
    sizes = [max(axis.sizes) for axis in axes]
    tm, tn, tk = np.ix_(*map(_tile_sizes, sizes))
    cuts_m, cuts_n, cuts_k = (
        -(-size // tile) for size, tile in zip(sizes, (tm, tn, tk), strict=True)
    )
    rounds = cuts_m * cuts_n * cuts_k
    # An operand is fetched again for each tile of C, unless the last round's serves.
    a_passes = np.where(cuts_k > 1, cuts_n, 1)
    b_passes = np.where(cuts_k * cuts_n > 1, cuts_m, 1)
    # This round's operands and the next one's; BLAS may need a conjugated copy too.
    a_copies = a.buffered * (1 + (cuts_m * cuts_k > 1) + job.converted[0])
    b_copies = b.buffered * (1 + (cuts_n * cuts_k > 1) + job.converted[1])
    workspace = job.dtype.itemsize * (
        a_copies * tm * tk + b_copies * tk * tn + (not direct) * tm * tn
    )
    fetching = a.seconds * a_passes + b.seconds * b_passes
    seconds = (
        np.prod(sizes, dtype=np.float64)
        * gemm_slowdown(tm, tn, tk)
        / machine.products_per_second(job.dtype)
        + fetching
        + (not direct) * (c.seconds + c.latency * cuts_m * cuts_n)
        + rounds * (ROUND_SECONDS + a.latency + b.latency)
        + workspace / COPY_BYTES_PER_SECOND  # fresh pages, and a cold cache
    )
    fits = workspace <= max(machine.memory_limit, workspace.min())
    at = np.unravel_index(np.where(fits, seconds, np.inf).argmin(), seconds.shape)

    def chosen(values: Any) -> Any:
        return np.broadcast_to(values, seconds.shape)[at]

    return MatmulPlan(
        grid,
        axes,
        (int(chosen(tm)), int(chosen(tn)), int(chosen(tk))),
        result,
        direct,
        float(chosen(seconds)),
        int(chosen(a.total_bytes * a_passes + b.total_bytes * b_passes) + c.total_bytes),
        int(chosen(workspace)),
    )


@memoized()
def _tile_sizes(size: int) -> Any:
    """`size` cut into 1, 2, 3, 4, 6, 8, 12 ... equal tiles, each a multiple of MIN_TILE."""
    cuts = np.outer(2.0 ** np.arange(size.bit_length()), [1, 1.5]).ravel().round()
    return np.unique(np.minimum(size, np.ceil(size / cuts / MIN_TILE) * MIN_TILE))[::-1]
