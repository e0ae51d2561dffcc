"""The plan for a factorization: its grid, its panel width, and who works on each panel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from commla.layout.axis import Axis
from commla.layout.grid import Grid, GridShape, grid_shapes
from commla.layout.layout import Layout, whole
from commla.layout.memo import memoized
from commla.layout.owners import Owners
from commla.plan.factor_cost import Candidates, estimate
from commla.plan.machine import COPY_BYTES_PER_SECOND, Machine, NoRoomError
from commla.plan.placement import place
from commla.plan.volume import held_entries, kept_entries

BLOCKS = (16, 32, 64, 96, 128, 192, 256, 384, 512)
SHORTLIST = 2
PANEL_ASPECT = 4  # a solver's share of a panel is this many times longer than wide, or more


class Factorization(NamedTuple):
    kind: Literal["cholesky", "lu"]
    a: Layout
    out: Layout | None
    dtype: np.dtype[Any]
    scratch: Layout | None  # a matrix of the caller's that may serve as the working copy
    block: int | None = None


@dataclass(frozen=True, eq=False)
class FactorPlan:
    grid: Grid
    block: int
    work: Layout  # the trailing matrix: block-cyclic, in partial sums over the layers
    seconds: float
    workspace_bytes: int

    @property
    def layered(self) -> bool:
        return self.grid.shape[2] > 1

    @property
    def home(self) -> Layout:
        """Where the factors gather: the working layout, its columns dealt over the layers too."""
        pr, pc, layers = self.grid.shape
        cols = Axis.cyclic(self.work.shape[1], self.block, pc * layers)
        owners = Owners(self.grid.ranks.swapaxes(1, 2).reshape(pr, pc * layers))
        return Layout(self.work.rows, cols, owners)

    def panels(self) -> list[slice]:
        extent = min(self.work.shape)
        return [slice(k, min(k + self.block, extent)) for k in range(0, extent, self.block)]

    def leader(self, step: int) -> int:
        """The rank that factors a step's diagonal block. Its layer rotates."""
        pr, pc, layers = self.grid.shape
        return int(self.grid.ranks[step % pr, step % pc, step // pc % layers])

    @memoized()
    def column_solvers(self, panel: Layout, step: int) -> Layout:
        """A block column's rows, spread over the layers that its partial sums come from."""
        pr, pc, layers = self.grid.shape
        ways = self._ways(panel.shape[0] // pr, layers)
        turns = (step // pc + np.arange(ways)) % layers
        ranks = self.grid.ranks[:, step % pc, turns].reshape(-1, 1)
        return Layout(panel.rows.regrouped(pr * ways), Axis.even(panel.shape[1], 1), Owners(ranks))

    @memoized()
    def row_solvers(self, panel: Layout, step: int) -> Layout:
        """A block row's columns, spread over the ranks that its pivot rows come from."""
        pr, pc, layers = self.grid.shape
        ways = self._ways(panel.shape[1] // pc, pr * layers)
        turns = (step * ways + np.arange(ways)) % (pr * layers)
        ranks = self.grid.ranks.swapaxes(0, 1).reshape(pc, -1)[:, turns].reshape(1, -1)
        return Layout(Axis.even(panel.shape[0], 1), panel.cols.regrouped(pc * ways), Owners(ranks))

    @memoized()
    def left(self, panel: Layout) -> Layout:
        """A block column at the ranks that update with it; each layer gets only its slice."""
        return Layout(panel.rows, Axis.even(panel.shape[1], self.grid.shape[2]), self.grid.left)

    @memoized()
    def right(self, cols: Axis, width: int) -> Layout:
        """The same for a block row."""
        return Layout(Axis.even(width, self.grid.shape[2]), cols, self.grid.right)

    def _ways(self, length: int, most: int) -> int:
        """Every solver needs the diagonal block, so a short panel goes to fewer."""
        return max(1, min(most, length // (PANEL_ASPECT * self.block)))

    def __str__(self) -> str:
        return (
            f"factorization on a {' x '.join(map(str, self.grid.shape))} grid in panels of "
            f"{self.block}: {self.workspace_bytes / 1e6:.1f} MB of workspace a rank"
        )


@memoized()
def diagonal_block(solvers: Layout, width: int) -> Layout:
    """A copy of a diagonal block for each rank that has a share of a panel to solve."""
    busy = np.outer(solvers.rows.sizes, solvers.cols.sizes) > 0
    return whole((width, width), tuple(np.unique(solvers.ranks[busy]).tolist()))


@memoized(lambda plan: 4 * plan.grid.ranks.nbytes)
def plan_factorization(job: Factorization, machine: Machine, shape: GridShape | None) -> FactorPlan:
    """The fastest plan within the memory limit, on a grid of `shape` if one is given."""
    candidates = _candidates(job, machine, shape)
    seconds, panel_bytes = estimate(job.kind, job.a.shape, job.dtype, candidates, machine)
    # The estimate leaves out the way in and out, which candidates that follow the caller's layout
    # are spared, wholly or in part: they get shortlists of their own.
    follows = _follow(job.a.rows, candidates.rows, candidates.block)
    follows &= _follow(job.a.cols, candidates.cols, candidates.block)
    stays = follows & (np.stack(candidates[:3], axis=1) == (*job.a.grid, 1)).all(axis=1)
    workspace = panel_bytes + _copy_bytes(job, *candidates[:3]) * ~(stays & (job.a == job.scratch))
    ranking = np.lexsort((seconds, np.maximum(workspace, machine.memory_limit)))
    shortlists = ranking[stays[ranking]], ranking[follows[ranking]], ranking
    shortlist = [i for best_first in shortlists for i in best_first[:SHORTLIST].tolist()]
    plans = [
        _costed(job, machine, [int(side[i]) for side in candidates], seconds[i], panel_bytes[i])
        for i in dict.fromkeys(shortlist)
    ]
    best = min(plans, key=lambda p: (max(p.workspace_bytes, machine.memory_limit), p.seconds))
    if best.workspace_bytes > machine.memory_limit:
        raise NoRoomError(best.workspace_bytes)
    return best


def _candidates(job: Factorization, machine: Machine, shape: GridShape | None) -> Candidates:
    # Halving the ranks reaches the grids for a matrix too small to keep them all busy.
    counts = {machine.ranks >> halvings for halvings in range(machine.ranks.bit_length())}
    shapes = {shape} if shape else {s for count in counts for s in grid_shapes(count)}
    if not shape and (pr := job.a.grid[0]) * (pc := job.a.grid[1]) <= machine.ranks:
        shapes.add((pr, pc, 1))
    blocks = {*BLOCKS, job.a.rows.block, job.a.cols.block} - {None}
    widths = np.array([job.block] if job.block else sorted(b for b in blocks if b))
    sides = np.array(sorted(shapes)).repeat(len(widths), axis=0)
    return Candidates(sides[:, 0], sides[:, 1], sides[:, 2], np.tile(widths, len(shapes)))


def _follow(axis: Axis, counts: Any, blocks: Any) -> Any:
    """Whether each part of the caller's axis lies inside one part of a cyclic one."""
    return (counts == 1) | ((axis.count % counts == 0) & (blocks == (axis.block or 0)))


def _copy_bytes(job: Factorization, pr: Any, pc: Any, layers: Any) -> Any:
    """A rank's share of the full-size copies that are not the result."""
    work = job.a.shape[0] / pr * job.a.shape[1] / pc * job.dtype.itemsize
    if job.out is None:
        return work * (layers > 1)
    return work + work / layers * (layers > 1) * (job.kind == "lu")


def _costed(
    job: Factorization,
    machine: Machine,
    candidate: list[int],
    seconds: float,
    panel_bytes: float,
) -> FactorPlan:
    """Place the grid's ranks, and add the way in and out to an estimate."""
    pr, pc, layers, block = candidate
    rows, cols = Axis.cyclic(job.a.shape[0], block, pr), Axis.cyclic(job.a.shape[1], block, pc)
    callers = [job.a] if job.out is None else [job.a, job.out]
    grid = place(
        (pr, pc, layers),
        lambda grid: [(caller, Layout(rows, cols, grid.sums)) for caller in callers],
        machine.ranks,
    )
    work = Layout(rows, cols, grid.sums)
    itemsize = job.dtype.itemsize
    share = 0.5 if job.kind == "cholesky" else 1
    for caller in callers:
        kept = kept_entries(caller, work, machine.ranks)
        sent = held_entries(caller, machine.ranks) - kept
        received = (held_entries(work, machine.ranks) - kept) / layers
        seconds += (
            share * itemsize * max(sent.max(), received.max()) / machine.link_bytes_per_second
        )
        seconds += share * itemsize * kept.max() * (work != job.scratch) / COPY_BYTES_PER_SECOND
    ragged = work.largest_cell * pr * pc / max(1, work.shape[0] * work.shape[1])
    copies = 0 if work == job.scratch else ragged * _copy_bytes(job, pr, pc, layers)
    return FactorPlan(grid, block, work, seconds, int(panel_bytes + copies))
