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
FETCH_MESSAGES = cython.declare(cython.double, 3)  # to plan a transfer between layouts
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
THRIFT = 1 / 3  # so twice the bytes must save a fifth of the time
SHORTLIST = 3
FAVOURITES = cython.declare(Index, 64)  # grids with the lowest floors; if they fit, no other wins


class Spans(NamedTuple):
    """How a grid lies on the nodes."""

    seconds_per_byte: float  # on average, along its sides
    down: float  # the nodes that a grid column spans
    across: float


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
    down: float  # how many nodes a grid column spans,
    across: float  # and a grid row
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
        self.node_cost, self.link_cost = (
            topology.seconds_per_byte[1],
            1 / machine.link_bytes_per_second,
        )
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
            self.place_in_bricks(pr, pc, layers)
            way = (1 + self.has_out) * self.m * self.n * self.size / (1 if self.pivoting else 2)
            for block, width in cuts:
                follows: bint = may_follow and (pr == 1 or block == blocks[0])
                follows = follows and (pc == 1 or block == blocks[1])
                self.estimate(pr, pc, layers, block, width)
                seconds = self.seconds + copying + way * self.cost / (pr * pc * layers)
                score = self.score(seconds, self.moved + way)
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
        self, pr: int, pc: int, layers: int, block: int, width: int, spans: Spans | None = None
    ) -> Candidate:
        """`spans` are known once the grid's ranks have been placed."""
        if spans is None:
            self.place_in_bricks(pr, pc, layers)
        else:
            self.cost, self.down, self.across = spans
        self.estimate(pr, pc, layers, block, width)
        costs = [self.seconds, self.moved, self.panels, self.copies]
        return Candidate(pr, pc, layers, block, width, int(self.stair), *costs)

    @cython.ccall
    def score(self, seconds: float, nbytes: float) -> float:
        """What the planner minimises. Bytes count where they can contend for links or memory."""
        return seconds * pow(1 + nbytes / (self.m * self.n * self.size), self.thrift)

    @cfunc
    def place_in_bricks(self, pr: float, pc: float, layers: float) -> cython.void:
        """Suppose that each node holds a square or a cube of the grid."""
        sides: float = max(1, (pr > 1) + (pc > 1) + (layers > 1))
        side = pow(self.per_node, 1 / sides)
        self.cost = self.node_cost + (self.link_cost - self.node_cost) / side
        is_one_node: bint = self.per_node >= pr * pc * layers
        self.down = 1 if is_one_node else max(1, pr / side)
        self.across = 1 if is_one_node else max(1, pc / side)

    @cfunc
    def products(self) -> float:
        m, n, k = self.m, self.n, min(self.m, self.n)
        return (m * n * k - (m + n) * k * k / 2 + k * k * k / 3) / (1 if self.pivoting else 2)

    @cfunc
    def floor(self, pr: float, pc: float, layers: float) -> float:
        """A score that no panel width can beat: the flops, the panels and their sums."""
        k = min(self.m, self.n)
        entries = (self.m * k - k * k / 2) * (pc + layers - 2) + (self.n * k - k * k / 2) * (pr - 1)
        self.place_in_bricks(pr, pc, layers)
        moving = entries * self.size * self.cost
        seconds = max(self.products() / self.rate, moving) / (pr * pc * layers)
        return self.score(seconds, entries * self.size)

    @cfunc
    def estimate(
        self, pr: float, pc: float, layers: float, block: float, width: float
    ) -> cython.void:
        m, n, k, size = self.m, self.n, min(self.m, self.n), self.size
        depth = min(width, k)
        nb = depth if layers > 1 else min(block, k)
        self.stair = min(max(nb, depth / 2), self.widest_stair)
        self.seconds = self.moved = 0
        steps = ceil(k / nb)
        samples = cast(Index, min(steps, SAMPLES))
        for sample in range(samples):
            done = (k - nb) * (sample + 0.5) / samples
            rows, cols = max(0.0, m - done - nb), max(0.0, n - done - nb)
            # The rank with the most blocks sets the pace; a triangle's columns even out.
            h = max(1.0, min(rows, rows / pr + block / 2 * (1 - 1 / pr)))
            w = max(1.0, min(cols, cols / pc + self.pivoting * block / 2 * (1 - 1 / pc)))
            moved: float = rows * (pc + layers - 2) + cols * (pr - 1) + nb * (pr - 1)
            if self.pivoting:
                moved += cols * (layers - 1 / pr) + nb * (2 * pc + 2 * pr - 4)
            if layers > 1:
                moved += (
                    rows * (1 + self.pivoting) + self.pivoting * cols * 3
                )  # with diagonal blocks
                step = self.layered_step(h, w, pr, pc, layers, nb, min(pc, nb / block))
            else:
                step = self.flat_step(h, w, pr, pc, nb, max(nb, min(depth, (k - done) / _RATIO)))
            moved = max(0.0, moved) * nb * size
            self.seconds += steps / samples * _knee(step, moved * self.cost / (pr * pc * layers))
            self.moved += steps / samples * moved

        # The panels of two updates, and for a tournament a copy of one and the guests' rows.
        tall, wide = min(m, ceil(m / block / pr) * block), min(n, ceil(n / block / pc) * block)
        if layers > 1:
            self.panels = (
                nb * (2 * (tall + wide) / layers + tall + 3 * nb) + self.stair * self.stair
            )
            self.panels += self.pivoting * nb * (tall + wide + 2 * cast(Index, FAN_IN) * nb)
        elif self.pivoting:
            self.panels = depth * (2 * tall * (pc > 1) + wide * (pr > 1))
            self.panels += nb * (tall + (pr > 1) * (2 * cast(Index, FAN_IN) * nb + 2 * depth))
        else:
            self.panels = 2 * depth * (tall + wide) + 2 * nb * nb + self.stair * self.stair
        self.panels *= size
        self.copies = m / pr * n / pc * size if self.has_out or layers > 1 else 0
        self.copies *= 1 + (self.has_out and layers > 1) / layers
        if pr * pc * layers == 1 and block >= max(m, n) and self.has_lapack:  # which does it all
            slowdown = 1 + LAPACK_SIDE / k / (self.threads * self.threads)
            self.seconds = self.products() * slowdown / self.rate + STEP_MESSAGES * self.overhead
            self.panels = 0

    @cfunc
    def update(self, h: float, w: float, depth: float) -> float:
        """Seconds for each column of a panel, on h x w local entries."""
        area = h * w if self.pivoting else (h * w + self.stair * min(h, w)) / 2
        side = 1.0 if self.pivoting else 0.25  # of a typical GEMM
        slowdown = 1 + self.grain * (_PACKING / side * (1 / h + 1 / w) + _PASS / depth)
        if area * self.size > CACHE_BYTES * self.threads:
            slowdown *= 1 + STREAMED_DEPTH * STREAMED_DEPTH / (depth * depth)
        return area / self.rate * slowdown

    @cfunc
    def pivots(self, h: float, ranks: float, nb: float, link: float) -> float:
        """Seconds to factor a panel of h rows a rank. An entry takes `link` between them."""
        square, solve = nb * nb * nb / self.rate * LAPACK_SLOWDOWN * self.grain, self.solve(h, nb)
        if not self.pivoting:
            return square / 3 + solve + _hops(ranks) * (self.latency + link * nb * nb)
        seconds = solve * LAPACK_SLOWDOWN / PANEL_SLOWDOWN + PIVOT_MESSAGES * self.overhead
        game = square + 3 * PIVOT_MESSAGES * self.overhead + 4 * self.latency + 2 * link * nb * nb
        return seconds + (ranks > 1) * solve + _hops(ranks) * game

    @cfunc
    def solve(self, length: float, nb: float) -> float:
        return PANEL_SLOWDOWN * length * nb * nb / 2 / self.rate

    @cfunc
    def along_rows(self, entries: float, pc: float) -> float:
        """Seconds on the links. A node's serves all the lines of the grid that pass through it."""
        seconds = entries * self.size * self.link_cost * self.across / pc * (self.across > 1)
        return seconds + _hops(pc) * self.latency

    @cfunc
    def down_columns(self, entries: float, pr: float, copies: float) -> float:
        """The same, if so many copies follow each other on the busiest link."""
        seconds = entries * self.size * self.link_cost * self.down / pr * (self.down > 1)
        return seconds * max(1.0, copies) + _hops(pr) * self.latency

    @cfunc
    def adjoint(self, entries: float, pr: float, pc: float) -> float:
        """Each grid column has its own roots, so those of a node share the sending."""
        share = sqrt(_gcd(pr, pc) / pr) * pr / self.down / self.per_node
        return self.down_columns(entries, pr, self.serial(self.down, entries) * share)

    @cfunc
    def flat_step(self, h: float, w: float, pr: float, pc: float, nb: float, depth: float) -> float:
        """Seconds for one panel. Look-ahead hides the chain of panels behind a rank's work."""
        entry, tall, wide = self.size / self.copy_rate, h * nb, w * nb
        link = min(3, self.down - 1) * self.size * self.link_cost / self.per_node
        # What the panel's owners do, what each rank does, and what all wait for.
        panel: float = self.pivots(h, pr, nb, link) + 2 * tall * entry + pc * self.overhead / 4
        shared: float = tall * entry * (pc > 1) + wide * entry * (pr > 1 or not self.pivoting)
        waiting: float = self.along_rows(tall, pc)
        exposed: float = STEP_MESSAGES * self.overhead * (1 + 2 * nb / depth)
        if self.pivoting:  # the pivot rows are gathered, solved and sent out, with nothing beside
            ways = max(1.0, min(pr, w / nb / _ASPECT))
            exposed += self.solve(w / ways, nb) + PIVOT_MESSAGES * self.overhead
            exposed += 2 * wide / pr * CACHE_LINE / self.copy_rate
            if pr > 1:
                exposed += (4 + _hops(pr) + 2 * ways) * self.latency + wide * entry
                copies = (1 + self.serial(self.down, wide / ways)) / ways
                exposed += self.down_columns(wide, pr, copies)
        elif pr > 1:
            waiting += self.adjoint(wide, pr, pc)
            shared += pr / _gcd(pr, pc) * self.overhead
        # A batch's own columns are updated before it, and within it by narrow products.
        narrow = tall * (depth - nb) / 2 / self.rate
        work: float = nb * self.update(h, w, depth) + shared
        work += (panel + narrow * self.grain * _PACKING / nb) / pc
        chain: float = panel + shared + waiting + narrow
        chain += tall * depth / min(pc, depth / nb) / self.rate
        return exposed + (_knee(work, chain) if pc > 1 else work + waiting)

    @cfunc
    def layered_step(
        self, h: float, w: float, pr: float, pc: float, layers: float, nb: float, columns: float
    ) -> float:
        """The same, for a panel that is summed from so many grid columns in each layer."""
        entry, ranks, depth = self.size / self.copy_rate, pr * pc * layers, nb / layers
        ways = max(1.0, min(columns * layers, h / nb))
        link = self.size * self.link_cost * (ranks > self.per_node)
        lone = link * max(1 / self.per_node, pr * ways / ranks)  # few solvers share a node's link
        # A solver takes in its terms, and hands each layer's root a slice.
        solving: float = h / ways * nb * ((layers + 2) * entry + layers * lone)
        solving += (columns + 2) * layers * self.overhead
        solving += self.pivots(h / ways, pr * ways, nb, 2 * lone)
        holding: float = h * nb / columns * entry + (ways + 3 * FETCH_MESSAGES) * self.overhead
        shared: float = (h + w) * depth * entry + (
            STEP_MESSAGES + ceil(ways / layers)
        ) * self.overhead
        waiting: float = self.along_rows(h * depth, pc)
        exposed: float = STEP_MESSAGES * self.overhead
        if self.pivoting:
            shares = max(1.0, min(pr * layers, w / nb))
            roots = ceil(shares / layers)
            lone = link * max(1 / self.per_node, pc * shares / ranks)
            exposed += w / shares * nb * ((layers + 2) * entry + layers * lone)
            exposed += self.solve(w / shares, nb) + _hops(pc * shares) * 2 * lone * nb * nb
            exposed += (
                min(pr, nb) * layers + 2 * layers + roots + 4 * FETCH_MESSAGES
            ) * self.overhead
            exposed += 2 * w * nb / pr * CACHE_LINE / self.copy_rate
            copies = self.serial(self.down, w * depth / roots) / roots
            exposed += self.down_columns(w * depth, pr, copies)
        elif pr > 1:
            waiting += self.adjoint(w * depth, pr, pc)
            shared += pr / _gcd(pr, pc) * self.overhead
        work: float = depth * self.update(h, w, depth) + shared
        work += (solving * ways / layers + holding * columns) / pc
        chain: float = holding + solving + shared + waiting + h * nb / columns * depth / self.rate
        return exposed + _knee(work, chain)

    @cfunc
    def serial(self, nodes: float, entries: float) -> float:
        """How many copies of an array follow each other on a link, until all nodes have it."""
        if nodes > 2 and entries * self.size >= (nodes - 2) * self.strip_bytes:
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
