"""The cost of a product on one grid, and the size of its rounds.

Compiled, so that a first call doesn't wait for its plan.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import cython
import numpy as np
from cython import bint, cfunc
from cython.cimports.libc.math import INFINITY, ceil, rint, sqrt

from commla.layout.grid import Grid, GridShape, grid_shapes
from commla.layout.layout import Layout
from commla.tuning.flow import flow
from commla.tuning.machine import FRESH_SLOWDOWN, Machine, margin, score
from commla.tuning.matmul import Axes, MatmulPlan, Product, node_sums, shared_out, working_layouts

ROUND_SECONDS = 25e-6  # Python's time for one round
MIN_TILE = 16
PACKING, PASS = 16, 3  # in multiply-adds: of an entry of A or B, and over one of C
GEMM_DEPTH = cython.declare(
    cython.double, 512
)  # BLAS cuts k into such pieces, so more gains nothing
SHORTLIST = 6  # grids that get an exact cost, besides those that leave an operand in place


class _Pass(NamedTuple):
    """The cost of moving an operand once between the caller's layout and the grid."""

    seconds: float
    latency: float
    total_bytes: float
    buffered: bool


@cython.ccall
def gemm_slowdown(m: float, n: float, k: float, grain: float) -> float:
    """An m x n x k GEMM's time over its flops': it also packs A and B and passes over C."""
    return 1 + grain * (PACKING / m + PACKING / n + PASS / min(k, GEMM_DEPTH * grain))


def ranked_shapes(
    extents: tuple[int, int, int], dtype: np.dtype[Any], machine: Machine
) -> list[tuple[float, GridShape]]:
    """The best grids for m, n and k, each after its time if the operands lay ideally for it."""
    m: float = extents[0]
    n: float = extents[1]
    k: float = extents[2]
    rate: float = machine.products_per_second(dtype)
    entry_seconds: float = dtype.itemsize / machine.link_bytes_per_second
    message_seconds: float = machine.message_seconds
    room: float = max(1, machine.memory_limit) / dtype.itemsize / 2
    grain: float = machine.grain
    costs = {}
    pm: float
    pn: float
    pk: float
    for pm, pn, pk in grid_shapes(machine.ranks).tolist():
        pm, pn, pk = min(pm, m), min(pn, n), min(pk, k)
        lm, ln, lk = ceil(m / pm), ceil(n / pn), ceil(k / pk)
        entries = lm * lk * (1 - 1 / pn) + lk * ln * (1 - 1 / pm) + lm * ln * (1 - 1 / pk)
        if pk > 1:  # with too little memory for its tile of C, a rank fetches the operands again
            entries = max(entries, 2 * lm * ln * lk / sqrt(room))
        seconds = lm * ln * lk * gemm_slowdown(lm, ln, lk, grain) / rate
        seconds += entries * entry_seconds + (pm + pn + pk - 3) * message_seconds
        costs[int(pm), int(pn), int(pk)] = seconds, entries * pm * pn * pk
    near = machine.spares_bytes * margin(machine) * min(costs.values())[0]
    ranking = sorted(
        [
            (score(*cost) if cost[0] <= near else INFINITY, cost[0], shape)
            for shape, cost in costs.items()
        ]
    )
    return [entry[1:] for entry in ranking[:SHORTLIST]]


def _pass(source: Layout, target: Layout, converted: bool, job: Product, machine: Machine) -> _Pass:
    if source == target and not converted:
        return _Pass(0, 0, 0, False)
    moved, itemsize = flow(source, target, machine.topology), job.dtype.itemsize
    buffered = converted or not moved.is_in_place
    copying = buffered * moved.most_kept / machine.copy_bytes_per_second
    latency = moved.partners * machine.message_seconds
    return _Pass(
        itemsize * (moved.seconds_per_byte + copying), latency, itemsize * moved.total, buffered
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
            c = _Pass._make([x + y for x, y in zip(inner, outer, strict=True)])
            c_copies, sums_in_nodes = 1 + sums.grid[1] / halfway.grid[1], True
    sides = axes[0].longest, axes[1].longest, axes[2].longest
    tile, passes, seconds, workspace = _best_tile(*sides, a, b, c, c_copies, job, machine)
    total = a.total_bytes * passes[0] + b.total_bytes * passes[1] + c.total_bytes
    return MatmulPlan(
        grid, axes, tile, result, direct, sums_in_nodes, passes, seconds, int(total), workspace
    )


def _best_tile(
    m: float,
    n: float,
    k: float,
    a: _Pass,
    b: _Pass,
    c: _Pass,
    c_copies: float,
    job: Product,
    machine: Machine,
) -> tuple[tuple[int, int, int], tuple[int, int], float, int]:
    """Of all ways to cut a rank's m, n and k: the tile, A's and B's passes, seconds and bytes."""
    size: float = job.dtype.itemsize
    limit: float = machine.memory_limit
    flops: float = m * n * k / machine.products_per_second(job.dtype)
    fresh_rate: float = machine.copy_bytes_per_second / FRESH_SLOWDOWN
    a_seconds: float = a.seconds
    b_seconds: float = b.seconds
    c_seconds: float = c.seconds
    c_latency: float = c.latency
    round_seconds: float = ROUND_SECONDS
    a_latency: float = a.latency
    b_latency: float = b.latency
    # A partner that holds only so many blocks of k has something to send in no more rounds.
    a_blocks: float = len(job.a.cols.parts) / job.a.cols.count
    b_blocks: float = len(job.b.rows.parts) / job.b.rows.count
    a_parts: float = job.a.cols.count
    b_parts: float = job.b.rows.count
    a_buffered: bint = a.buffered
    b_buffered: bint = b.buffered
    a_converted: bint = job.converted[0]
    b_converted: bint = job.converted[1]
    grain: float = machine.grain
    best: Any = None
    least_seconds, least_excess = INFINITY, INFINITY
    row_tiles, col_tiles, k_tiles = _tile_sizes(m), _tile_sizes(n), _tile_sizes(k)
    tm: float
    tn: float
    tk: float
    for tm in row_tiles:
        for tn in col_tiles:
            cuts_m, cuts_n = ceil(m / tm), ceil(n / tn)
            for tk in k_tiles:
                cuts_k = ceil(k / tk)
                if (
                    least_excess == 0
                    and flops + cuts_m * cuts_n * cuts_k * round_seconds > least_seconds
                ):
                    break
                # An operand is fetched again for each tile of C, unless the last round's serves.
                a_passes = cuts_n if cuts_k > 1 else 1.0
                b_passes = cuts_m if cuts_k * cuts_n > 1 else 1.0
                # This round's operands and the next one's; BLAS may need a conjugated copy too.
                a_copies = (
                    (2.0 if cuts_m * cuts_k > 1 else 1.0) + a_converted if a_buffered else 0.0
                )
                b_copies = (
                    (2.0 if cuts_n * cuts_k > 1 else 1.0) + b_converted if b_buffered else 0.0
                )
                workspace = size * (a_copies * tm * tk + b_copies * tk * tn + c_copies * tm * tn)
                latency = a_latency * min(cuts_k, max(a_blocks, cuts_k / a_parts))
                latency += b_latency * min(cuts_k, max(b_blocks, cuts_k / b_parts))
                seconds = (
                    flops * gemm_slowdown(tm, tn, tk, grain)
                    + (a_seconds * a_passes + b_seconds * b_passes)
                    + (c_seconds + c_latency * cuts_m * cuts_n)
                    + cuts_m * cuts_n * (cuts_k * round_seconds + latency)
                    + workspace / fresh_rate
                )
                excess = max(0.0, workspace - limit)
                if excess < least_excess or (excess == least_excess and seconds < least_seconds):
                    least_seconds, least_excess = seconds, excess
                    tile = int(tm), int(tn), int(tk)
                    best = tile, (int(a_passes), int(b_passes)), seconds, int(workspace)
    return best


@cfunc
def _tile_sizes(size: float) -> list:
    """`size` cut into 1, 2, 3, 4, 6, 8, 12 ... equal tiles, each a multiple of MIN_TILE."""
    sizes, power, unit = [size], 1.0, cython.cast(cython.double, MIN_TILE)
    while sizes[-1] > unit:
        for cuts in rint(1.5 * power), 2 * power:
            if (tile := ceil(size / cuts / unit) * unit) < sizes[-1]:
                sizes.append(tile)
        power *= 2
    return sizes
