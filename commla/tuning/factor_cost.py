"""The time and the workspace of a factorization on a grid, and the search for the best few.

Compiled: on a thousand ranks there are tens of thousands of candidates.
"""

from __future__ import annotations

from bisect import insort
from typing import NamedTuple

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, cclass, cfunc, p_Py_ssize_t
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import INFINITY, ceil, floor, log2, sqrt

from commla.layout.staircase import stair_side
from commla.tuning.factor import FAN_IN, Factorization
from commla.tuning.machine import Machine
from commla.tuning.matmul_cost import gemm_slowdown

cnp.import_array()

STEP_SECONDS = cython.declare(cython.double, 200e-6)  # Python's time for a panel, with cold caches
CALL_SECONDS = cython.declare(cython.double, 3e-6)  # and for one kernel
PIVOT_SECONDS = cython.declare(cython.double, 100e-6)  # and for pivots among distributed rows
PANEL_SLOWDOWN = cython.declare(cython.double, 2.2)  # a panel's flops against GEMM's
CACHE_BYTES = cython.declare(cython.double, 32 << 20)  # a larger local matrix comes from memory,
STREAMED_DEPTH = cython.declare(
    cython.double, 18
)  # and an update this thin then takes twice as long
BATCH_DEPTH = cython.declare(cython.double, 128)  # of an update from several panels, at the most
LAPACK_SIDE = cython.declare(cython.double, 550)  # at which it factors at half of GEMM's rate
SHORTLIST = 3
FAVOURITES = cython.declare(Index, 64)  # grids with the lowest floors; if they fit, no other wins


class Candidate(NamedTuple):
    """A grid and its panels, with their estimates. These leave out the way in and out."""

    rows: int
    cols: int
    layers: int
    block: int
    width: int
    batch: int  # panels in one update
    spread: int
    stair: int
    seconds: float  # with no data moving
    moved_bytes: float  # in all
    busiest_bytes: float  # on the critical path
    panel_bytes: float  # that a rank holds at once
    copy_bytes: float  # a rank's share of the full-size copies that are not the result


@cython.final
@cclass
class CostModel:
    """For one job on one machine. `estimate` fills in the fields from `batch` on."""

    job: Factorization
    pivoting: bint
    has_out: bint
    has_lapack: bint
    m: float
    n: float
    size: float
    rate: float
    link_rate: float
    copy_rate: float
    message_seconds: float
    limit: float
    threads: float
    grain: float
    widest_stair: float
    batch: float
    spread: float
    stair: float
    seconds: float
    moved: float
    busiest: float
    panels: float
    copies: float

    def __init__(self, job: Factorization, machine: Machine) -> None:
        self.job, self.pivoting, self.has_out = job, job.kind == "lu", job.out is not None
        self.m, self.n, self.size = (
            max(1, job.a.shape[0]),
            max(1, job.a.shape[1]),
            job.dtype.itemsize,
        )
        self.rate, self.link_rate = (
            machine.products_per_second(job.dtype),
            machine.link_bytes_per_second,
        )
        self.copy_rate, self.message_seconds = (
            machine.copy_bytes_per_second,
            machine.message_seconds,
        )
        self.limit, self.threads, self.grain = machine.memory_limit, machine.threads, machine.grain
        self.has_lapack = not machine.gpu
        self.widest_stair = stair_side(job.a.shape[0], machine.grain)

    def shortlist(self, shapes: cnp.ndarray, cuts: list[tuple[int, int]]) -> list[Candidate]:
        """The best of all grids and `(block, width)` cuts; those that fit come first.

        The estimate leaves out the way in and out, which candidates that follow the caller's
        layout are spared, wholly or in part: they get shortlists of their own.
        """
        a, is_scratch = self.job.a, cast(bint, self.job.a == self.job.scratch)
        (rows, cols), (row_block, col_block) = a.grid, (a.rows.block, a.cols.block)
        lists: list[list] = [[], [], []]  # staying in place, following, and any
        floors = cast(cnp.ndarray, np.empty(shapes.shape[0]))
        for x in range(shapes.shape[0]):
            sides = cast(p_Py_ssize_t, shapes.data) + 3 * x
            cast(cython.p_double, floors.data)[x] = self.floor(sides[0], sides[1], sides[2])
        order = cast(cnp.ndarray, floors.argsort(kind="stable"))
        bars = cython.declare("double[3]", [INFINITY, INFINITY, INFINITY])
        counts = cython.declare("Py_ssize_t[2]", [rows, cols])
        blocks = cython.declare("Py_ssize_t[2]", [row_block or 0, col_block or 0])
        block: Index
        width: Index
        for place in range(shapes.shape[0]):
            x = cast(p_Py_ssize_t, order.data)[place]
            sides = cast(p_Py_ssize_t, shapes.data) + 3 * x
            pr, pc, layers = sides[0], sides[1], sides[2]
            may_follow: bint = counts[0] % pr == 0 and counts[1] % pc == 0
            may_stay: bint = counts[0] == pr and counts[1] == pc and layers == 1
            if (
                cast(cython.p_double, floors.data)[x]
                > bars[0 if may_stay else 1 if may_follow else 2]
            ):
                continue
            if place >= FAVOURITES and bars[2] < INFINITY and not may_follow:
                continue
            for block, width in cuts:
                follows: bint = may_follow and (pr == 1 or block == blocks[0])
                follows = follows and (pc == 1 or block == blocks[1])
                self.estimate(pr, pc, layers, block, width)
                seconds = self.seconds + self.busiest / self.link_rate
                workspace = self.panels + (
                    0 if follows and may_stay and is_scratch else self.copies
                )
                for which in range(0 if follows and may_stay else 1 if follows else 2, 3):
                    if seconds >= bars[which]:
                        continue
                    best = lists[which]
                    insort(
                        best, (max(workspace, self.limit), seconds, pr, pc, layers, block, width)
                    )
                    del best[SHORTLIST:]
                    if len(best) == SHORTLIST and best[-1][0] <= self.limit:
                        bars[which] = best[-1][1]
        chosen = dict.fromkeys([entry[2:] for entry in lists[0] + lists[1] + lists[2]])
        return [self.candidate(*entry) for entry in chosen]

    def candidate(self, pr: int, pc: int, layers: int, block: int, width: int) -> Candidate:
        self.estimate(pr, pc, layers, block, width)
        counts = [int(self.batch), int(self.spread), int(self.stair)]
        costs = [self.seconds, self.moved, self.busiest, self.panels, self.copies]
        return Candidate(pr, pc, layers, block, width, *counts, *costs)

    @cfunc
    def products(self) -> float:
        m, n, k = self.m, self.n, min(self.m, self.n)
        return (m * n * k - (m + n) * k * k / 2 + k * k * k / 3) / (1 if self.pivoting else 2)

    @cfunc
    def floor(self, pr: float, pc: float, layers: float) -> float:
        """Seconds that no panel width can beat: the flops, the panels and their sums."""
        k = min(self.m, self.n)
        entries = (self.m * k - k * k / 2) * (pc + layers - 2 / layers) + (
            self.n * k - k * k / 2
        ) * (pr - 1)
        return (self.products() / self.rate + entries * self.size / self.link_rate) / (
            pr * pc * layers
        )

    @cfunc
    def estimate(self, pr: float, pc: float, layers: float, block: float, nb: float) -> cython.void:
        m, n, k, rate, size = self.m, self.n, min(self.m, self.n), self.rate, self.size
        pivoting: float = self.pivoting
        ranks, blocks, products = pr * pc * layers, nb / block, self.products()
        holders = layers * min(pc, blocks)  # of a row of a panel
        # Cholesky solves a panel on all that hold a part. LU would pay with a longer tournament.
        self.spread = layers if pivoting else holders
        solvers, nb = pr * self.spread, min(nb, k)
        steps = ceil(k / nb)
        # The rank with the most blocks sets the pace; a triangle's long and short columns even out.
        height = min(m, m / pr + 0.75 * block * (1 - 1 / pr))
        width = min(n, n / pc + 0.75 * pivoting * block * (1 - 1 / pc))
        column_entries, row_entries = m * k - k * k / 2, n * k - k * k / 2  # in all the panels
        tall, wide = min(m, ceil(m / block / pr) * block), min(n, ceil(n / block / pc) * block)
        # Narrow panels that are factored where they lie can still make one deep update.
        deep = BATCH_DEPTH * self.grain
        has_room: bint = 8 * deep * (tall + wide) * size <= self.limit
        self.batch = (
            max(1.0, floor(deep / nb)) if holders == 1 and has_room and not pivoting else 1.0
        )
        depth = self.batch * nb / layers

        updates = products * (height / m) * (width / n) / layers / rate
        updates *= cast(cython.double, gemm_slowdown(height / 2, width / 2, depth, self.grain))
        if height * width * size > CACHE_BYTES * self.threads:
            updates *= 1 + (STREAMED_DEPTH / depth) ** 2
        if (
            not pivoting
        ):  # each block column has a step of the staircase, and maybe a diagonal block
            # If panels always start on the same ranks, those always have the tallest steps.
            diagonal = block * block * nb / layers / rate / pr * _gcd(blocks, pc) / 2
            updates += (
                steps * width / block / 2 * (3 * CALL_SECONDS * self.grain / self.batch + diagonal)
            )
        passes = (
            2.0 if pivoting and solvers > 1 else 1.0
        )  # a tournament eliminates in a panel twice
        column_work = passes * PANEL_SLOWDOWN * column_entries * nb / 2 / rate
        row_work = pivoting * PANEL_SLOWDOWN * row_entries * nb / 2 / rate
        # The updates' flops include the panels', once and at full speed.
        extra = (column_work + row_work) * (1 - 1 / PANEL_SLOWDOWN / passes) / ranks
        # Look-ahead hides the chain of panels behind the updates, until they get too short.
        chain = column_work * (1 / solvers - 1 / ranks) + (
            steps * nb * nb * nb / rate if ranks > 1 else 0
        )
        computing = sqrt((updates + extra) ** 2 + (1.5 * chain) ** 2)

        # What an average rank receives, and what the others wait for the solvers to send.
        left = column_entries * (pc - 1 / layers)
        right = row_entries * (pr - 1 / layers if pivoting else pr - 1)
        sums = column_entries * (layers - layers / holders + 1 - 1 / layers)
        pivot_rows = pivoting * row_entries * (layers - 1 / pr + (1 - 1 / pr / layers))
        diagonals = k * nb * (min(solvers, max(pr, m / nb / 8)) - 1 + pivoting * (pc - 1))
        self.moved = size * (left + right + sums + pivot_rows + (1 + pivoting) * diagonals)
        self.busiest = self.moved / ranks + size * left / solvers / sqrt(ranks) / 8
        copied = (height * width if layers > 1 else 0) + (
            3 * column_entries / ranks if holders > 1 else 0
        )
        step_seconds = STEP_SECONDS + (pr + pc + 2 * holders - 4) * 3 * self.message_seconds
        if pivoting:
            step_seconds += (PIVOT_SECONDS if pr > 1 else 0) + log2(solvers) * STEP_SECONDS
        else:  # a grid row's part of a panel is the adjoint for so many grid columns
            step_seconds += ((pr + pc) / _gcd(pr, pc) - 2) * self.message_seconds
        self.seconds = computing + steps * step_seconds + copied * size / self.copy_rate

        # Two steps' panels as the updates get them, one as it is solved, and a copy of that one.
        solving = (tall if holders > 1 else 0) + (wide if pivoting and pr * layers > 1 else 0)
        scratch = tall + (passes - 1) * 3 * cast(cython.double, FAN_IN) * nb
        self.stair = min(2 * nb, self.widest_stair)
        self.panels = size * (2 * (tall + wide) * depth + nb * (solving + scratch + 2 * nb))
        self.panels += size * (1 - pivoting) * self.stair**2
        work = m / pr * n / pc * size
        self.copies = work if self.has_out or layers > 1 else 0
        if self.has_out and layers > 1 and pivoting:
            self.copies += work / layers
        if ranks == 1 and block >= max(m, n) and self.has_lapack:  # which then does it all
            slowdown = 1 + LAPACK_SIDE / k / self.threads**2
            self.seconds, self.panels = products * slowdown / rate + STEP_SECONDS / 2, 0


@cfunc
@cython.exceptval(check=False)
def _gcd(one: float, other: float) -> float:
    a, b = cast(Index, one), cast(Index, other)
    while b:
        a, b = b, a % b
    return a
