"""Inputs on which distributed libraries are known to go wrong, at the grids that provoke it."""

import mmap
import tracemalloc

import numpy as np
import pytest

import commla
from commla import scalapack as sl

from .scalapack_support import Stored
from .support import RANK, assert_close, assert_equal, assert_lu_of, dense, spread

pytestmark = pytest.mark.mpi


@pytest.mark.ranks(6)
def test_all_four_ranks_of_a_grid_learn_the_first_zero_pivot():
    ictxt, n = sl.blacs_gridinit("R", 2, 2), 137
    one_zero_column = dense((n, n)) * (np.arange(n) != 13)
    infos = []
    for a in np.ones((n, n)), np.zeros((n, n)), one_zero_column:
        A = Stored(a, ictxt, block=(32, 32), source=(0, 0), offset=(0, 0))
        infos.append(sl.pdgetrf(n, n, *A, np.zeros(len(A.array), np.intc)))
    sl.blacs_gridexit(ictxt)
    assert infos == ([2, 1, 14] if RANK < 4 else [-602] * 3)


@pytest.mark.ranks(3)
def test_relabeling_a_cycle_of_three_ranks_sends_nothing():
    """Unlike a swap, a cycle is not its own inverse."""
    a = dense((30, 31))
    A = spread(a, commla.block_cyclic(a.shape, 4, (1, 3)))
    cycled = commla.block_cyclic(a.shape, 4, (1, 3), ranks=[[1, 2, 0]])
    with commla.traffic() as sent:
        B = commla.redistribute(A, cycled, relabel=True)
    assert (sent.bytes, sent.messages, B.layout) == (0, 0, A.layout)
    assert_equal(B, a)


@pytest.mark.host
@pytest.mark.ranks(6)
@pytest.mark.parametrize(("before", "after"), [((2, 3), (3, 2)), ((1, 1), (2, 2))])
def test_a_repeated_change_of_grid_allocates_no_buffer(before, after):
    shape = 900, 800
    A = commla.random(shape, layout=commla.block_cyclic(shape, 32, before))
    B = commla.zeros(shape, layout=commla.block_cyclic(shape, 32, after))
    with commla.options(ranks_per_node=3):  # some data goes by shared memory, and some by messages
        commla.transform(A, B, alpha=2)
        tracemalloc.start()
        commla.transform(A, B)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 100_000  # less than one rank has for another
    assert np.array_equal(B.local, commla.random(shape, layout=B.layout).local)


@pytest.mark.host
@pytest.mark.ranks(2)
def test_the_far_corner_of_a_local_block_above_two_to_the_31_entries(tmp_path):
    """The block is a sparse file, of which only the corner's pages ever exist."""
    n, local = 47_000, np.empty((0, 0), np.float32)
    if RANK == 0:
        with open(tmp_path / "block", "w+b") as file:
            file.truncate(4 * n * n)
            local = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32).reshape(n, n)
    corner = commla.from_local(local, commla.block_cyclic((n, n), 64, (1, 1)))[-40:, -40:]
    a = dense((40, 40), np.float32)
    A = spread(a)
    commla.matmul(A, A.T, out=corner, grid=(1, 1, 1))  # so that BLAS works in the block itself
    assert_close(corner, a @ a.T)
    commla.transform(A, corner)
    if RANK == 0:
        assert_equal(local[-40:, -40:], a)
    assert_lu_of(a, commla.lu_factor(corner, out=corner))


@pytest.mark.mpi
@pytest.mark.ranks(1)
@pytest.mark.parametrize(("dtype", "width"), [("f", 4), ("d", 8)])
def test_negating_one_column_of_a_narrow_row_major_array(dtype, width):
    a = dense((13, width), dtype)
    column = spread(a, "single", "C")[:, :1]
    assert_equal(np.negative(column, out=column), -a[:, :1].copy())
