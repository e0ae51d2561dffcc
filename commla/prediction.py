"""What a call will cost on any number of ranks, worked out without MPI."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from commla.algorithms import cholesky, lu
from commla.algorithms.planning import plan_within_limit
from commla.algorithms.row_mask import PivotRows, RowMask
from commla.algorithms.working_copy import factorization_plan
from commla.backend import HOST
from commla.backend.dry import DryBackend
from commla.checks import supported_dtype
from commla.layout.axis import Axis, Indices
from commla.layout.constructors import default_layout, integers
from commla.layout.grid import GridShape, numbered
from commla.layout.layout import Layout
from commla.layout.topology import TYPICAL, Tier, uniform
from commla.runtime.dry_run import DryRun
from commla.runtime.options import options
from commla.runtime.workspace import Budget
from commla.transfer.team import Place
from commla.transfer.view import MatrixView, allocate
from commla.tuning.bounds import factorization_bound, matmul_bound
from commla.tuning.factor import FactorPlan
from commla.tuning.flow import held_entries
from commla.tuning.machine import Machine
from commla.tuning.matmul import MatmulPlan, Product, node_sums, shared_out, working_layouts
from commla.tuning.matmul_cost import ranked_shapes
from commla.tuning.matmul_search import plan_matmul
from commla.tuning.tally import EXACT_RANKS, Leg, Tally, tally

MAX_RANKS = 1 << 20
MAX_FACTORED = 1 << 24  # rows; the rehearsal keeps a few numbers for each
UNLIMITED = 1 << 60
EXACT_STEPS, SAMPLED_STEPS = 1 << 17, 1 << 14  # of all the ranks whose dry runs make a prediction
SAMPLED_RANKS = 128
LAYERED_STEP = 4  # takes as long as so many without layers
GOLDEN_RATIO = (1 + 5**0.5) / 2  # whose multiples are spread most evenly
CORE_BANDWIDTH = 250_000_000  # 100 Gbit/s, shared by 50 cores


@dataclass(frozen=True)
class Prediction:
    """Bytes are those that `commla.traffic()` would count, summed over the ranks."""

    grid: GridShape
    layouts: tuple[Layout, ...]  # of the operands and the result
    total_bytes: int
    max_rank_bytes: int  # that the busiest rank sends
    tier_bytes: dict[str, int]  # that leave a node, a rack, and so on
    messages: int  # roughly
    workspace_bytes: int  # on a rank, with message buffers and plans
    peak_bytes: int  # on a rank: its operands, its result and its workspace
    lower_bound_bytes: int  # on any algorithm that spreads work and data evenly over all the ranks
    seconds: float  # by the planner's model of a machine
    exact: bool  # False where the bytes come from a sample, or depend on LU's pivots


def predict(
    op: Literal["matmul", "cholesky", "lu"],
    shape: Sequence[int],
    *,
    ranks: int,
    layouts: Layout | Sequence[Layout | None] | None = None,
    dtype: DTypeLike = np.float64,
    grid: GridShape | None = None,
    memory_limit: int | str | None = None,
    ranks_per_node: int | None = None,
    tiers: Sequence[Tier] | None = None,
    threads: int = 1,
) -> Prediction:
    """The plan and the cost of a "matmul" of shape (m, n, k), or of a "cholesky" or an "lu".

    `layouts` are those of A, B and `out` for a product, or of `a` and `out` for a factorization
    (of the lower triangle, for Cholesky). Without one for `out`, the result takes the cheapest.
    Without any, the operands lie where they suit commla best, as the prediction's `layouts` show.

    The options default to the current ones; failing those, memory is unlimited, and each rank is
    a node of its own, whose link has a core's typical share: 0.25 GB/s for each of its threads.
    """
    if op not in ("matmul", "cholesky", "lu"):
        raise ValueError(f"op must be 'matmul', 'cholesky' or 'lu', got {op!r}")
    extents = integers("shape", shape, 3 if op == "matmul" else 2, least=0)
    ranks, threads = integers("ranks and threads", (ranks, threads), 2, least=1)
    if ranks > MAX_RANKS or (op != "matmul" and max(extents) > MAX_FACTORED):
        raise ValueError(
            f"predict takes up to {MAX_RANKS} ranks, and factors up to {MAX_FACTORED} rows"
        )
    if op == "cholesky" and extents[0] != extents[1]:
        raise ValueError(f"expected a square shape, got {extents}")
    if grid is not None:
        rows, cols, layers = integers("grid", grid, 3, least=1)
        grid = rows, cols, layers
        if rows * cols * layers > ranks:
            raise ValueError(f"grid {grid} needs more than {ranks} ranks")
    given = {"memory_limit": memory_limit, "ranks_per_node": ranks_per_node, "tiers": tiers}
    given = {name: x for name, x in given.items() if x is not None}
    with options(**given, progress=False) as chosen:
        network = chosen.tiers
        if not (chosen.ranks_per_node or network or chosen.machine != TYPICAL):
            network = (Tier("node", bandwidth=CORE_BANDWIDTH * threads),)
        topology = uniform(ranks, chosen.ranks_per_node or 1, network, chosen.machine)
        stage, kind = DryRun(topology, threads, UNLIMITED), supported_dtype(dtype)
        if 0 in extents:
            return Prediction(
                (1, 1, 1), (), 0, 0, dict.fromkeys(topology.names, 0), 0, 0, 0, 0, 0, True
            )
        if op == "matmul":
            return _matmul(stage, extents, layouts, kind, grid)
        return _factorization(stage, op, extents, layouts, kind, grid)


def _matmul(
    stage: DryRun, extents: Any, layouts: Any, dtype: np.dtype[Any], grid: GridShape | None
) -> Prediction:
    m, n, k = extents

    def planner(machine: Machine) -> tuple[Product, MatmulPlan]:
        sides = grid
        if layouts is None:
            sides = grid or ranked_shapes(extents, dtype, machine)[0][1]
            axes = map(Axis.even, extents, sides)
            a, b, c = map(shared_out, working_layouts(numbered(sides), *axes))
        else:
            a, b, c = _checked(layouts, [(m, k), (k, n), (m, n)], stage.size)
        job = Product(a, b, c, dtype)
        return job, plan_matmul(job, machine, sides)

    job, plan = plan_within_limit(stage, planner)
    # A dry run would take time for each round, of which a tight limit makes millions.
    a, b, c = working_layouts(plan.grid, *plan.axes)
    ends = [(job.a, a, plan.passes[0]), (job.b, b, plan.passes[1])]
    if plan.sums_in_nodes:  # each tile of C is shared out anew
        whole_k = replace(plan, tile=(*plan.tile[:2], k))
        for tile in (now.c for now in whole_k.rounds()):
            halfway = node_sums(tile, stage.topology)
            ends += (tile, halfway, 1), (halfway, plan.result, 1)
    else:
        ends.append((c, plan.result, 1))
    repeated = [(Leg(*end[:2], dtype.itemsize), end[2]) for end in ends]
    bound = partial(matmul_bound, m, n, k)
    traffic = tally(repeated, stage.topology, stage.resolved.budget.chunk_bytes)
    return _summary(stage, plan, (job.a, job.b, plan.result), dtype, traffic, bound)


def _factorization(
    stage: DryRun,
    op: Any,
    shape: Any,
    layouts: Any,
    dtype: np.dtype[Any],
    grid: GridShape | None,
) -> Prediction:
    def matrix(layout: Layout) -> MatrixView:
        return allocate(stage, HOST, layout, dtype)

    if layouts is None:
        anywhere = matrix(default_layout(shape, stage.size))
        own = factorization_plan(op, anywhere, None, False, grid)
        layouts, grid = [own.factor_layout if own.layered else own.work], own.grid.shape
    a, out = (x and matrix(x) for x in _checked(layouts, [shape, shape], stage.size))
    plan = factorization_plan(op, a, out, False, grid)
    if op == "cholesky":
        result = cholesky.cholesky(a, out, False, grid)[0]
    else:
        result = lu.lu(a, out, False, grid, RandomPivots)[0]
    legs = [(Leg(*move), 1) for move in stage.planned_moves or ()]
    ways = tally(legs, stage.topology, stage.resolved.budget.chunk_bytes)
    steps = _steps(stage, op, plan, dtype)
    is_certain = op == "cholesky" or plan.grid.shape[0] * plan.grid.shape[2] == 1
    traffic = Tally(
        ways.sent_bytes + steps.sent_bytes,
        ways.bytes_by_distance + steps.bytes_by_distance,
        ways.messages + steps.messages,
        ways.is_exact and steps.is_exact and is_certain,
    )
    bound = partial(factorization_bound, op, *shape)
    return _summary(stage, plan, (a.layout, result.layout), dtype, traffic, bound)


def _steps(stage: DryRun, op: str, plan: FactorPlan, dtype: np.dtype[Any]) -> Tally:
    """The traffic of a factorization's steps, from a dry run on each rank, or on a sample."""
    topology, players = stage.topology, plan.grid.ranks.ravel()
    steps = len(plan.panels()) * (LAYERED_STEP if plan.layered else 1)
    count = len(players)
    if count > EXACT_RANKS or count * steps > EXACT_STEPS:
        count = min(count, SAMPLED_RANKS, max(2, SAMPLED_STEPS // steps))
    sample = players if count == len(players) else _spread(plan.grid.ranks, count)
    backend, scale = DryBackend(), len(players) / count
    sent, by_distance = np.zeros(topology.ranks), np.zeros(len(topology.seconds_per_byte))
    factor_layout = plan.factor_layout if plan.layered else None
    plan, messages = replace(plan, stair=max(plan.work.shape)), 0.0  # fewer kernels to skip
    for rank in sample.tolist():
        stage.become(rank)
        work = allocate(stage, backend, plan.work, dtype)
        place = Place(plan.grid, work, stage)
        factors = allocate(stage, backend, factor_layout, dtype) if factor_layout else work
        if op == "cholesky":
            cholesky.factor_on_grid(work, factors, place, plan)
        else:
            mask = RandomPivots(work.layout.rows, place.i, min(work.shape))
            lu.factor_on_grid(work, factors, place, plan, mask)
        senders, sizes = np.array(stage.received, np.int64).reshape(-1, 2).T
        distances = 1 + sum(groups[senders] != groups[rank] for groups in topology.groups)
        by_distance += scale * np.bincount(distances, sizes, len(by_distance))
        messages += scale * np.ceil(sizes / stage.resolved.budget.chunk_bytes).sum()
        sent[rank] = stage.sent_bytes
    if count < len(players):  # roles rotate from step to step, so all send about as much
        sent[players] = by_distance.sum() / len(players)
    return Tally(sent, by_distance, messages, count == len(players))


def _spread(ranks: Indices, count: int) -> Indices:
    """Ranks from all rows, columns and layers, and at all distances from the diagonal."""
    pr, pc, layers = ranks.shape
    turns = np.arange(count)
    i = (turns * GOLDEN_RATIO % 1 * pr).astype(int)
    j = (i + (2 * turns + 1) * pc // (2 * count)) % pc
    return ranks[i, j, turns % layers]


class RandomPivots(RowMask):
    """They come from all rows alike, as in a matrix without structure."""

    def __init__(self, rows: Axis, part: int, pivot_count: int) -> None:
        super().__init__(rows, part, pivot_count)
        self.outcome[:-1] = np.random.default_rng(rows.extent).choice(
            rows.extent, pivot_count, replace=False
        )
        self.taken = 0

    def retire(self, numbers: Any) -> PivotRows:
        start, self.taken = self.taken, self.taken + len(numbers) - 1
        return super().retire(np.append(self.outcome[start : self.taken], 0.0)[:, None])


def _checked(layouts: Any, shapes: list[tuple[int, int]], ranks: int) -> list[Any]:
    """One layout for each shape; the last, the result's, may be missing."""
    given = [layouts] * (len(shapes) - 1) if isinstance(layouts, Layout) else list(layouts)
    given += [None] * (len(given) == len(shapes) - 1)
    if not all(x is None or isinstance(x, Layout) for x in given):
        raise TypeError(f"layouts must be layouts, such as A.layout, got {layouts!r}")
    if [getattr(x, "shape", None) for x in given] not in (shapes, [*shapes[:-1], None]):
        raise ValueError(f"layouts must have the shapes {shapes}, of which the last is optional")
    if any(layout.owners.span > ranks for layout in filter(None, given)):
        raise ValueError(f"the layouts name more than {ranks} ranks")
    return given


def _summary(
    stage: DryRun,
    plan: MatmulPlan | FactorPlan,
    layouts: tuple[Layout, ...],
    dtype: np.dtype[Any],
    traffic: Tally,
    bound: Callable[[int, float], float],
) -> Prediction:
    budget, topology = Budget.within(stage.memory_limit), stage.topology
    beyond = traffic.bytes_by_distance[::-1].cumsum()[::-1]
    workspace = plan.workspace_bytes + 8 * budget.chunk_bytes
    held = sum(held_entries(layout, stage.size) for layout in layouts) * dtype.itemsize
    least_entries = stage.size * bound(stage.size, stage.memory_limit / dtype.itemsize)
    return Prediction(
        grid=plan.grid.shape,
        layouts=layouts,
        total_bytes=round(beyond[0]),
        max_rank_bytes=round(traffic.sent_bytes.max()),
        tier_bytes={name: round(beyond[level + 2]) for level, name in enumerate(topology.names)},
        messages=round(traffic.messages),
        workspace_bytes=workspace,
        peak_bytes=int(np.max(held)) + workspace,
        lower_bound_bytes=round(least_entries * dtype.itemsize),
        seconds=plan.seconds,
        exact=traffic.is_exact,
    )
