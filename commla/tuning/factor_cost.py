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
from cython.cimports.libc.math import INFINITY, ceil, hypot, log2, pow, sqrt

from commla.layout.staircase import stair_side
from commla.transfer.team import FAN_IN
from commla.tuning.factor import LOOK_AHEAD_RATIO, SOLVER_ASPECT, Factorization
from commla.tuning.machine import Machine
from commla.tuning.matmul_cost import PACKING, PASS

cnp.import_array()

# Python's time with cold caches, in messages: for any panel, and more for one with pivots.
STEP_MESSAGES, PIVOT_MESSAGES = cython.declare(cython.double, 2), cython.declare(cython.double, 3)
PANEL_SLOWDOWN = cython.declare(cython.double, 2)  # a triangular solve's flops against GEMM's
LAPACK_SLOWDOWN = cython.declare(cython.double, 3)  # and those of a panel's factorization
SAMPLES = cython.declare(Index, 4)  # steps, evenly spread, whose costs stand for all
CACHE_BYTES = cython.declare(cython.double, 32 << 20)  # a larger local matrix comes from memory,
STREAMED_DEPTH = cython.declare(
    cython.double, 18
)  # and an update this thin then takes twice as long
LAPACK_SIDE = cython.declare(cython.double, 550)  # at which it factors at half of GEMM's rate
CACHE_LINE = cython.declare(cython.double, 64)  # a row swap moves this much for each entry
# As C numbers:
_PACKING, _PASS = cython.declare(cython.double, PACKING), cython.declare(cython.double, PASS)
_RATIO, _ASPECT = (
    cython.declare(cython.double, LOOK_AHEAD_RATIO),
    cython.declare(cython.double, SOLVER_ASPECT),
)
THRIFT = 0.25  # so twice the bytes must save a sixth of the time
SHORTLIST = 3
FAVOURITES = cython.declare(Index, 64)  # grids with the lowest floors; if they fit, no other wins


class Candidate(NamedTuple):
    """A grid and its panels, with their estimates. These leave out the way in and out."""

    rows: int
    cols: int
    layers: int
    block: int
    width: int
    stair: int
    seconds: float
    moved_bytes: float  # in all
    panel_bytes: float  # that a rank holds at once
    copy_bytes: float  # a rank's share of the full-size copies that are not the result


@cython.final
@cclass
class CostModel:
    """For one job on one machine. `estimate` fills in the fields from `stair` on."""

    job: Factorization
    pivoting: bint
    has_out: bint
    has_lapack: bint
    m: float
    n: float
    size: float
    rate: float
    node_cost: float  # seconds for a byte
    link_cost: float
    cost: float  # of one along the sides of the present grid
    far: float  # the share of those bytes that leave their node
    per_node: float
    strip_bytes: float
    copy_rate: float
    overhead: float
    latency: float
    limit: float
    thrift: float
    threads: float
    grain: float
    widest_stair: float
    stair: float
    seconds: float
    moved: float
    panels: float
    copies: float

    def __init__(self, job: Factorization, machine: Machine) -> None:
        self.job, self.pivoting, self.has_out = job, job.kind == "lu", job.out is not None
        self.m, self.n, self.size = (
            max(1, job.a.shape[0]),
            max(1, job.a.shape[1]),
            job.dtype.itemsize,
        )
        self.rate, topology = machine.products_per_second(job.dtype), machine.topology
        self.node_cost, self.link_cost = topology.seconds_per_byte[1], 1 / machine.link_bytes_per_second
        self.per_node, self.strip_bytes = topology.group_sizes[1], topology.strip_bytes
        self.copy_rate, self.latency = machine.copy_bytes_per_second, machine.message_seconds
        self.overhead = machine.topology.rates.message_seconds
        self.limit, self.threads, self.grain = machine.memory_limit, machine.threads, machine.grain
        self.has_lapack, self.thrift = not machine.gpu, THRIFT if machine.spares_bytes else 0
        self.widest_stair = stair_side(job.a.shape[0], machine.grain)

    def shortlist(
        self, shapes: cnp.ndarray, cuts: list[tuple[int, int]], copying: float, to_beat: float
    ) -> list[Candidate]:
        """The best of all grids and `(block, width)` cuts for a working copy; those that fit first.

        The copy takes at least `copying` seconds. Candidates that follow the caller's layout are
        spared much of the way in and out, and so get a shortlist of their own.
        """
        a = self.job.a
        counts = cython.declare("Py_ssize_t[2]", [a.grid[0], a.grid[1]])
        blocks = cython.declare("Py_ssize_t[2]", [a.rows.block or 0, a.cols.block or 0])
        lists: list[list] = [[], []]  # following, and any
        bars = cython.declare("double[2]", [to_beat, to_beat])
        floors = cast(cnp.ndarray, np.empty(shapes.shape[0]))
        for x in range(shapes.shape[0]):
            sides = cast(p_Py_ssize_t, shapes.data) + 3 * x
            cast(cython.p_double, floors.data)[x] = self.floor(sides[0], sides[1], sides[2])
        order = cast(cnp.ndarray, floors.argsort(kind="stable"))
        block: Index
        width: Index
        for place in range(shapes.shape[0]):
            x = cast(p_Py_ssize_t, order.data)[place]
            sides = cast(p_Py_ssize_t, shapes.data) + 3 * x
            pr, pc, layers = sides[0], sides[1], sides[2]
            may_follow: bint = counts[0] % pr == 0 and counts[1] % pc == 0
            if cast(cython.p_double, floors.data)[x] > bars[0 if may_follow else 1]:
                continue
            if place >= FAVOURITES and bars[1] < INFINITY and not may_follow:
                continue
            self.cost = self.likely_cost(pr, pc, layers)
            for block, width in cuts:
                follows: bint = may_follow and (pr == 1 or block == blocks[0])
                follows = follows and (pc == 1 or block == blocks[1])
                self.estimate(pr, pc, layers, block, width)
                score = self.score(self.seconds + copying, self.moved)
                for which in range(0 if follows else 1, 2):
                    if score >= bars[which]:
                        continue
                    best, workspace = lists[which], max(self.panels + self.copies, self.limit)
                    insort(best, (workspace, score, pr, pc, layers, block, width))
                    del best[SHORTLIST:]
                    if len(best) == SHORTLIST and best[-1][0] <= self.limit:
                        bars[which] = best[-1][1]
        chosen = dict.fromkeys([entry[2:] for entry in lists[0] + lists[1]])
        return [self.candidate(*entry) for entry in chosen]

    def candidate(
        self, pr: int, pc: int, layers: int, block: int, width: int, seconds_per_byte: float = 0
    ) -> Candidate:
        """`seconds_per_byte` is along the grid's sides, if its ranks have been placed."""
        self.cost = seconds_per_byte or self.likely_cost(pr, pc, layers)
        self.estimate(pr, pc, layers, block, width)
        costs = [self.seconds, self.moved, self.panels, self.copies]
        return Candidate(pr, pc, layers, block, width, int(self.stair), *costs)

    @cython.ccall
    def score(self, seconds: float, nbytes: float) -> float:
        """What the planner minimises. Bytes count where they can contend for links or memory."""
        return seconds * pow(1 + nbytes / (self.m * self.n * self.size), self.thrift)

    @cfunc
    def likely_cost(self, pr: float, pc: float, layers: float) -> float:
        """Of a byte, if each node holds a square or a cube of the grid."""
        sides: float = max(1, (pr > 1) + (pc > 1) + (layers > 1))
        return self.node_cost + (self.link_cost - self.node_cost) / pow(self.per_node, 1 / sides)

    @cfunc
    def products(self) -> float:
        m, n, k = self.m, self.n, min(self.m, self.n)
        return (m * n * k - (m + n) * k * k / 2 + k * k * k / 3) / (1 if self.pivoting else 2)

    @cfunc
    def floor(self, pr: float, pc: float, layers: float) -> float:
        """A score that no panel width can beat: the flops, the panels and their sums."""
        k = min(self.m, self.n)
        entries = (self.m * k - k * k / 2) * (pc + layers - 2) + (self.n * k - k * k / 2) * (pr - 1)
        moving = entries * self.size * self.likely_cost(pr, pc, layers)
        seconds = max(self.products() / self.rate, moving) / (pr * pc * layers)
        return self.score(seconds, entries * self.size)

    @cfunc
    def estimate(
        self, pr: float, pc: float, layers: float, block: float, width: float
    ) -> cython.void:
        m, n, k, size = self.m, self.n, min(self.m, self.n), self.size
        nb, depth = min(block, k), min(width, k)
        self.stair = min(max(nb, depth / 2), self.widest_stair)
        self.seconds = self.moved = 0
        dearer = self.link_cost - self.node_cost
        self.far = (self.cost - self.node_cost) / dearer if dearer > 0 else self.per_node == 1
        steps = ceil(k / nb)
        samples = cast(Index, min(steps, SAMPLES))
        for sample in range(samples):
            done = (k - nb) * (sample + 0.5) / samples
            now = max(nb, min(depth, (k - done) / _RATIO / layers))
            self.add_steps(steps / samples, m - done, n - done, pr, pc, layers, nb, now)

        # The panels of two batches, and for a tournament a copy of one and the guests' rows.
        tall, wide = min(m, ceil(m / block / pr) * block), min(n, ceil(n / block / pc) * block)
        if self.pivoting:
            self.panels = depth * (2 * tall * (pc * layers > 1) + wide * (pr * layers > 1))
            self.panels += nb * (tall + (pr > 1) * (2 * cast(Index, FAN_IN) * nb + 2 * depth))
        else:
            self.panels = 2 * depth * (tall + wide) + 2 * nb * nb + self.stair * self.stair
        self.panels *= size
        self.copies = m / pr * n / pc * size if self.has_out or layers > 1 else 0
        if pr * pc * layers == 1 and block >= max(m, n) and self.has_lapack:  # which does it all
            slowdown = 1 + LAPACK_SIDE / k / (self.threads * self.threads)
            self.seconds = self.products() * slowdown / self.rate + STEP_MESSAGES * self.overhead
            self.panels = 0

    @cfunc
    def add_steps(
        self,
        count: float,
        m: float,
        n: float,
        pr: float,
        pc: float,
        layers: float,
        nb: float,
        depth: float,
    ) -> cython.void:
        """Steps on an m x n trailing matrix. Look-ahead hides their chain behind a rank's work."""
        rate, entry = self.rate, self.size / self.copy_rate
        # The rank with the most blocks sets the pace; a triangle's long and short columns even out.
        h = max(1.0, min(m - nb, (m - nb) / pr + nb / 2 * (1 - 1 / pr)))
        w = max(1.0, min(n - nb, (n - nb) / pc + self.pivoting * nb / 2 * (1 - 1 / pc)))
        area = h * w if self.pivoting else (h * w + self.stair * min(h, w)) / 2
        side = 1.0 if self.pivoting else 0.25  # of a typical GEMM
        update = (
            area
            * nb
            / rate
            * (1 + self.grain * (_PACKING / side * (1 / h + 1 / w) + _PASS / depth))
        )
        if area * self.size > CACHE_BYTES * self.threads:
            update *= 1 + STREAMED_DEPTH * STREAMED_DEPTH / (depth * depth)
        square = nb * nb * nb / rate * LAPACK_SLOWDOWN * self.grain
        solve, down, across = PANEL_SLOWDOWN * nb * nb / 2 / rate, _hops(pr), _hops(pc)

        # What the panel's owners do, what each rank of its layer does, and what all wait for.
        hops, tall, wide = across + _hops(layers), h * nb, w * nb
        link = self.size * self.link_cost * self.far  # a node's link serves only its few senders
        panel: float = tall * entry * (1 + min(layers, 4)) + (pc + layers) * self.overhead / 4
        shared: float = tall * entry * (pc > 1) + wide * entry * (pr > 1 or not self.pivoting)
        exposed: float = 0
        waiting: float = link * tall * (min(2, self.serial(pc, tall)) + self.serial(layers, 0))
        moved: float = (m - nb) * (pc + layers - 2) + (n - nb) * (pr - 1) + nb * (pr - 1)
        if self.pivoting:
            ways = max(1.0, min(pr, w / nb / _ASPECT))
            panel += LAPACK_SLOWDOWN * tall * nb / 2 / rate + PIVOT_MESSAGES * self.overhead
            if pr > 1:
                panel += h * solve + down * (square + 3 * PIVOT_MESSAGES * self.overhead)
                panel += (hops + 4 * down) * self.latency
                panel += link * nb * nb * (2 * self.serial(pr, 0) + self.serial(pc, 0))
                exposed += (2 + down + ways) * 2 * self.latency + wide * entry
                exposed += link * wide / ways * (1 + max(ways - 1, self.serial(pr, wide / ways)))
            # The pivot rows are summed, gathered, solved and sent out again, with nothing beside.
            exposed += w / ways * solve + PIVOT_MESSAGES * self.overhead
            exposed += 2 * wide / pr * CACHE_LINE / self.copy_rate
            exposed += _hops(layers) * 4 * self.latency + link * wide / pr * (layers - 1)
            moved += (n - nb) * (layers - 1 / pr) + nb * (pc * (1 + (pr > 1) * ways) + 2 * pr - 4)
        else:
            panel += square / 3 + h * solve
            hops += 2 * down
            copies: float = self.serial(pr, wide)  # of which several roots may send their shares
            copies = max(min(1, copies), copies * _gcd(pr, pc) / pr)
            waiting += link * (nb * nb * self.serial(pr, 0) + wide * copies)
            shared += (pr > 1) * pr / _gcd(pr, pc) * self.overhead
        moved = max(0.0, moved) * nb
        fixed: float = STEP_MESSAGES * self.overhead * (1 + 2 * nb / depth)  # more for each update
        # A batch's own columns are updated before it, and within it by narrow products.
        narrow = tall * (depth - nb) / 2 / rate
        work: float = (update + shared + (panel + narrow * self.grain * _PACKING / nb) / pc) / layers
        chain: float = panel + shared + waiting + hops * self.latency + narrow
        chain += tall * depth / min(pc, depth / nb * layers) / rate
        if pc * layers > 1:
            work = _knee(_knee(work, moved * self.size * self.cost / (pr * pc * layers)), chain)
        else:
            work += waiting
        self.seconds += count * (work + exposed + fixed)
        self.moved += count * moved * self.size

    @cfunc
    def serial(self, ranks: float, entries: float) -> float:
        """How many copies of an array follow each other on a link, until a team has it."""
        nodes = 1 + self.far * (ranks - 1)
        if nodes > 2 and entries * self.size >= nodes * self.strip_bytes:
            return 1.5  # down a chain, in strips
        return min(nodes - 1, 3 * _hops(nodes))


@cfunc
@cython.exceptval(check=False)
def _knee(one: float, other: float) -> float:
    """The larger, and where they are close a little more: steps differ, so both hold up some."""
    return sqrt(hypot(one * one, other * other))


@cfunc
@cython.exceptval(check=False)
def _hops(ranks: float) -> float:
    """The depth of a tree of four branches."""
    return ceil(log2(ranks) / 2)


@cfunc
@cython.exceptval(check=False)
def _gcd(one: float, other: float) -> float:
    a, b = cast(Index, one), cast(Index, other)
    while b:
        a, b = b, a % b
    return a
