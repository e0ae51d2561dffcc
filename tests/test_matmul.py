"""matmul on any shapes, layouts and grids."""

import numpy as np
import pytest

import commla

from .support import (
    KINDS,
    OPS,
    SIZE,
    WORLD,
    assert_close,
    assert_equal,
    assert_same_everywhere,
    dense,
    fitting,
    raises_everywhere,
    scalar,
    spread,
    with_dtypes,
)

pytestmark = pytest.mark.mpi
SHAPES = [(1, 1, 1), (53, 47, 41), (3, 2, 400), (400, 3, 5), (2, 300, 3), (60, 60, 1), (70, 1, 70)]
GRIDS = [(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2), (2, 3, 1), (3, 1, 2), (1, 1, 7), (2, 2, 2)]


def operands(m, n, k, dtype=np.float64):
    return [dense(shape, dtype, seed) for seed, shape in enumerate([(m, k), (k, n), (m, n)])]


@pytest.mark.parametrize("mnk", SHAPES, ids=str)
def test_shapes(mnk, dtype):
    a, b, _ = operands(*mnk, dtype)
    assert_close(spread(a) @ spread(b), a @ b)


@pytest.mark.parametrize(("first", "shift", "dtype"), with_dtypes(range(len(KINDS)), [0, 1, 3]))
def test_any_mix_of_layouts(first, shift, dtype):
    a, b, c = operands(43, 38, 51, dtype)
    kinds = [KINDS[(first + i * shift) % len(KINDS)] for i in range(3)]
    A, B, C = map(spread, (a, b, c), kinds, "CFCFC"[first % 3 :])
    alpha, beta, layout = scalar(2 - 1j, dtype), scalar(0.5 + 3j, dtype), C.layout
    assert commla.matmul(A, B, out=C, alpha=alpha, beta=beta) is C
    assert C.layout == layout
    assert_close(C, alpha * a @ b + beta * c)
    assert_equal(A, a)
    assert_equal(B, b)


@pytest.mark.parametrize("op_a", OPS)
@pytest.mark.parametrize("op_b", OPS)
@pytest.mark.parametrize(("op_c", "order"), [("N", "C"), ("H", "C"), ("C", "F")])
def test_transposed_and_conjugated_views(op_a, op_b, op_c, order):
    a, b, c = operands(21, 18, 25, complex)
    A, B, C = (
        OPS[op](spread(OPS[op](x), order=order)) for op, x in [(op_a, a), (op_b, b), (op_c, c)]
    )
    commla.matmul(A, B, out=C, alpha=1 + 2j, beta=3 - 1j)
    assert_close(C, (1 + 2j) * a @ b + (3 - 1j) * c)


@pytest.mark.parametrize("grid", fitting(GRIDS))
def test_forced_grids(grid, dtype):
    for mnk in [(61, 45, 83), (2, 1, 3)]:
        a, b, c = operands(*mnk, dtype)
        A, B, C = spread(a), spread(b, "irregular"), spread(c, "shifted", "F")
        assert_close(commla.matmul(A, B, alpha=2, grid=grid), 2 * a @ b)
        assert_close(commla.matmul(A, B, out=C, alpha=2, beta=-3, grid=grid), 2 * a @ b - 3 * c)


@pytest.mark.parametrize("grid", [None, *fitting([(1, 1, 2), (2, 2, 2)])])
def test_a_zero_factor_hides_nan(grid, dtype):
    a, b, c = operands(33, 33, 33, dtype)
    A, B, nans = spread(a), spread(b, "rows"), np.full_like(a, np.nan)
    poisoned = commla.matmul(spread(nans), spread(nans, "rows"), grid=grid)  # and its workspace
    assert np.isnan(poisoned.gather()).all()
    assert_close(commla.matmul(A, B, out=spread(nans), grid=grid), a @ b)
    assert_close(commla.matmul(A, B, grid=grid), a @ b)
    assert_equal(commla.matmul(spread(nans), B, out=spread(c), alpha=0, beta=2, grid=grid), 2 * c)
    assert_equal(commla.matmul(spread(nans), B, alpha=0, grid=grid), np.zeros_like(c))


@pytest.mark.parametrize("mnk", [(0, 5, 4), (5, 0, 4), (15, 14, 0), (0, 0, 0)], ids=str)
def test_empty_shapes(mnk, dtype):
    a, b, c = operands(*mnk, dtype)
    A, B = spread(a), spread(b, "rows")
    assert_equal(A @ B, a @ b)
    assert_close(commla.matmul(A, B, out=spread(c), beta=1.2), 1.2 * c)


@pytest.mark.parametrize(("kind", "dtype"), with_dtypes(KINDS))
def test_out_may_be_an_operand(kind, dtype):
    a, b, _ = operands(30, 30, 30, dtype)
    A, B = spread(a, kind), spread(b, kind)
    assert_close(commla.matmul(A, B, out=B), a @ b)
    assert_close(commla.matmul(A, A.H, out=A, beta=2), a @ a.conj().T + 2 * a)

    B = spread(b, kind)
    commla.matmul(B[9:, :9], B[:9, 9:], out=B[9:, 9:], alpha=-1, beta=1)
    b[9:, 9:] -= b[9:, :9] @ b[:9, 9:]
    assert_close(B, b)


def test_a_numpy_vector_gives_a_numpy_vector(dtype):
    a, x = dense((23, 17), dtype), dense(17, dtype, seed=1)
    A = spread(a, "irregular")
    for y in A @ x, x @ A.T:
        assert type(y) is np.ndarray
        assert_close(y, a @ x)
        assert_same_everywhere(y.tobytes())


@pytest.mark.parametrize("width", [1, 5])
def test_a_numpy_matrix_gives_a_distributed_one(width, dtype):
    x, r = dense((4000, 5), dtype), dense((5, width), dtype, seed=1)
    X = spread(x, "rows")
    for Y in X @ r, (r.T @ X.T).T, commla.matmul(X, r.tolist()).astype(dtype):
        assert type(Y) is commla.DistMatrix
        assert WORLD.allreduce(sum(block.array.size for block in Y.blocks())) == 4000 * width
        assert_close(Y, x @ r)


@pytest.mark.ranks(8)
def test_submatrices_that_start_inside_the_grid():
    a, b, c = operands(1280, 1280, 1280)
    layout = commla.block_cyclic((1280, 1280), 32, (2, 4))
    A, B, C = (spread(x, layout, "F") for x in (a, b, c))
    commla.matmul(A[:512, 544:], B[512:544, 544:].T, out=C[:512, 512:544], beta=1)
    result = C.gather()
    assert_close(result[:512, 512:544], c[:512, 512:544] + a[:512, 544:] @ b[512:544, 544:].T)
    result[:512, 512:544] = c[:512, 512:544]
    assert_equal(result, c)


@pytest.mark.ranks(2, 6, 7, 8)
def test_a_long_inner_dimension_stays_where_it_is():
    a, b, _ = operands(16, 16, 40_000)
    A, B = spread(a, "columns"), spread(b, "rows")
    with commla.traffic() as sent:
        C = A @ B
    assert 0 < WORLD.allreduce(sent.bytes) <= SIZE * 16 * 16 * 8
    assert_close(C, a @ b)


def test_matmul_refuses():
    A, B = commla.zeros((4, 5)), commla.zeros((5, 3))
    with raises_everywhere(ValueError, r"\(4, 5\)"):
        A @ A
    with raises_everywhere(ValueError):
        A @ np.ones(4)
    with raises_everywhere(ValueError, "shape"):
        commla.matmul(A, B, out=A)
    with raises_everywhere(TypeError):
        commla.matmul(A * 1j, B, out=commla.zeros((4, 3)))
    for grid in [(SIZE, 1, 2), (0, 1, 1)]:
        with raises_everywhere(ValueError, "grid"):
            commla.matmul(A, B, grid=grid)


@pytest.mark.ranks(1, 2, 6)
@pytest.mark.parametrize(("dtype", "op"), [("f8", "T"), ("c8", "H"), ("c16", "T")])
def test_a_matrix_times_its_own_transpose_takes_about_half_the_flops(dtype, op, monkeypatch):
    a = dense((1030, 500), dtype)
    A, flops = spread(a), []
    backend = A.view.backend
    gemm = backend.gemm

    def counted(a, b, *rest):
        flops.append(a.size * b.shape[1])
        gemm(a, b, *rest)

    monkeypatch.setattr(backend, "gemm", counted)
    product = OPS[op](A) @ A
    assert A.comm.allreduce(sum(flops)) < 0.7 * 500 * 500 * 1030
    assert_close(product, OPS[op](a) @ a, ulps=1000)
    out = spread(np.full((500, 500), np.nan, dtype), "irregular")
    assert_close(
        commla.matmul(A.T, OPS[op](A.T), out=out, alpha=2), 2 * a.T @ OPS[op](a.T), ulps=1000
    )
    assert_close(OPS[op](A) @ (A + 1), OPS[op](a) @ (a + 1), ulps=1000)
