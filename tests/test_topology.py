"""Nodes: the shared arena, what crosses between nodes, and relabeling by the cost of links."""

import numpy as np
import pytest

import commla
from commla.runtime import arena
from commla.runtime.context import Context

from .support import RANK, SIZE, WORLD, assert_close, assert_solves, dense

pytestmark = pytest.mark.mpi


def exercise(comm):
    """Operations whose messages are large enough for the arena. Returns their results."""
    n = 420
    a = dense((n, n))
    A = commla.scatter(a, layout=commla.block_cyclic((n, n), 70, (1, SIZE)), comm=comm)
    C = commla.matmul(A.T, A, grid=(1, SIZE, 1))
    x = commla.lu_solve(commla.lu_factor(A, grid=(1, SIZE // 2, 2)), a[:, :3])
    assert_close(C, a.T @ a)
    assert_solves(a, x, a[:, :3])
    return C.gather().tobytes(), x.tobytes()


@pytest.mark.ranks(2, 6)
@pytest.mark.parametrize("per_node", [None, 2, 4])
def test_shared_memory_and_messages_give_the_same_bits(fresh_comm, per_node):
    with commla.options(ranks_per_node=per_node, shared_memory=False):
        by_messages = exercise(fresh_comm)
    assert Context.of(fresh_comm).arena is None
    with commla.options(ranks_per_node=per_node):
        assert exercise(fresh_comm) == by_messages
    assert Context.of(fresh_comm).arena is not None


@pytest.mark.ranks(6)
@pytest.mark.parametrize(("free", "slots"), [(64 << 20, 5), (8 << 20, None)])
def test_the_arena_takes_a_quarter_of_a_small_file_system_or_none(
    fresh_comm, monkeypatch, free, slots
):
    monkeypatch.setattr(arena, "_free_bytes", lambda: free)
    with commla.options(ranks_per_node=3):
        exercise(fresh_comm)
    assert getattr(Context.of(fresh_comm).arena, "slots", None) == slots


@pytest.mark.ranks(7)
@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_block_crosses_once_for_each_node(shared_memory):
    A = commla.random((700, 700))
    expected = A.gather()
    with commla.options(ranks_per_node=3, shared_memory=shared_memory), commla.traffic() as sent:
        assert np.array_equal(A.gather(), expected)
    assert WORLD.allreduce(sent.off_node_bytes) == 2 * expected.nbytes
    assert WORLD.allreduce(sent.bytes) == 6 * expected.nbytes


@pytest.mark.ranks(6)
def test_relabeling_keeps_data_in_its_node_when_it_cannot_keep_it_in_its_rank():
    source = commla.blocked([0, 30, 60], [0, 5], [[5], [0]])
    target = commla.blocked(np.arange(0, 61, 10), [0, 5], np.arange(6)[:, None])
    A = commla.random((60, 5), layout=source)
    with commla.options(ranks_per_node=3), commla.traffic() as sent:
        B = commla.redistribute(A, target, relabel=True)
    assert sent.off_node_bytes == 0
    assert sent.bytes == (20 * 5 * 8 if RANK in (0, 5) else 0)
    assert np.array_equal(B.gather(), A.gather())
