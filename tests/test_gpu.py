"""What only a GPU has. These run under `--gpu`, as does the rest of the numerical suite."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg

import commla
from commla.algorithms import update
from commla.backend import cuda_backend

from . import device
from .support import (
    KINDS,
    OPS,
    RANK,
    SIZE,
    assert_close,
    assert_equal,
    assert_lu_of,
    definite,
    dense,
    make_layout,
    needs_pivoting,
    raises_everywhere,
    spread,
    with_dtypes,
)

pytestmark = [pytest.mark.mpi, pytest.mark.gpu]
SHAPE = (45, 38)


@pytest.fixture(params=["staged", "mpi", "nccl"])
def transport(request):
    if request.param not in device.transports():
        pytest.skip(f"this job cannot use {request.param}")
    # Small messages outnumber the buffers, and nodes of two make gateways pass them on.
    with commla.options(transport=request.param, memory_limit="600kB", ranks_per_node=2):
        yield


@pytest.mark.usefixtures("transport")
class TestEachTransport:
    @pytest.mark.parametrize(("kind", "op", "dtype"), with_dtypes(["unit", "irregular"], "NH"))
    def test_transform(self, kind, op, dtype):
        a, b = dense((90, 90), dtype), dense((90, 90), dtype, seed=1)
        A, B = spread(a, kind), spread(b, "shifted", "F")
        commla.transform(A.H if op == "H" else A, B, alpha=2, beta=-1)
        assert_close(B, 2 * OPS[op](a) - b)

    def test_messages_that_need_no_packing(self):
        a = dense((100, 90))
        A = spread(a, "single", "F")
        assert_equal(commla.redistribute(A, make_layout("columns", a.shape)), a)

    @pytest.mark.parametrize("grid", [(SIZE, 1, 1), (1, 1, SIZE)], ids=["copies", "sums"])
    def test_matmul_moves_what_the_host_does(self, grid):
        a = dense((70, 70))
        A = spread(a)
        on_host = A.to("cpu")
        with commla.traffic() as sent:
            C = commla.matmul(A, A.T, grid=grid)
        with commla.traffic() as expected:
            commla.matmul(on_host, on_host.T, grid=grid)
        assert_close(C, a @ a.T)
        assert sent.bytes == expected.bytes

    def test_factorizations(self):
        a, s = needs_pivoting(50), definite(50, np.complex128)
        with commla.options(block_size=16):
            assert_lu_of(a, commla.lu_factor(spread(a), grid=(SIZE, 1, 1)))
            assert_close(commla.cholesky(spread(s), grid=(1, SIZE, 1)), scipy.linalg.cholesky(s))

    @pytest.mark.parametrize("algorithm", ["ring", "hierarchical"])
    def test_collectives(self, algorithm):
        x = np.arange(3000.0)
        total = commla.collectives.allreduce(device.put(x * RANK), algorithm=algorithm)
        assert_equal(total, x * sum(range(SIZE)))
        given = None if RANK else device.put(x)
        assert_equal(commla.collectives.bcast(given, algorithm=algorithm), x)


@pytest.mark.parametrize(("kind", "order", "dtype"), with_dtypes(KINDS[::3], "CF"))
def test_there_and_back(kind, order, dtype):
    a = dense(SHAPE, dtype)
    A = spread(a, kind, order).H
    on_host = A.to("cpu")
    assert (A.to("cuda") is A, on_host.device, on_host.to("cuda").device) == (True, "cpu", "cuda")
    assert_equal(on_host.to("cuda") * 2, 2 * a.conj().T)


def test_random_has_the_hosts_bits(dtype):
    expected = commla.random(SHAPE, seed=3, dtype=dtype, device="cpu").gather()
    assert_equal(commla.random(SHAPE, seed=3, dtype=dtype, device="cuda"), expected)


PRODUCERS = {
    "CuPy": lambda x: x,
    "DLPack": lambda x: SimpleNamespace(
        __dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__
    ),
    "interface": lambda x: SimpleNamespace(
        __cuda_array_interface__=x.__cuda_array_interface__, owner=x
    ),
}


@pytest.mark.parametrize(("producer", "order", "dtype"), with_dtypes(PRODUCERS, "CF"))
def test_from_local_does_not_copy(producer, order, dtype):
    a, layout = dense(SHAPE, dtype), make_layout("unit", SHAPE)
    (piece,) = layout.pieces(RANK)
    local = device.put(np.array(a[np.ix_(*piece)], order=order))
    A = commla.from_local(PRODUCERS[producer](local), layout)
    assert (A.device, A.local.data.ptr) == ("cuda", local.data.ptr)
    local *= 2
    assert_equal(A, 2 * a)


def test_calls_follow_the_callers_stream():
    a = needs_pivoting(40)
    with cuda_backend().xp.cuda.Stream(non_blocking=True), commla.options(block_size=8):
        assert_lu_of(a, commla.lu_factor(spread(a)))
    assert_close(spread(a) @ spread(a), a @ a)


def test_a_stream_chosen_by_use_stays_current():
    cuda, a, s = cuda_backend().xp.cuda, needs_pivoting(40), definite(40)
    before, chosen = cuda.get_current_stream(), cuda.Stream(non_blocking=True).use()
    try:
        with commla.options(block_size=8):
            assert_lu_of(a, commla.lu_factor(spread(a), grid=(SIZE, 1, 1)))
            assert_close(commla.cholesky(spread(s), grid=(1, SIZE, 1)), scipy.linalg.cholesky(s))
        assert cuda.get_current_stream() is chosen
    finally:
        before.use()


@pytest.mark.parametrize(("ops", "order", "dtype"), with_dtypes(["NN", "HT", "CH"], "CF"))
def test_offloading_more_than_the_gpu_may_hold(ops, order, dtype, monkeypatch):
    from commla.backend.cuda import offload

    monkeypatch.setattr(offload, "STEP_DEPTH", 12)
    orders = ["F" if op in "TH" else "C" for op in ops] + [order]
    shapes = (50, 41), (41, 47), (50, 47)
    x, y, c = (np.array(dense(s, dtype), order=o) for s, o in zip(shapes, orders, strict=True))
    conj = [op in "CH" for op in ops]
    expected = 2 * (x.conj() if conj[0] else x) @ (y.conj() if conj[1] else y) - c
    cuda_backend().offloaded_gemm(3000 * c.itemsize, x, y, c, 2, -1, *conj)
    assert_close(c, expected)


def test_the_option_offloads_products_of_host_matrices(monkeypatch):
    gpu, calls = cuda_backend(), []
    gemm = gpu.offloaded_gemm
    monkeypatch.setattr(update, "MIN_OFFLOADED_SIDE", 4)
    monkeypatch.setattr(gpu, "offloaded_gemm", lambda *args: calls.append(gemm(*args)))
    a = dense((64, 64))
    A, C = (spread(x).to("cpu") for x in (a, np.full_like(a, np.nan)))
    assert_close(A @ A, a @ a)
    assert not calls
    with commla.options(device="cuda"):
        commla.matmul(A, A.T, out=C, grid=(SIZE, 1, 1))
    assert (C.device, bool(calls)) == ("cpu", True)
    assert_close(C, a @ a.T)


def test_strips_of_a_large_matrix_cross_the_bus_in_order(monkeypatch):
    from commla.backend.cuda import staging

    monkeypatch.setattr(staging, "STRIP_BYTES", 1024)
    monkeypatch.setattr(staging, "THREAD_BYTES", 256)
    small, a = staging.StagedCopy(), dense((200, 9))
    for view in a, a.T, np.asfortranarray(a)[3:, 1:], a[::-2]:
        result = np.ones_like(view)
        small.download(small.upload(view)[1:], result[1:], beta=3)
        assert_equal(result[1:], view[1:] + 3)


def test_mixed_devices():
    A = commla.eye(5)
    with raises_everywhere(ValueError, "B is on 'cpu' and the first matrix on 'cuda'"):
        A @ A.to("cpu")


def test_a_matrix_too_large_for_the_gpu():
    shape = (1 << 20, 1 << 20)
    with raises_everywhere(MemoryError, "GPU"):
        commla.zeros(shape, layout=make_layout("single", shape))


@pytest.mark.skipif(SIZE == 1, reason="it takes two to disagree")
def test_ranks_that_disagree_about_the_device(fresh_comm):
    with raises_everywhere(ValueError, "disagree about device"):
        commla.eye(5, device="cuda" if RANK else "cpu", comm=fresh_comm)
    layout = make_layout("rows", (SIZE, 2))
    with raises_everywhere(ValueError, "disagree about the device"):
        commla.from_local(device.put(np.ones((1, 2))) if RANK else np.ones((1, 2)), layout)


@pytest.mark.skipif(SIZE == 1, reason="one rank sends nothing")
@commla.options(transport="auto")
def test_ranks_on_one_gpu_with_a_plain_mpi_stage_their_messages(fresh_comm, monkeypatch):
    monkeypatch.setattr("commla.runtime.gpus.mpi_takes_device_memory", lambda: RANK > 0)
    monkeypatch.setattr(cuda_backend(), "bus_id", "shared")
    monkeypatch.setattr(cuda_backend(), "sharers", 1)
    a = dense((20, 20))
    A = spread(a, comm=fresh_comm)
    assert A.view.context.transport == "staged"
    for name, reason in ("mpi", "no CUDA support"), ("nccl", "share a GPU"):
        with pytest.raises(ValueError, match=reason), commla.options(transport=name):
            A @ A
    assert_close(A @ A, a @ a)
