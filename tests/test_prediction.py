"""commla.predict and `commla plan`, against the traffic of real runs and the lower bounds."""

import math
import subprocess
import sys

import pytest

import commla

from .launch import run
from .support import SIZE, WORLD, assert_close, dense, make_layout, spread, squarest

TOPOLOGIES = [{"ranks_per_node": 1}, {"ranks_per_node": 3}, {"ranks_per_node": 64}]


def assert_predicted(prediction, compute):
    with commla.traffic() as sent:
        compute()
    total, off_node = zip(*WORLD.allgather((sent.bytes, sent.off_node_bytes)), strict=True)
    assert prediction.exact
    assert prediction.total_bytes == sum(total)
    assert prediction.max_rank_bytes == max(total)
    assert prediction.tier_bytes["node"] == sum(off_node)


@pytest.mark.mpi
@pytest.mark.planner
@pytest.mark.ranks(2, 8)
@pytest.mark.parametrize("topology", TOPOLOGIES, ids=["flat", "nodes", "one node"])
@pytest.mark.host  # predictions are for CPUs
class TestAgainstTraffic:
    @pytest.mark.parametrize("kinds", [("cyclic",) * 3, ("irregular", "rows", "shifted"), None])
    @pytest.mark.parametrize("limit", [None, "400kB"])
    def test_matmul(self, topology, kinds, limit):
        m, n, k = 310, 200, 450
        layouts = kinds and [*map(make_layout, kinds, [(m, k), (k, n), (m, n)])]
        with commla.options(memory_limit=limit, **topology):
            plan = commla.predict("matmul", (m, n, k), ranks=SIZE, layouts=layouts)
            A, B, C = (commla.zeros(layout.shape, layout=layout) for layout in plan.layouts)
            grid = None if kinds else plan.grid
            assert_predicted(plan, lambda: commla.matmul(A, B, out=C, grid=grid))

    @pytest.mark.parametrize("limit", [None, "400kB"])
    def test_layers_add_up_within_their_nodes(self, topology, limit):
        a, grid = dense((900, 300)), (1, 1, SIZE)
        A, C = spread(a, "rows"), spread(a[:300], "single")
        with commla.options(
            memory_limit=limit, ranks_per_node=min(4, topology["ranks_per_node"] + 1)
        ):
            layouts = A.T.layout, A.layout, C.layout
            plan = commla.predict("matmul", (300, 300, 900), ranks=SIZE, layouts=layouts, grid=grid)
            assert_predicted(plan, lambda: commla.matmul(A.T, A, out=C, grid=grid))
        assert_close(C, a.T @ a)
        nodes = -(-SIZE // min(4, topology["ranks_per_node"] + 1))
        assert plan.tier_bytes["node"] < (nodes - 0.5) * 300 * 300 * 8

    @pytest.mark.parametrize("layers", [None, 1, 2])
    @pytest.mark.parametrize("kind", ["cyclic", "irregular"])
    def test_cholesky(self, topology, kind, layers):
        layout = make_layout(kind, (150, 150))
        grid = layers and (max(1, SIZE // 4), min(4, SIZE) // layers, layers)
        A = commla.eye(150, layout=layout)
        with commla.options(block_size=32, **topology):
            plan = commla.predict("cholesky", A.shape, ranks=SIZE, layouts=[layout] * 2, grid=grid)
            assert_predicted(plan, lambda: commla.cho_factor(A, True, out=A, grid=grid))

    def test_lu(self, topology):
        layout = make_layout("cyclic", (256, 256))
        A = commla.random((256, 256), layout=layout)
        with commla.options(block_size=32, **topology):
            row, layered = (1, SIZE, 1), (max(1, SIZE // 4), SIZE // 2 // max(1, SIZE // 4), 2)
            plan = commla.predict("lu", A.shape, ranks=SIZE, layouts=[layout], grid=row)
            assert_predicted(plan, lambda: commla.lu_factor(A, grid=row))
            plan = commla.predict("lu", A.shape, ranks=SIZE, layouts=[layout] * 2, grid=layered)
            with commla.traffic() as sent:
                commla.lu_factor(A, out=A, grid=layered)
        assert not plan.exact
        assert WORLD.allreduce(sent.bytes) == pytest.approx(plan.total_bytes, rel=0.05)


@pytest.mark.mpi
@pytest.mark.planner
@pytest.mark.ranks(2, 8)
def test_one_node_of_all_ranks_predicts_a_run_on_one_machine():
    layout = commla.block_cyclic((640, 640), 32, squarest())
    A = commla.eye(640, layout=layout)
    product = commla.predict("matmul", (640,) * 3, ranks=SIZE, layouts=layout, ranks_per_node=SIZE)
    factor = commla.predict("cholesky", A.shape, ranks=SIZE, layouts=layout, ranks_per_node=SIZE)
    for plan, compute in (product, lambda: A @ A), (factor, lambda: commla.cholesky(A, True)):
        with commla.traffic() as sent:
            compute()
        by_rank = WORLD.allgather(sent.bytes)
        assert (plan.total_bytes, plan.max_rank_bytes) == (sum(by_rank), max(by_rank))


@pytest.mark.parametrize("ranks", [64, 65, 127, 1000, 4099, 65_536])
@pytest.mark.parametrize(
    "shape", [(65_536,) * 3, (131_072, 131_072, 1024), (4096, 4096, 1 << 24)], ids=str
)
def test_matmul_comes_close_to_the_lower_bound(shape, ranks):
    plan = commla.predict("matmul", shape, ranks=ranks)
    assert plan.total_bytes <= 1.15 * plan.lower_bound_bytes
    # The bound is for an even spread, so it binds a plan only for the ranks that it keeps busy.
    busy = commla.predict("matmul", shape, ranks=math.prod(plan.grid), grid=plan.grid)
    assert busy.lower_bound_bytes <= plan.total_bytes


@pytest.mark.parametrize(
    ("op", "shape"), [("matmul", (512,) * 3), ("cholesky", (512, 512)), ("lu", (512, 512))]
)
def test_the_lower_bound_does_not_follow_the_plan(op, shape):
    alone, spread_out = (
        commla.predict(op, shape, ranks=64, grid=grid) for grid in [(1, 1, 1), (4, 4, 4)]
    )
    assert alone.lower_bound_bytes == spread_out.lower_bound_bytes
    assert 0 == alone.total_bytes < alone.lower_bound_bytes <= spread_out.total_bytes


def test_the_lower_bound_of_a_cube_is_its_surface():
    n = 4096
    assert commla.predict("matmul", (n, n, n), ranks=64).lower_bound_bytes == pytest.approx(
        8 * 64 * 3 * ((n / 4) ** 2 - n * n / 64)
    )


@pytest.mark.parametrize("block", [32, 64, 128, 256, 512])
@pytest.mark.parametrize(("op", "most"), [("cholesky", 37e9), ("lu", 48e9)])
def test_factorizations_on_1024_ranks(op, most, block):
    layout = commla.block_cyclic((16_384, 16_384), block, (32, 32))
    plan = commla.predict(op, layout.shape, ranks=1024, layouts=[layout] * 2)
    assert 0 < plan.lower_bound_bytes < plan.total_bytes <= most


@pytest.mark.parametrize(
    ("side", "per_node", "link", "megabytes"),
    [
        (8, 1, 250e6, (343, 270, 60, 186, 275)),
        (4, 1, 250e6, (186, 172, 26, 102, 158)),
        (8, 1, 12.5e9, (472, 270, 60, 236, 275)),
        (4, 1, 12.5e9, (202, 172, 26, 102, 158)),
        (4, 4, 12.5e9, (101, 9.6, 13, 53, 106)),
    ],
)
def test_the_plans_for_small_clusters_move_few_bytes(side, per_node, link, megabytes):
    def layout(*shape):
        return commla.block_cyclic(shape, 64, (side, side))

    square, long = layout(2048, 2048), layout(16_384, 544)
    jobs = [
        ("matmul", (2048, 2048, 2048), [square] * 3),
        ("matmul", (544, 544, 16_384), [long.T, long, layout(544, 544)]),
        ("matmul", (4096, 4096, 128), [layout(4096, 128), layout(128, 4096), layout(4096, 4096)]),
        ("cholesky", square.shape, [square] * 2),
        ("lu", square.shape, [square] * 2),
    ]
    for (op, shape, layouts), most in zip(jobs, megabytes, strict=True):
        with commla.options(machine={"link_bandwidth": link}, ranks_per_node=per_node):
            plan = commla.predict(op, shape, ranks=side**2, layouts=layouts)
        assert plan.tier_bytes["node"] <= most * 1e6, (op, shape)


def test_a_sample_of_the_transfers_gives_nearly_the_same_bytes(monkeypatch):
    def bytes_by_tier():
        tiers = [commla.Tier("rack", size=4)]
        plan = commla.predict("cholesky", (8192, 8192), ranks=256, ranks_per_node=8, tiers=tiers)
        return plan.exact, [plan.total_bytes, *plan.tier_bytes.values()]

    is_exact, expected = bytes_by_tier()
    monkeypatch.setattr("commla.tuning.tally.EXACT_RANKS", 0)
    monkeypatch.setattr("commla.prediction.EXACT_RANKS", 0)
    monkeypatch.setattr("commla.tuning.tally.SAMPLE_RANKS", 2048)
    assert is_exact
    assert bytes_by_tier() == (False, pytest.approx(expected, rel=0.1))
    assert expected[0] > expected[1] > expected[2] > 0


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (("qr", (9, 9)), {}, "op must be"),
        (("matmul", (9, 9)), {}, "shape must be 3 integers"),
        (("cholesky", (9, 8)), {}, "square"),
        (("lu", (9, 9)), {"grid": (2, 2, 2)}, "more than 4 ranks"),
        (("lu", (9, 9)), {"layouts": commla.block_cyclic((8, 8), 2, (2, 2))}, "shapes"),
        (("lu", (9, 9)), {"tiers": [commla.Tier("rack")]}, "size or labels"),
        (("lu", (10**12, 10**12)), {}, "up to"),
    ],
)
def test_bad_arguments(arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        commla.predict(*arguments, ranks=4, **keywords)


def test_the_command_needs_no_mpi_library():
    command = [sys.executable, "-m", "commla", "plan", "matmul", "4096", "--ranks", "64"]
    env = {"MPI4PY_LIBMPI": "/no/such/libmpi.so"}
    job = run(command, 60, env, stdout=subprocess.PIPE, text=True)
    assert job.returncode == 0
    grids = dict(line.split()[:2] for line in job.stdout.splitlines()[1:6])
    assert grids == {
        "chosen": "4×4×4",
        "1D": "1×64×1",
        "2D": "8×8×1",
        "2.5D": "5×6×2",
        "3D": "4×4×4",
    }


@pytest.mark.parametrize("op", ["cholesky", "lu"])
def test_a_tight_limit_does_not_gather_the_matrix_on_one_rank(op):
    with commla.options(memory_limit="3MB"):
        assert commla.predict(op, (2000, 2000), ranks=4).grid != (1, 1, 1)
    with commla.options(memory_limit="100kB"), pytest.raises(MemoryError, match="memory_limit"):
        commla.predict(op, (2000, 2000), ranks=4)
    assert commla.predict(op, (64, 64), ranks=4).grid == (1, 1, 1)  # where that is faster
