"""Workspace stays under the limit, and nothing leaks."""

import contextlib
import gc
import mmap
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest

import commla
from commla.algorithms.inverse import invert_from_cholesky
from commla.runtime import node

from .support import (
    OPS,
    SIZE,
    WORLD,
    assert_close,
    assert_equal,
    assert_solves,
    definite,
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


@pytest.mark.ranks(1, 2, 4, 6)
@pytest.mark.planner  # which must find a plan within the limit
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


@pytest.mark.ranks(1)
@pytest.mark.parametrize(
    ("call", "dtype", "kind", "op"),
    [
        (commla.matmul_triangular, "D", "single", "C"),
        (commla.matmul_triangular, "D", "single", "N"),
        (commla.solve_triangular, "f", "single", "N"),
        (commla.solve_triangular, "d", "irregular", "N"),
        (commla.matmul_symmetric, "D", "single", "N"),
    ],
)
def test_a_triangle_that_blas_cannot_take_as_it_lies(call, dtype, kind, op):
    T = OPS[op](spread((dense((400, 400)) + 400 * np.eye(400)).astype(dtype), kind, "F"))
    B, C = (spread(dense((400, 256), np.result_type(dtype, "d")), "single", "F") for _ in "BC")
    with commla.options(memory_limit=MB):
        _, peak = measure(lambda: call(T, B, out=C))
    assert peak <= MB


@pytest.mark.ranks(1)
@pytest.mark.parametrize("order", "CF")
def test_the_second_triangle_of_a_complex_factor_is_conjugated_within_the_limit(order):
    L = spread(np.tril(dense((400, 400), "D")) + 400 * np.eye(400), "single", order)
    b = spread(dense((400, 1), "D"), "single", "F")
    with commla.options(memory_limit=MB):
        _, peak = measure(lambda: commla.cho_solve((L, True), b, check_finite=False, out=b))
    assert peak <= MB


@pytest.mark.ranks(1)
def test_an_inverse_under_a_tight_limit_is_not_refused_halfway():
    a = definite(129)
    factor, served = np.linalg.cholesky(a), 0
    for limit in range(100_000, 200_000, 5_000):
        L = spread(factor, "single", "F")
        try:
            with commla.options(memory_limit=limit):
                invert_from_cholesky(L.view)
        except MemoryError:
            assert_equal(L, factor)
        else:
            assert_close(np.tril(L.gather()), np.tril(np.linalg.inv(a)))
            served += 1
    assert served


@pytest.mark.ranks(2, 4)
def test_what_a_call_leaves_in_kept_memory_never_reaches_a_result():
    a, b = definite(420), dense((420, 420), seed=1)
    for values in np.full_like(a, np.nan), a:
        A, B = spread(values), spread(b)
        Q, R = commla.qr(A, check_finite=False)
        product = commla.matmul(A, B, grid=(1, 1, SIZE))
        X = commla.lu_solve(commla.lu_factor(A, check_finite=False), B, check_finite=False)
    assert_close(Q @ R, a)
    assert_close(product, a @ b)
    assert_solves(a, X, b)


@pytest.mark.ranks(2, 4, 6, 7, 8)
@pytest.mark.planner
def test_a_limit_that_no_plan_meets():
    a = dense((200, 200))
    A, B = spread(a), spread(a, "rows")
    for compute in (lambda: A @ B, lambda: commla.lu_factor(A)):
        with raises_everywhere(MemoryError, "memory_limit"), commla.options(memory_limit=16):
            compute()


@pytest.mark.ranks(1)
@pytest.mark.parametrize("assume_a", ["gen", "upper triangular"])
def test_an_inverse_in_place_is_refused_untouched_or_not_at_all(assume_a):
    a = np.triu(dense((200, 200)), -200 if assume_a == "gen" else 0) + 200 * np.eye(200)
    A = spread(a, "single", order="F")
    refusals = 0
    for limit in np.geomspace(60_000, MB, 30):
        with commla.options(memory_limit=int(limit)), contextlib.suppress(MemoryError):
            commla.inv(A, overwrite_a=True, assume_a=assume_a)
            break
        refusals += 1
        assert_equal(A, a)
    assert refusals
    assert_close(A, np.linalg.inv(a))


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
@pytest.mark.planner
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


@pytest.mark.ranks(1, 2, 4)
def test_a_call_that_the_node_cannot_hold_is_refused_before_it_starts(monkeypatch):
    A = commla.zeros((8000, 8000))
    monkeypatch.setattr(node, "free_memory", lambda: {0: 50 * MB})
    message = r"needs 512 MB on one node .* room for 50 MB: a shape of about \(2500, 2500\) would"
    for compute in A.copy, lambda: A + 1, lambda: commla.random(A.shape), lambda: commla.inv(A):
        with raises_everywhere(MemoryError, message):
            compute()
    with raises_everywhere(MemoryError, "would fit"):
        commla.lu_factor(A)


@pytest.mark.ranks(2)
def test_workspace_that_one_rank_cannot_get(monkeypatch):
    def refuse(*_):
        raise OSError

    A, B = big(WORLD), big(WORLD)
    before = A.gather()
    if WORLD.rank == 1:
        monkeypatch.setattr(mmap, "mmap", refuse)
    for compute in lambda: commla.lu_factor(A, out=A), lambda: commla.matmul(B.T, B[:, :], out=A):
        with raises_everywhere(MemoryError, "workspace"):
            compute()
    assert np.array_equal(A.gather(), before)


@pytest.mark.ranks(1)
def test_a_cgroups_limit_and_use_are_read(tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "job/memory.stat").write_text("anon 300\nfile 600\nanon_thp 5\n")
    monkeypatch.setattr(node, "_cgroups", partial(node._cgroups, tmp_path / "cgroup", tmp_path))
    monkeypatch.setattr(node, "MEMORY_INFO", tmp_path / "meminfo")
    node.MEMORY_INFO.write_text("MemAvailable:   4 kB\nSwapFree:   0 kB\n")
    assert node.free_memory() == {0: 4096, (tmp_path / "job").stat().st_ino: 700}


@pytest.mark.ranks(2)
def test_ranks_with_cgroups_of_their_own_are_each_held_to_theirs(monkeypatch):
    monkeypatch.setattr(node, "free_memory", lambda: {0: 900 * MB, 1 + WORLD.rank: 150 * MB})
    assert commla.zeros((5000, 5000)).local.nbytes < 150 * MB
    with raises_everywhere(MemoryError, "room for 150 MB"):
        commla.zeros((8000, 5000))


@pytest.mark.ranks(2)
def test_a_triangle_in_blocks_of_one_keeps_its_runs_within_the_limit():
    A = commla.zeros((2048, 2048), layout=commla.block_cyclic((2048, 2048), 1, (2, 1)))
    with commla.options(memory_limit=MB):
        _, peak = measure(lambda: commla.mirror(A, lower=True))
    assert peak <= MB


@pytest.mark.ranks(2)
def test_a_triangle_that_stays_is_converted_within_the_limit():
    layout = commla.block_cyclic((2048, 2048), 512, (1, 2))
    A, b = commla.eye(2048, dtype="f", layout=layout), commla.random((2048, 1))
    with commla.options(memory_limit=MB):
        _, peak = measure(lambda: commla.solve_triangular(A, b, check_finite=False, out=b))
    assert peak <= MB
