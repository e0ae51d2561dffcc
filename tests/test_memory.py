"""Workspace stays under the limit, and nothing leaks."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import commla

from .support import (
    SIZE,
    WORLD,
    assert_close,
    assert_solves,
    dense,
    make_layout,
    raises_everywhere,
    spread,
    squarest,
)

pytestmark = [pytest.mark.mpi, pytest.mark.host]
MB = 10**6


def measure(compute):
    """The result of `compute()`, and the most bytes that it had allocated at once."""
    tracemalloc.start()
    try:
        return compute(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def local_bytes(A):
    return sum(block.array.nbytes for block in A.blocks())


def big(comm, block=32, seed=0):
    """A matrix of which each rank holds about 3 MB."""
    n = int(620 * SIZE**0.5)
    layout = commla.block_cyclic((n, n), block, squarest())
    return commla.random((n, n), seed=seed, layout=layout, comm=comm)


@pytest.mark.ranks(1, 2, 6)
@pytest.mark.parametrize("limit", [1 * MB, 4 * MB])
class TestUnderALimit:
    @pytest.fixture(autouse=True)
    def warm_up(self, limit):
        """Modules imported on first use, and plans from earlier tests, are not workspace."""
        with commla.options(memory_limit=limit):
            A = commla.redistribute(commla.eye(9), make_layout("unit", (9, 9)), relabel=True)
            commla.inv(A @ A)

    def test_matmul(self, fresh_comm, limit):
        A, B, C = big(fresh_comm), big(fresh_comm, (24, 50), seed=1), big(fresh_comm)
        with commla.options(memory_limit=limit):
            _, peak = measure(lambda: commla.matmul(A.T, B, out=C))
        assert peak <= limit
        x = dense((A.shape[0],))
        assert_close(C.gather() @ x, A.gather().T @ (B.gather() @ x), ulps=1000)

    def test_transform(self, fresh_comm, limit):
        A, B = big(fresh_comm), big(fresh_comm, (7, 128))
        with commla.options(memory_limit=limit):
            _, peak = measure(lambda: commla.transform(A.T, B, alpha=2, beta=1))
        assert peak <= limit
        a = A.gather()
        assert_close(B, 2 * a.T + a)

    @pytest.mark.parametrize(
        ("factor", "solve"),
        [(commla.cho_factor, commla.cho_solve), (commla.lu_factor, commla.lu_solve)],
    )
    def test_factor_and_solve(self, fresh_comm, limit, factor, solve):
        R = big(fresh_comm)
        n = R.shape[0]
        A = R + R.T + commla.eye(n, comm=fresh_comm) * n
        B = commla.random((n, 100), comm=fresh_comm)
        with commla.options(memory_limit=limit):
            factors, peak = measure(lambda: factor(A))
            assert peak <= limit + local_bytes(next(iter(factors)))  # the result is not workspace
            X, peak = measure(lambda: solve(factors, B))
            assert peak <= limit + local_bytes(X)
        assert_solves(A.gather(), X, B.gather())


@pytest.mark.ranks(2, 6, 7, 8)
def test_a_limit_that_no_plan_meets():
    a = dense((200, 200))
    A, B = spread(a), spread(a, "rows")
    for compute in (lambda: A @ B, lambda: commla.lu_factor(A)):
        with raises_everywhere(MemoryError, "memory_limit"), commla.options(memory_limit=16):
            compute()


@pytest.mark.ranks(2)
def test_tall_slabs_move_through_reused_buffers():
    def entry(i, j):  # exact in single precision
        return i.astype("f") + (j % 83 * 200_000).astype("f")

    shape = (200_000, 600)
    A = commla.from_function(entry, shape, layout=make_layout("rows", shape), dtype="f")
    B = commla.zeros(shape, layout=make_layout("columns", shape), dtype="f")
    commla.transform(A, B, alpha=2)
    _, peak = measure(lambda: commla.transform(A, B))
    assert peak < MB / 4
    rows, cols = B.rows[:, None], B.cols
    for start in range(0, shape[0], 10_000):
        part = slice(start, start + 10_000)
        assert np.array_equal(B.local[part], entry(rows[part], cols))


def unused_handles():
    """The handles that new communicators get. They change when one is kept."""
    comms = [WORLD.Dup() for _ in range(16)]
    handles = {comm.py2f() for comm in comms}
    for comm in reversed(comms):
        comm.Free()
    return handles


@pytest.mark.ranks(2)
def test_thousands_of_changing_shapes_leak_nothing():
    A = spread(dense((60, 60)))

    def work(steps):
        for step in steps:
            m, n = 1 + step // 40, 1 + step % 40
            C = A[:m, :n] @ A[:n, :m]
            if step % 10 == 0:
                commla.lu_factor(C + commla.eye(m), grid=[(2, 1, 1), (1, 1, 2)][step % 20 // 10])
        gc.collect()
        return sys.getallocatedblocks(), unused_handles()

    with commla.options(memory_limit="32MB"):  # cached plans get a share of it, and soon fill that
        objects, handles = work(range(1000))
        objects_later, handles_later = work(range(1000, 2400))
    assert objects_later < 1.03 * objects
    assert handles_later == handles


def test_freeing_a_communicator_frees_what_hangs_on_it():
    handles = unused_handles()
    for _ in range(3):
        comm = WORLD.Dup()
        assert commla.norm(commla.inv(commla.eye(4, comm=comm))) == 2
        comm.Free()
    assert unused_handles() == handles
