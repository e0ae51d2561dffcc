"""The plan for a triangular solve: its grid, and its batches of block rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from commla.layout.axis import Axis, cut_up
from commla.layout.constructors import block_cyclic, default_layout
from commla.layout.grid import Grid
from commla.layout.layout import Layout, Owners
from commla.tuning.factor import tapered
from commla.tuning.machine import Machine
from commla.tuning.matmul_cost import gemm_slowdown

WIDTHS = 64, 128, 256, 512
BLOCK = 128  # of a triangle that is dealt out anew
DIAGONAL_BLOCK = 256  # of one that stays, at the most: the other ranks wait while it is solved
BLOCK_MESSAGES, FETCH_MESSAGES = 3, 12  # Python's time for a block row, and to fetch a panel
SOLVE_SLOWDOWN = 1.4  # of a diagonal block's flops, against GEMM's


class Solve(NamedTuple):
    """B = T^-1 B, or T B."""

    t: Layout
    b: Layout
    dtype: np.dtype[Any]
    is_converted: bool  # the triangle needs a cast
    is_conjugated: bool
    is_inverse: bool
    is_full: bool  # or else B is a trapezoid
    width: int | None  # of the batches, if the user has set it


class Batch(NamedTuple):
    """The rows that are finished between two updates of the others."""

    K: slice
    blocks: list[tuple[slice, int]]  # with their grid row, each after those it needs


class SubstitutionPlan(NamedTuple):
    """The triangle stays where it is."""

    width: int  # of a diagonal block, at the most
    seconds: float
    workspace_bytes: int


class SolvePlan:
    """B2 -= T21 X1 is a product on a grid, where B lies as `work` and T's panels as `left`."""

    def __init__(self, work: Layout, job: Solve) -> None:
        self.grid, self.work = Grid(work.ranks[:, :, None]), work
        self.left = Layout(work.rows, Axis.even(work.shape[0], 1), self.grid.left)
        self.moves_triangle = self.left != job.t or job.is_converted
        self.width = work.shape[0]
        self.is_tapered = False
        self.seconds = 0.0
        self.panel_bytes = self.copy_bytes = 0

    @property
    def workspace_bytes(self) -> int:
        return self.panel_bytes + self.copy_bytes

    def batches(self, lower: bool, downwards: bool) -> list[Batch]:
        """A block lies within one run of the rows."""
        rows = self.work.rows
        spans = [k for run in pairwise(rows.edges.tolist()) for k in cut_up(*run, self.width)]
        groups: list[list[tuple[slice, int]]] = []
        done = room = 0
        for k in spans if downwards else reversed(spans):
            if k.stop - k.start > room:
                groups.append([])
                room = tapered(self.width, done, rows.extent) if self.is_tapered else self.width
            groups[-1].append((k, rows.part_at(k.start)))
            done, room = done + k.stop - k.start, room - (k.stop - k.start)
        for blocks in groups if downwards != lower else ():
            blocks.reverse()
        ends = ((g[0][0], g[-1][0]) if lower else (g[-1][0], g[0][0]) for g in groups)
        return [
            Batch(slice(top.start, end.stop), g) for (top, end), g in zip(ends, groups, strict=True)
        ]


@lru_cache(maxsize=16)
def plan_solve(job: Solve, machine: Machine) -> SolvePlan | SubstitutionPlan:
    """The fastest plan that fits, or else the smallest."""
    plans: list[SolvePlan | SubstitutionPlan] = []
    if job.is_inverse and job.t.owners.is_one_each and job.t.grid != (1, 1):
        n, columns = job.b.shape
        plans.append(_substitution(job, machine))
        has_long_runs = 4 * n >= BLOCK * _runs(job.t.rows, job.t.cols)
        if has_long_runs and 16 * columns * max(job.t.grid) <= n:  # no other plan moves less
            return plans[0]
    plans += [_costed(SolvePlan(work, job), job, machine) for work in _choices(job, machine.ranks)]
    return min(plans, key=lambda p: (max(p.workspace_bytes, machine.memory_limit), p.seconds))


def _choices(job: Solve, ranks: int) -> Iterator[Layout]:
    """B stays, or is dealt anew: like the triangle's rows, by columns, as usual, or by rows."""
    t, b, (n, columns) = job.t, job.b, job.b.shape
    if b.owners.is_one_each:
        yield b
    if t.owners.is_one_each and t.grid[1] == 1:
        yield Layout(t.rows, Axis.even(columns, 1), t.owners)
    if b.owners.is_one_each and b.grid[0] > 1:  # whole columns exchange nothing
        by_columns = b.cols.regrouped(b.ranks.size)
        yield Layout(Axis.even(n, 1), by_columns, Owners(b.ranks.T.reshape(1, -1)))
    if (usual := default_layout(b.shape, ranks)) != b:
        yield usual
    if columns < BLOCK < n and ranks > 1:
        yield block_cyclic(b.shape, BLOCK, (min(ranks, n // BLOCK), 1))


def _runs(rows: Axis, inner: Axis) -> int:
    """About how many blocks two axes make."""
    counts = len(rows.parts), len(inner.parts)
    return counts[0] if counts[0] == counts[1] else sum(counts) - 1


def _substitution(job: Solve, machine: Machine) -> SubstitutionPlan:
    (n, columns), (pr, pc), size = job.b.shape, job.t.grid, job.dtype.itemsize
    tall, deep = job.t.rows.longest, job.t.cols.longest
    rate = machine.products_per_second(job.dtype)
    # The sums and the solution; BLAS may need a conjugated piece of four times the sums.
    vectors = size * columns * ((1 + 4 * job.is_conjugated) * tall + deep)
    width = min(n, job.width or machine.grain * DIAGONAL_BLOCK)
    square = size * (job.is_converted + job.is_conjugated)  # for each entry of a diagonal block
    while square and width > 1 and vectors + square * width * width > machine.memory_limit:
        width //= 2
    blocks, hops = max(_runs(job.t.rows, job.t.cols), n / width), (pr > 1) + (pc > 1)
    work = tall * deep * columns / 2 * gemm_slowdown(tall, columns, n / blocks, machine.grain)
    chain = n * columns * n / blocks * (1 + SOLVE_SLOWDOWN / 2)
    entries = columns * (2 * (tall + deep) + hops * n)
    seconds = math.hypot(work, chain) / rate + entries * size / machine.link_bytes_per_second
    seconds += blocks * (1 + hops) * machine.message_seconds
    return SubstitutionPlan(width, seconds, vectors + square * width * width)


def _costed(plan: SolvePlan, job: Solve, machine: Machine) -> SolvePlan:
    """Give a plan its best width, and its cost."""
    n, pr, size = job.b.shape[0], plan.grid.shape[0], job.dtype.itemsize
    tall, wide = plan.work.rows.longest, plan.work.cols.longest
    rate, runs = machine.products_per_second(job.dtype), len(plan.work.rows.parts)
    plan.copy_bytes = 0 if plan.work == job.b else tall * wide * size
    # A rank receives its rows of the triangle, and each solved row that it multiplies with.
    entries = plan.moves_triangle * tall * n / 2 + (pr > 1) * n * wide + 3 * plan.copy_bytes / size
    moving = entries * size / machine.link_bytes_per_second
    overhead, hops = machine.topology.rates.message_seconds, pr > 1

    def seconds(width: int) -> float:
        """Look-ahead hides the chain of block rows behind the updates, while those are long."""
        batches = -(-n // width)
        blocks = max(runs, batches)
        nb = n / blocks
        work = tall * wide * n / 2 * gemm_slowdown(tall, wide, width, machine.grain) / rate
        work += tall * nb * wide / 2 * (SOLVE_SLOWDOWN - 1) / rate
        steps = overhead * (
            BLOCK_MESSAGES * (blocks + batches) + FETCH_MESSAGES * batches * plan.moves_triangle
        )
        chain = hops * n * wide * (SOLVE_SLOWDOWN * nb + width) / 2 / rate
        work += chain * (width > pr * nb)  # a rank with two turns waits in between
        return math.hypot(work, chain) + steps + blocks * hops * machine.message_seconds + moving

    def panel_bytes(width: int) -> int:
        """This batch's and the next one's, and a conjugated copy for BLAS."""
        is_copied = pr > 1 or not job.is_inverse
        panels = (2 * plan.moves_triangle + job.is_conjugated) * tall + 2 * is_copied * wide
        return size * width * (panels + width)

    if machine.ranks == 1 and job.is_full and not job.width:  # one kernel takes it all
        plan.panel_bytes = (plan.moves_triangle + job.is_conjugated) * n * n * size
        if plan.panel_bytes <= max(0, machine.memory_limit):
            return plan
    widths = sorted({min(n, machine.grain * width) for width in WIDTHS})
    width = min(n, job.width or min(widths, key=seconds))
    while width > 1 and plan.copy_bytes + panel_bytes(width) > machine.memory_limit:
        width //= 2
    plan.width, plan.panel_bytes, plan.seconds = width, panel_bytes(width), seconds(width)
    plan.is_tapered = job.is_inverse and pr > 1 and wide > width
    return plan
