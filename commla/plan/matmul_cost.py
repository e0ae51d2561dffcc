"""The cost of a product on one grid, and the size of its rounds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from commla.layout.grid import Grid
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.overlap import overlap
from commla.plan.flow import flow
from commla.plan.machine import Machine
from commla.plan.matmul import Axes, MatmulPlan, Product, node_sums, shared_out, working_layouts

ROUND_SECONDS = 60e-6  # Python's time for one round
MIN_TILE = 16


class _Pass(NamedTuple):
    """The cost of moving an operand once between the caller's layout and the grid."""

    seconds: float
    latency: float
    total_bytes: float
    buffered: bool


def _pass(source: Layout, target: Layout, converted: bool, job: Product, machine: Machine) -> _Pass:
    moved, itemsize = flow(source, target, machine.topology), job.dtype.itemsize
    rows, cols = overlap(source.rows, target.rows), overlap(source.cols, target.cols)
    total = moved.by_distance.sum()
    buffered = bool(converted or total or not (rows.slices_suffice and cols.slices_suffice))
    partners = moved.partners / max(
        1, min(moved.sent.astype(bool).sum(), moved.received.astype(bool).sum())
    )
    return _Pass(
        itemsize
        * (moved.seconds_per_byte + buffered * moved.kept.max() / machine.copy_bytes_per_second),
        partners * machine.message_seconds,
        itemsize * total,
        buffered,
    )


def costed_plan(job: Product, machine: Machine, grid: Grid, axes: Axes) -> MatmulPlan:
    """The plan on one grid, with the fastest tile that fits, or else the smallest."""
    left, right, sums = working_layouts(grid, *axes)
    result = job.c or shared_out(sums)
    direct = sums == result and not job.converted[2]
    a = _pass(job.a, left, job.converted[0], job, machine)
    b = _pass(job.b, right, job.converted[1], job, machine)
    c = _pass(sums, result, job.converted[2], job, machine)
    c_copies, sums_in_nodes = float(not direct), False
    if not machine.topology.is_flat and (halfway := node_sums(sums, machine.topology)) != sums:
        inner = _pass(sums, halfway, True, job, machine)
        outer = _pass(halfway, result, True, job, machine)
        if inner.seconds + outer.seconds < c.seconds:
            c = _Pass(*np.add(inner, outer))
            c_copies, sums_in_nodes = 1 + sums.grid[1] / halfway.grid[1], True

    # Every way to cut a rank's m, n and k into tiles at once, one along each array dimension.
    m, n, k = (max(axis.sizes) for axis in axes)
    tm, tn, tk = np.ix_(_tile_sizes(m), _tile_sizes(n), _tile_sizes(k))
    cuts_m, cuts_n, cuts_k = np.ceil(m / tm), np.ceil(n / tn), np.ceil(k / tk)
    # An operand is fetched again for each tile of C, unless the last round's serves.
    a_passes = np.where(cuts_k > 1, cuts_n, 1)
    b_passes = np.where(cuts_k * cuts_n > 1, cuts_m, 1)
    # This round's operands and the next one's; BLAS may need a conjugated copy too.
    a_copies = a.buffered * (1 + (cuts_m * cuts_k > 1) + job.converted[0])
    b_copies = b.buffered * (1 + (cuts_n * cuts_k > 1) + job.converted[1])
    workspace = job.dtype.itemsize * (a_copies * tm * tk + b_copies * tk * tn + c_copies * tm * tn)
    seconds = (
        float(m * n * k)
        * machine.gemm_slowdown(tm, tn, tk)
        / machine.products_per_second(job.dtype)
        + (a.seconds * a_passes + b.seconds * b_passes)
        + (not direct) * (c.seconds + c.latency * cuts_m * cuts_n)
        + cuts_m * cuts_n * cuts_k * (ROUND_SECONDS + a.latency + b.latency)
        + workspace / machine.copy_bytes_per_second  # fresh pages, and a cold cache
    )
    fits = workspace <= max(machine.memory_limit, workspace.min())
    at = np.unravel_index(np.where(fits, seconds, np.inf).argmin(), seconds.shape)

    def chosen(values: Any) -> int:
        return int(np.broadcast_to(values, seconds.shape)[at])

    return MatmulPlan(
        grid=grid,
        axes=axes,
        tile=(chosen(tm), chosen(tn), chosen(tk)),
        result=result,
        direct=direct,
        sums_in_nodes=sums_in_nodes,
        passes=(chosen(a_passes), chosen(b_passes)),
        seconds=float(seconds[at]),
        total_bytes=chosen(a.total_bytes * a_passes + b.total_bytes * b_passes + c.total_bytes),
        workspace_bytes=chosen(workspace),
    )


@memoized()
def _tile_sizes(size: int) -> Any:
    """`size` cut into 1, 2, 3, 4, 6, 8, 12 ... equal tiles, each a multiple of MIN_TILE."""
    cuts = np.outer(2.0 ** np.arange(size.bit_length()), [1, 1.5]).ravel().round()
    return np.unique(np.minimum(size, np.ceil(size / cuts / MIN_TILE) * MIN_TILE))[::-1]
