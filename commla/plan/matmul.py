"""The plan for a product: its grid, who takes which place in it, and its rounds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import Grid, GridShape, grid_shapes
from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.overlap import overlap
from commla.layout.owners import Owners
from commla.plan.machine import (
    COPY_BYTES_PER_SECOND,
    MESSAGE_SECONDS,
    Machine,
    NoRoomError,
    gemm_slowdown,
)
from commla.plan.placement import place
from commla.plan.volume import held_entries, kept_entries

SHORTLIST = 4  # grids that get an exact cost, besides those that leave an operand in place
SEARCH_SECONDS = 1e-3  # a product faster than this isn't worth a search
ROUND_SECONDS = 60e-6
MIN_TILE = 16


class Product(NamedTuple):
    """C = A B, where `c` is None if the plan may choose the result's layout."""

    a: Layout
    b: Layout
    c: Layout | None
    dtype: np.dtype[Any]
    converted: tuple[bool, ...] = (False, False, False)  # which need a cast or conjugation


class Round(NamedTuple):
    """One local GEMM on every rank: where its operands and its result lie."""

    a: Layout
    b: Layout
    c: Layout
    rows: slice  # the tile within a rank's whole share of C
    cols: slice
    first: bool  # along k
    last: bool


@dataclass(frozen=True)
class MatmulPlan:
    grid: Grid
    axes: tuple[Axis, Axis, Axis]  # m, n and k over the grid's three sides
    tile: tuple[int, int, int]  # the most of its m, n and k that a rank takes in one round
    result: Layout
    direct: bool  # GEMM writes straight into the result
    seconds: float
    total_bytes: int
    workspace_bytes: int

    def rounds(self) -> Iterator[Round]:
        row_tiles, col_tiles, k_tiles = map(_windows, self.axes, self.tile)
        for (rows, m), (cols, n), (inner, k) in product(row_tiles, col_tiles, k_tiles):
            m_axis, n_axis, k_axis = m.window(*rows), n.window(*cols), k.window(*inner)
            yield Round(
                *_operands(self.grid, m_axis, n_axis, k_axis),
                slice(*rows),
                slice(*cols),
                first=inner == k_tiles[0][0],
                last=inner == k_tiles[-1][0],
            )

    def __str__(self) -> str:
        return (
            f"matmul on a {' x '.join(map(str, self.grid.shape))} grid in rounds of "
            f"{' x '.join(map(str, self.tile))}: {self.total_bytes / 1e6:.1f} MB moved, "
            f"{self.workspace_bytes / 1e6:.1f} MB of workspace a rank"
        )


def _windows(axis: Axis, size: int) -> list[tuple[tuple[int, int], Axis]]:
    return [((start, start + size), axis) for start in range(0, max(axis.sizes), size)]


def _operands(grid: Grid, m: Axis, n: Axis, k: Axis) -> tuple[Layout, Layout, Layout]:
    return Layout(m, k, grid.left), Layout(k, n, grid.right), Layout(m, n, grid.sums)


@memoized(lambda plan: 4 * plan.grid.ranks.nbytes)
def plan_matmul(job: Product, machine: Machine, shape: GridShape | None) -> MatmulPlan:
    """The fastest plan within the memory limit, on a grid of `shape` if one is given."""
    plans = [] if shape else [_costed(job, machine, *candidate) for candidate in _staying(job)]

    def best() -> MatmulPlan:
        return min(plans, key=lambda p: (max(p.workspace_bytes, machine.memory_limit), p.seconds))

    def could_gain(estimate: float) -> bool:
        if not plans or best().workspace_bytes > machine.memory_limit:
            return True
        return best().seconds > max(1.02 * estimate, estimate + SEARCH_SECONDS)

    if could_gain(0):
        for estimate, sides in [(0.0, shape)] if shape else _shortlist(job, machine):
            for axes in _aligned_axes(job, sides):
                if could_gain(estimate):
                    plans.append(_costed(job, machine, _placed(job, machine, axes), axes))
    if best().workspace_bytes > machine.memory_limit:
        raise NoRoomError(best().workspace_bytes)
    return best()


Axes = tuple[Axis, Axis, Axis]


def _staying(job: Product) -> Iterator[tuple[Grid, Axes]]:
    """The grids on which C, A or B is used where it lies."""
    a, b, c = job.a, job.b, job.c
    m, n, k = (Axis.even(extent, 1) for extent in (a.shape[0], b.shape[1], a.shape[1]))
    options = [
        (a.ranks[:, None, :], (a.rows, n, a.cols)),
        (b.ranks.T[None], (m, b.cols, b.rows)),
    ]
    if c is not None:
        options.insert(0, (c.ranks[:, :, None], (c.rows, c.cols, k)))
    for ranks, axes in options:
        if len(np.unique(ranks)) == ranks.size:
            yield Grid(ranks), axes


def _shortlist(job: Product, machine: Machine) -> list[tuple[float, GridShape]]:
    """The best grids with a floor for their time, as if each rank held 1/P of what it needs."""
    (m, k), n = job.a.shape, job.b.shape[1]
    shapes = _all_shapes(machine.ranks)
    shapes = (
        np.unique(np.minimum(shapes, [m, n, k]), axis=0) if min(m, n, k) < machine.ranks else shapes
    )
    pm, pn, pk = shapes.T
    lm, ln, lk = -(-np.array([[m], [n], [k]], np.float64) // shapes.T)
    entries = lm * lk * (1 - 1 / pn) + lk * ln * (1 - 1 / pm) + lm * ln * (1 - 1 / pk)
    seconds = (
        lm * ln * lk * gemm_slowdown(lm, ln, lk) / machine.products_per_second(job.dtype)
        + entries * job.dtype.itemsize / machine.link_bytes_per_second
        + (pm + pn + pk - 3) * MESSAGE_SECONDS
    )
    best = seconds.argsort(kind="stable")[:SHORTLIST]
    return [(float(seconds[i]), (int(pm[i]), int(pn[i]), int(pk[i]))) for i in best]


@memoized(lambda shapes: shapes.nbytes)
def _all_shapes(ranks: int) -> Any:
    return np.array(list(grid_shapes(ranks)))


def _aligned_axes(job: Product, shape: GridShape) -> Iterator[Axes]:
    """Ways to split m, n and k that follow the operands' own splits, where the counts allow."""
    a, b, c = job.a, job.b, job.c
    givens = (
        [a.rows, *([c.rows] if c else [])],
        [b.cols, *([c.cols] if c else [])],
        [a.cols, b.rows],
    )
    choices = []
    for count, axes in zip(shape, givens, strict=True):
        even = Axis.even(axes[0].extent, count)
        aligned = [
            axis.regrouped(count)
            for axis in axes
            if axis.count > 1 and (axis.count % count == 0 or count % axis.count == 0)
        ]
        if not aligned or min(max(axis.sizes) for axis in aligned) > 1.02 * even.sizes[0]:
            aligned.append(even)
        choices.append(list(dict.fromkeys(aligned)))
    return product(choices[0], choices[1], choices[2])


def _placed(job: Product, machine: Machine, axes: Axes) -> Grid:
    def transfers(grid: Grid) -> list[tuple[Layout, Layout]]:
        pairs = zip(job[:3], _operands(grid, *axes), strict=True)
        return [(caller, working) for caller, working in pairs if caller is not None]

    return place((axes[0].count, axes[1].count, axes[2].count), transfers, machine.ranks)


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


def _costed(job: Product, machine: Machine, grid: Grid, axes: Axes) -> MatmulPlan:
    """The plan on one grid, with the fastest tile that fits, or else the smallest."""
    result = job.c or _cheapest_result(grid, *axes[:2])
    working = _operands(grid, *axes)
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
