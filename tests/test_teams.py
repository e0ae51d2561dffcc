"""Broadcasts and sums along a line of a grid, by every shape of tree."""

import numpy as np
import pytest

import commla
from commla.layout.grid import numbered
from commla.runtime.tasks import finish
from commla.transfer.moves import pipeline
from commla.transfer.team import on_grid

from .support import RANK, SIZE, WORLD

pytestmark = [pytest.mark.mpi, pytest.mark.host, pytest.mark.ranks(2, 4, 7)]

SHAPE = 300, 250  # two messages
THIN = {"link_bandwidth": 1e6}  # on which such an array goes down a chain


def term(rank):
    return np.asfortranarray(np.random.default_rng(rank).integers(0, 99, SHAPE), float)


def in_a_row(work, **options):
    """Calls `work` with the team of all ranks. Returns the bytes that each sent off its node."""
    M = commla.zeros((300, 300), layout=commla.block_cyclic((300, 300), 8, (1, SIZE))).view
    row = on_grid(numbered((1, SIZE, 1)), M)
    with commla.options(**options), commla.traffic() as sent, pipeline(M.context), row as place:
        work(place.row)
    return WORLD.allgather(sent.off_node_bytes)


@pytest.mark.parametrize("per_node", [1, 2, 8])
@pytest.mark.parametrize("machine", [None, THIN], ids=["tree", "chain"])
def test_a_broadcast_enters_each_node_once(per_node, machine):
    root, array = SIZE - 1, term(RANK)
    sent = in_a_row(
        lambda team: team.broadcast(array, root).wait(), ranks_per_node=per_node, machine=machine
    )
    np.testing.assert_array_equal(array, term(root))
    others = -(-SIZE // per_node) - 1
    assert sum(sent) == others * array.nbytes
    if machine:
        assert max(sent) <= array.nbytes


def test_a_tree_spares_its_root():
    array = np.ones((8, 8))
    sent = in_a_row(lambda team: team.broadcast(array, 0).wait(), ranks_per_node=1)
    assert sent[0] == min(SIZE - 1, 4) * array.nbytes


def test_an_array_may_change_as_soon_as_it_has_been_sent():
    array = term(RANK)

    def work(team):
        team.broadcast(array, 0).wait()
        if RANK == 0:
            array[...] = np.nan

    in_a_row(work, ranks_per_node=1)
    assert RANK == 0 or (array == term(0)).all()


@pytest.mark.parametrize("per_node", [1, 3])
@pytest.mark.parametrize("shape", [(20, 1), (20, 3), SHAPE], ids=["short", "strided", "long"])
def test_a_sum_and_a_broadcast_that_nothing_delays(per_node, shape):
    array = term(RANK)[: shape[0], : shape[1]]

    def work(team):
        team.sum_now(array, 1)
        team.broadcast_now(array, 1)

    sent = in_a_row(work, ranks_per_node=per_node)
    np.testing.assert_array_equal(array, sum(map(term, range(SIZE)))[: shape[0], : shape[1]])
    assert sum(sent) == 2 * (-(-SIZE // per_node) - 1) * array.nbytes


@pytest.mark.parametrize("per_node", [1, 3])
@pytest.mark.parametrize("columns", [1, SHAPE[1]], ids=["by a tree", "in shares"])
def test_a_sum_on_all(per_node, columns):
    array = term(RANK)[:, :columns]
    in_a_row(lambda team: finish(team.allreduce(array, 1)), ranks_per_node=per_node)
    np.testing.assert_array_equal(array, sum(map(term, range(SIZE)))[:, :columns])
