"""commla.collectives against NumPy on the arrays that every rank can make for itself."""

import numpy as np
import pytest

import commla
from commla import collectives

from .support import RANK, SIZE, WORLD, raises_everywhere

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 2, 7)]

ALGORITHMS = ["auto", "ring", "tree", "shared", "hierarchical", "mpi"]
REFERENCES = {"sum": np.sum, "max": np.max, "min": np.min}
LARGE = 150_001  # several messages, through the arena


def term(rank, shape, dtype="f8"):
    """Whole numbers, so that every order of adding gives the same sum."""
    values = np.random.default_rng(rank).integers(0, 17, shape)
    return np.asarray(values * (1 + 1j) if np.dtype(dtype).kind == "c" else values, dtype)


def terms(shape, dtype="f8"):
    return np.array([term(rank, shape, dtype) for rank in range(SIZE)])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.fixture(params=["one node", "racks"])
def _topology(request):
    racks = {"ranks_per_node": 2, "tiers": [commla.Tier("rack", size=3)]}
    with commla.options(**(racks if request.param == "racks" else {})):
        yield


@pytest.mark.usefixtures("_topology")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("shape", "dtype"), [((5, 3), "c8"), ((0,), "f4"), ((LARGE,), "f8")])
def test_every_collective(algorithm, shape, dtype):
    x, every = term(RANK, shape, dtype), terms(shape, dtype)
    total, root, how = every.sum(axis=0), SIZE // 2, {"algorithm": algorithm}
    assert_same(collectives.allreduce(x, **how), total)
    assert_same(collectives.reduce_scatter(x, **how), np.array_split(total, SIZE)[RANK])
    assert_same(collectives.bcast(x if root == RANK else None, root=root, **how), every[root])
    reduced = collectives.reduce(x, root=root, **how)
    assert_same(reduced, total if root == RANK else None)
    uneven = np.concatenate([every[rank][rank:] for rank in range(SIZE)])
    assert_same(collectives.allgather(x[RANK:], **how), uneven)
    assert_same(x, every[RANK])


@pytest.mark.parametrize("algorithm", ["auto", "tree"])
@pytest.mark.parametrize("op", REFERENCES)
@pytest.mark.parametrize("dtype", ["i1", "u4", "i8", "f2", "f4"])
def test_operations_and_dtypes(algorithm, op, dtype):
    expected = REFERENCES[op](terms(11, dtype), axis=0).astype(dtype)
    assert_same(collectives.allreduce(term(RANK, 11, dtype), op=op, algorithm=algorithm), expected)


@pytest.mark.parametrize("op", ["max", "min"])
def test_a_nan_on_one_rank_reaches_all(op):
    x = np.where(np.arange(SIZE) == RANK, np.nan, 1.0)
    assert np.isnan(collectives.allreduce(x, op=op)).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_all_ranks_get_the_same_bits(algorithm):
    x = np.random.default_rng(RANK).standard_normal(9001) * 10.0**RANK
    with commla.options(ranks_per_node=3):
        sums = [collectives.allreduce(x, algorithm=algorithm).tobytes() for _ in range(2)]
    assert len({*WORLD.allgather(sums[0]), sums[1]}) == 1


@pytest.mark.parametrize("algorithm", ["auto", "ring"])
def test_out_in_place_strided_and_overlapping(algorithm):
    total = terms((6, 4)).sum(axis=0)
    for _ in range(2):  # the second time, small calls take a shorter way
        x = term(RANK, (6, 4))
        assert collectives.allreduce(x, out=x, algorithm=algorithm) is x
        assert_same(x, total)
        x = np.asfortranarray(term(RANK, (6, 4)))
        assert_same(collectives.allreduce(x, out=x, algorithm=algorithm), total)
        wide = np.vstack([term(RANK, (6, 4)), np.zeros((1, 4))])
        assert_same(collectives.allreduce(wide[:6], out=wide[1:], algorithm=algorithm), total)
    assert collectives.allreduce(RANK + 1.0, algorithm=algorithm) == SIZE * (SIZE + 1) / 2


@pytest.mark.parametrize("per_node", [2, 3])
@pytest.mark.parametrize("algorithm", ["auto", "hierarchical"])
def test_an_array_crosses_between_nodes_twice_for_each_other_node(per_node, algorithm):
    x, nodes = term(RANK, LARGE), -(-SIZE // per_node)
    tiers = [commla.Tier("rack", labels=[node % 2 for node in range(nodes)])]
    with commla.options(ranks_per_node=per_node, tiers=tiers), commla.traffic() as sent:
        collectives.allreduce(x, algorithm=algorithm)
    by_rank = WORLD.allgather(sent.off_node_bytes)
    assert sum(by_rank) == 2 * (nodes - 1) * x.nbytes
    assert nodes == 1 or min(by_rank) > 0  # no leader does it all


@pytest.mark.ranks(2, 7)
def test_trouble_on_one_rank_is_an_error_on_all():
    x = np.ones(4)
    collectives.allreduce(x)
    with raises_everywhere(ValueError, "disagree about shape"):
        collectives.allreduce(np.ones(4 + (RANK == 1)))
    with raises_everywhere(ValueError, "disagree about op"):
        collectives.allreduce(x, op="max" if RANK else "sum")
    with raises_everywhere(ValueError, "out must be"):
        collectives.allreduce(x, out=np.ones(4 + (RANK == 1)))
    with raises_everywhere(ValueError, "algorithm must be"):
        collectives.bcast(x, algorithm="butterfly")
    with raises_everywhere(TypeError, "max is not defined"):
        collectives.reduce(x * 1j, op="max")
    assert_same(collectives.allreduce(x), x * SIZE)
