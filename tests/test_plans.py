"""The planners, at rank counts and sizes that no test machine could run."""

from itertools import permutations

import numpy as np
import pytest

import commla
from commla.backend import HOST
from commla.layout.axis import Axis
from commla.layout.constructors import default_layout
from commla.layout.topology import Rates, uniform
from commla.transfer.routes import Router
from commla.transfer.schedule import Move, Schedule
from commla.transfer.view import MatrixView
from commla.tuning import relabel
from commla.tuning.factor import Factorization
from commla.tuning.factor_search import plan_factorization
from commla.tuning.machine import Machine, NoRoomError
from commla.tuning.matmul import Product
from commla.tuning.matmul_search import plan_matmul

DOUBLE = np.dtype(np.float64)
THIN = Rates(link_bandwidth=250e6)


def product_plan(m, n, k, ranks, memory_limit=1 << 62, block=64):
    grid = default_layout((1, 1), ranks).grid
    a, b, c = (commla.block_cyclic(shape, block, grid) for shape in ((m, k), (k, n), (m, n)))
    machine = Machine(uniform(ranks, 1, rates=THIN), memory_limit=memory_limit)
    return plan_matmul(Product(a, b, c, DOUBLE), machine, None)


def factor_plan(kind, n, ranks, memory_limit=1 << 62):
    layout = default_layout((n, n), ranks)
    machine = Machine(uniform(ranks, 1, rates=THIN), memory_limit=memory_limit)
    return plan_factorization(Factorization(kind, layout, layout, DOUBLE, layout), machine, None)


def owner_table(layout):
    m, n = layout.shape
    return np.array([[layout.owner(i, j) for j in range(n)] for i in range(m)])


@pytest.mark.parametrize("ranks", [37, 65, 127, 509])
def test_an_awkward_rank_count_gets_a_solid_grid_with_idle_ranks(ranks):
    sides = product_plan(8192, 8192, 8192, ranks).grid.shape
    assert 0.85 * ranks <= np.prod(sides) < ranks
    assert max(sides) <= 2.5 * min(sides)


@pytest.mark.parametrize("kind", ["cholesky", "lu"])
def test_a_prime_rank_count_factors_on_more_than_one_row(kind):
    rows, cols, layers = factor_plan(kind, 30_000, 67).grid.shape
    assert min(rows, cols) >= 3
    assert 56 <= rows * cols * layers < 67


@pytest.mark.parametrize(
    ("kind", "n", "ranks"), [("cholesky", 65_536, 1024), ("lu", 262_144, 65_536)]
)
def test_layers_are_used_at_scale_and_dropped_when_memory_is_short(kind, n, ranks):
    roomy = factor_plan(kind, n, ranks)
    assert roomy.grid.shape[2] > 1
    limit = n**2 * 8 // ranks
    tight = factor_plan(kind, n, ranks, memory_limit=limit)
    assert tight.grid.shape[2] == 1
    assert tight.workspace_bytes <= limit


def test_a_long_inner_dimension_is_the_one_that_is_split():
    assert product_plan(544, 544, 1 << 20, 64).grid.shape == (1, 1, 64)


def test_a_huge_product_is_planned_without_overflow():
    m, k, ranks, limit = 34_816, 14_942_208, 1024, 4 << 30
    plan = product_plan(m, m, k, ranks, memory_limit=limit)
    assert 0 < plan.workspace_bytes <= limit
    assert np.prod(plan.grid.shape) > 0.95 * ranks
    # No rank can do with less than the surface of its share of the cube, less what it holds.
    floor = 3 * (m * m * k / ranks) ** (2 / 3) - (2 * m * k + m * m) / ranks
    assert floor * ranks * 8 < plan.total_bytes < 31 * 2 * m * k * 8  # SUMMA on 32 x 32


def test_messages_from_a_cell_above_two_to_the_31_entries_stay_small_and_cover_it():
    shape = 50_000, 50_000
    source = commla.block_cyclic(shape, 64, (1, 1))
    target = commla.block_cyclic(shape, 64, (1, 1), ranks=[[1]])
    held = MatrixView(None, HOST, source, DOUBLE, {(0, 0): np.broadcast_to(0.0, shape)})
    schedule = Schedule(Router(uniform(2, 1)), 0, 64 << 20)
    schedule.add(Move(held, MatrixView(None, HOST, target, DOUBLE, {})))
    sizes = [message.nbytes for message in schedule.outgoing()]
    assert max(sizes) <= 64 << 20
    assert sum(sizes) == 8 * 50_000**2


def test_a_limit_below_every_plan_is_refused_with_what_would_do():
    with pytest.raises(NoRoomError) as refusal:
        product_plan(4096, 4096, 4096, 4, memory_limit=1000)
    needed = refusal.value.needed
    assert product_plan(4096, 4096, 4096, 4, memory_limit=needed).workspace_bytes <= needed


def test_spare_memory_is_not_spent():
    plan = product_plan(16_384, 16_384, 16_384, 4)
    assert plan.workspace_bytes < 0.5 * 8 * 16_384**2 / 4


@pytest.mark.parametrize("dense_ranks", [512, 0], ids=["dense", "sparse"])
@pytest.mark.parametrize("seed", range(8))
def test_relabeling_keeps_as_much_as_the_best_permutation(seed, dense_ranks, monkeypatch):
    monkeypatch.setattr(relabel, "DENSE_RANKS", dense_ranks)
    rng = np.random.default_rng([seed, dense_ranks])
    source, target = (
        commla.blocked(
            *([0, *np.sort(rng.integers(0, 13, 2)), 12] for _ in "rc"), rng.integers(0, 5, (3, 3))
        )
        for _ in "st"
    )
    before, after = owner_table(source), owner_table(target)
    best = max((np.array(labels)[after] == before).sum() for labels in permutations(range(5)))
    assert (owner_table(relabel.relabeled(source, target, uniform(5, 1))) == before).sum() == best


@pytest.mark.parametrize("seed", range(20))
def test_regrouping_and_windows_keep_each_index_in_its_part(seed):
    rng = np.random.default_rng(seed)
    parts = rng.integers(0, 4, rng.integers(1, 40)).repeat(rng.integers(1, 4))
    axis = Axis(np.ones_like(parts), parts, 4)
    finer, window = axis.regrouped(12), axis.tile(2, 5)
    for part in range(4):
        indices = np.flatnonzero(parts == part)
        shares = [finer.indices(3 * part + way) for way in range(3)]
        assert np.concatenate(shares).tolist() == indices.tolist()
        assert np.ptp([len(share) for share in shares]) <= 1
        assert window.indices(part).tolist() == indices[2:5].tolist()
