"""transform and redistribute: the values, and exactly how much moves."""

import itertools

import numpy as np
import pytest

import commla

from .support import (
    KINDS,
    OPS,
    RANK,
    SIZE,
    WORLD,
    assert_close,
    assert_equal,
    dense,
    make_layout,
    owners,
    raises_everywhere,
    scalar,
    spread,
    squarest,
    with_dtypes,
)

pytestmark = pytest.mark.mpi
SHAPE = (37, 29)


def assert_sent_only_what_changed_owner(sent, A, B):
    before, after = owners(A.layout), owners(B.layout)
    assert sent.bytes == ((before == RANK) & (after != RANK)).sum() * A.dtype.itemsize


@pytest.mark.parametrize(("source", "target", "dtype"), with_dtypes(KINDS, KINDS))
def test_redistribute(source, target, dtype):
    a, layout = dense(SHAPE, dtype), make_layout(target, SHAPE, seed=1)
    A = spread(a, source)
    with commla.traffic() as sent:
        B = commla.redistribute(A, layout)
    assert B.layout == layout
    assert_sent_only_what_changed_owner(sent, A, B)
    for rows, cols, array in B.blocks():
        assert_equal(array, a[np.ix_(rows, cols)])
        array[:] = 0
    assert_equal(A, a)


@pytest.mark.ranks(6)
@pytest.mark.parametrize(("before", "after"), [((2, 3), (3, 2)), ((1, 1), (2, 2))])
def test_redistribute_between_grids(before, after, dtype):
    a = dense((131, 97), dtype)
    A = spread(a, commla.block_cyclic(a.shape, 16, before), "F")
    with commla.traffic() as sent:
        B = commla.redistribute(A, commla.block_cyclic(a.shape, (7, 24), after))
    assert_sent_only_what_changed_owner(sent, A, B)
    assert_equal(B, a)


@pytest.mark.ranks(2, 6)
@pytest.mark.parametrize(("op", "order", "dtype"), with_dtypes("NH", "CF"))
def test_a_transfer_much_larger_than_its_buffers(op, order, dtype):
    a, b = dense((701, 701), dtype), dense((701, 701), dtype, seed=1)
    A, B = spread(a, "shifted", order), spread(b, "unit")
    with commla.options(memory_limit="1MB"):
        commla.transform(OPS[op](A), B, alpha=2, beta=-1)
    assert_close(B, 2 * OPS[op](a) - b)


@pytest.mark.parametrize(("op", "out_op", "order", "dtype"), with_dtypes(OPS, OPS, "CF"))
def test_transform_between_views(op, out_op, order, dtype):
    a, b = dense(SHAPE, dtype), dense((31, 40), dtype, seed=1)
    alpha, beta = scalar(2 - 1j, dtype), scalar(0.5 + 3j, dtype)
    A, B = spread(a, "shifted", order), spread(b, "irregular")
    out = OPS[out_op](B)[4:25, 7:26]
    assert commla.transform(OPS[op](A)[2:23, 9:28], out, alpha=alpha, beta=beta) is out
    expected = OPS[out_op](b).copy()
    expected[4:25, 7:26] = alpha * OPS[op](a)[2:23, 9:28] + beta * expected[4:25, 7:26]
    assert_close(B, OPS[out_op](expected))
    assert_equal(A, a)


def test_a_zero_factor_hides_nan(dtype):
    a, nans = dense(SHAPE, dtype), np.full(SHAPE, np.nan, dtype)
    assert_equal(commla.transform(spread(a), spread(nans, "rows"), alpha=2), 2 * a)
    assert_equal(commla.transform(spread(nans), spread(a, "rows"), alpha=0, beta=2), 2 * a)
    assert_equal(commla.transform(spread(nans), spread(nans), alpha=0), np.zeros_like(a))


@pytest.mark.parametrize(("kind", "dtype"), with_dtypes(KINDS))
def test_out_may_overlap_the_input(kind, dtype):
    a = dense((30, 30), dtype)
    A = spread(a, kind)
    commla.transform(A.H, A, beta=1)
    a = a + a.conj().T
    assert_equal(A, a)
    commla.transform(A[:-1, :-2], A[1:, 2:])
    a[1:, 2:] = a[:-1, :-2].copy()
    assert_equal(A, a)
    assert_close(commla.transform(A, A, alpha=2, beta=3), 5 * a)


@pytest.mark.parametrize(("alpha", "beta"), [(2, -1), ([2, 3j, 1], [0, 1, -2])], ids=str)
def test_a_batch_of_different_shapes_and_dtypes(alpha, beta):
    kinds = [(SHAPE, np.float32), ((5, 41), np.complex128), ((0, 3), np.float64)]
    a, b = ([dense(*kind, seed=seed) for kind in kinds] for seed in (0, 1))
    inputs, outs = list(map(spread, a, KINDS)), list(map(spread, b, KINDS[::-1]))
    assert commla.transform(inputs, outs, alpha=alpha, beta=beta) is outs
    alphas, betas = (x if isinstance(x, list) else [x] * 3 for x in (alpha, beta))
    for i, out in enumerate(outs):
        assert_close(out, alphas[i] * a[i] + betas[i] * b[i])


def test_a_batch_can_swap_two_matrices():
    a, b = dense(SHAPE), dense(SHAPE, seed=1)
    A, B = spread(a), spread(b, "rows")
    commla.transform([A, B], [B, A])
    assert_equal(A, b)
    assert_equal(B, a)


def test_a_batch_travels_in_one_round():
    a = dense(SHAPE)
    inputs, outs = ([spread(a, kind) for _ in range(4)] for kind in ("rows", "columns"))
    with commla.traffic() as one:
        commla.transform(inputs[0], outs[0])
    with commla.traffic() as four:
        commla.transform(inputs, outs)
    assert (four.bytes, four.messages) == (4 * one.bytes, one.messages)


def test_transform_converts_the_dtype(dtype):
    a = dense(SHAPE, np.float32)
    assert_equal(commla.transform(spread(a), commla.zeros(SHAPE, dtype=dtype)), a.astype(dtype))


def test_transform_refuses():
    A, B = commla.eye(4), commla.zeros((4, 4))
    with raises_everywhere(ValueError, "shape"):
        commla.transform(A, B[1:, :])
    with raises_everywhere(ValueError):
        commla.transform([A, A], [B])
    with raises_everywhere(ValueError):
        commla.transform([A], [B], alpha=[1, 2])
    with raises_everywhere(TypeError):
        commla.transform(A * 1j, B)
    with raises_everywhere(TypeError):
        commla.transform(A, B, alpha=1j)
    with raises_everywhere(ValueError, "shape"):
        commla.redistribute(A, make_layout("rows", (4, 5)))
    with raises_everywhere(ValueError):
        commla.redistribute(A, commla.blocked([0, 4], [0, 4], [[SIZE]]))
    assert_equal(B, np.zeros((4, 4)))


@pytest.mark.parametrize("change", ["three-cycle", "column-major"])
def test_relabeling_undoes_a_permutation_of_the_ranks(change):
    a, grid, ranks = dense((67, 71)), squarest(), np.arange(SIZE)
    if change == "three-cycle":
        ranks[:3] = np.roll(ranks[:3], 1)
    table = ranks.reshape(grid, order="F" if change == "column-major" else "C")
    A = spread(a)
    with commla.traffic() as sent:
        B = commla.redistribute(A, commla.block_cyclic(a.shape, 8, grid, ranks=table), relabel=True)
    assert (sent.bytes, sent.messages, B.layout) == (0, 0, A.layout)
    assert_equal(B, a)


@pytest.mark.parametrize(("kind", "seed", "dtype"), with_dtypes(KINDS[2:], [1, 2]))
def test_relabeling_is_the_best_of_all_permutations(kind, seed, dtype):
    a, target = dense(SHAPE, dtype), make_layout("irregular", SHAPE, seed=seed)
    A = spread(a, kind)
    with commla.traffic() as sent:
        B = commla.redistribute(A, target, relabel=True)
    assert_equal(B, a)
    assert_sent_only_what_changed_owner(sent, A, B)

    asked, given = owners(target), owners(B.layout)
    renamed = set(zip(asked.flat, given.flat, strict=True))
    assert len(renamed) == len(np.unique(asked)) == len(np.unique(given))
    moved = WORLD.reduce(sent.bytes)
    if RANK == 0:
        shared = np.zeros((SIZE, SIZE), int)
        np.add.at(shared, (asked, owners(A.layout)), 1)
        kept = shared[range(SIZE), list(itertools.permutations(range(SIZE)))].sum(axis=1)
        assert moved == (a.size - kept.max()) * a.itemsize
