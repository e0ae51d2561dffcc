"""Sizes that overflow 32-bit counts and offsets. They need 12 GB of memory and 9 GB of disk."""

import numpy as np
import pytest
from scipy.linalg import solve_triangular

import commla
from commla.backend import HOST

from ..support import RANK, assert_close, assert_equal

pytestmark = pytest.mark.mpi
LIMIT = 2**31
BLOCK = (46_400, 46_500)  # its last 200 columns lie beyond entry 2³¹
WIDE = (23_200, 23_300)  # in float32, above 2³¹ bytes


def entries(i, j):
    """Small integers, whose sums are exact, in a pattern that a wrapped offset would shift."""
    return (i % 7).astype(np.float32) - (j % 11).astype(np.float32)


def expected(rows, cols):
    return entries(np.arange(*rows)[:, None], np.arange(*cols)[None])


def on_rank(rank, shape):
    return commla.blocked([0, shape[0]], [0, shape[1]], [[rank]])


def filled(shape):
    return commla.from_function(entries, shape, layout=on_rank(0, shape), dtype=np.float32)


def assert_filled(array, shape):
    assert array.shape == shape
    m, n = shape
    period = expected((0, m), (0, 11))
    assert all(np.array_equal(array[:, j], period[:, j % 11]) for j in range(n))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_transfer(shared_memory):
    A = filled(WIDE)
    with commla.options(shared_memory=shared_memory), commla.traffic() as sent:
        B = commla.redistribute(A, on_rank(1, WIDE))
    if RANK == 0:
        assert sent.bytes > LIMIT
    else:
        assert_filled(B.local, WIDE)


@pytest.mark.ranks(2)
def test_a_gather():
    assert_filled(filled(WIDE).gather(), WIDE)


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    ("algorithm", "dtype"), [("auto", "i1"), ("mpi", "i1"), ("mpi", "i4"), ("tree", "i4")]
)
def test_collectives(algorithm, dtype):
    """Bytes overflow a count of entries, and wider entries only a count of bytes."""
    period = np.arange(61, dtype=dtype)
    x = np.tile(period, (LIMIT // period.nbytes + 1000, 1))
    commla.collectives.allreduce(x, out=x, algorithm=algorithm)
    x += RANK
    commla.collectives.bcast(x, root=1, out=x, algorithm=algorithm)
    mine = x[:5] if RANK else x  # the second rank's part starts beyond the limit
    joined = commla.collectives.allgather(mine, algorithm=algorithm)
    assert len(joined) == len(x) + 5
    assert all((part == 2 * period + 1).all() for part in np.array_split(joined, 64))


@pytest.mark.ranks(1)
def test_arithmetic_on_one_block():
    (m, n), A = BLOCK, filled(BLOCK)
    assert A.local.size > LIMIT
    period, repeats = expected((0, m), (0, 11)).astype(float), np.bincount(np.arange(n) % 11)
    assert commla.norm(A) == pytest.approx(np.sqrt((period**2).sum(axis=0) @ repeats), rel=1e-5)
    for width in 1, 3:  # GEMV and GEMM
        x = np.random.default_rng(0).integers(-2, 3, (n, width)).astype(np.float32)
        folded = np.array([x[j::11].sum(axis=0) for j in range(11)])
        assert_equal(A @ commla.scatter(x), (period @ folded).astype(np.float32))
        product = (period.T @ x[:m])[np.arange(n) % 11]
        assert_equal(A.T @ commla.scatter(x[:m]), product.astype(np.float32))

    # Views of a few rows span the whole block, so the kernels compute the large offsets.
    last = expected((m - 8, m), (0, n))
    assert_equal(commla.transform(A[-8:, :].T, commla.zeros((n, 8), np.float32)), last.T)
    HOST.swap_rows(A.local[-8:], [7, 6])
    last = last[[7, 6, 2, 3, 4, 5, 1, 0]]
    assert_equal(A[-8:, :], last)
    commla.matmul(commla.scatter(last[:, :2]), commla.scatter(last[:2]), out=A[-8:, :], beta=1)
    last += last[:, :2] @ last[:2]
    assert_equal(A[-8:, :], last)
    lower = np.tri(8, dtype=np.float32)
    commla.solve_triangular(commla.scatter(lower), A[-8:, :], lower=True, overwrite_b=True)
    assert_close(A[-8:, :], solve_triangular(lower, last, lower=True))
    assert_filled(A.local[:-8], (m - 8, n))


@pytest.mark.ranks(1)
def test_one_block_through_a_file(folder):
    commla.save(folder / "a.npy", filled(BLOCK))
    assert_equal(
        np.array(np.load(folder / "a.npy", mmap_mode="r")[:, -3:]),
        expected((0, BLOCK[0]), (BLOCK[1] - 3, BLOCK[1])),
    )
    assert_filled(commla.load(folder / "a.npy").local, BLOCK)
