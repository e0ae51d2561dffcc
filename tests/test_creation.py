"""Constructors, local storage and gather."""

import numpy as np
import pytest
from mpi4py import MPI

import commla

from . import device
from .support import (
    KINDS,
    RANK,
    SIZE,
    assert_equal,
    dense,
    make_layout,
    raises_everywhere,
    spread,
    with_dtypes,
)

pytestmark = pytest.mark.mpi
SHAPE = (23, 17)


@pytest.mark.parametrize(("kind", "shape", "dtype"), with_dtypes(KINDS, [SHAPE, (1, 2), (0, 3)]))
def test_scatter_puts_each_entry_on_its_owner(kind, shape, dtype):
    a, layout, root = dense(shape, dtype), make_layout(kind, shape), SIZE // 2
    A = commla.scatter(a if root == RANK else None, root=root, layout=layout)
    assert (A.shape, A.dtype, A.layout, A.device) == (shape, dtype, layout, device.name)
    for block, (rows, cols) in zip(A.blocks(), layout.pieces(RANK), strict=True):
        assert (block.rows.tolist(), block.cols.tolist()) == (rows.tolist(), cols.tolist())
        assert_equal(block.array, a[np.ix_(rows, cols)])


@pytest.mark.parametrize(("kind", "order", "dtype"), with_dtypes(KINDS, "CF"))
def test_gather(kind, order, dtype):
    a = dense(SHAPE, dtype)
    A = spread(a, kind, order)
    assert_equal(A.gather(), a)
    on_root = A.gather(root=SIZE - 1)
    if RANK == SIZE - 1:
        assert_equal(on_root, a)
    else:
        assert on_root is None


def test_scatter_and_gather_copy():
    a = np.ones(SHAPE)
    A = commla.scatter(a if RANK == 0 else np.zeros(3))
    a[:] = 2
    A.gather()[:] = 3
    assert_equal(A, np.ones(SHAPE))


@pytest.mark.parametrize("kind", [None, "shifted", "irregular"])
def test_zeros_eye_and_from_function(kind, dtype):
    keywords = {"layout": kind and make_layout(kind, (19, 19)), "dtype": dtype}
    assert_equal(commla.zeros((19, 19), **keywords), np.zeros((19, 19), dtype))
    assert_equal(commla.eye(19, **keywords), np.eye(19, dtype=dtype))
    A = commla.from_function(lambda i, j: 19 * i + j, (19, 19), **keywords)
    assert_equal(A, np.arange(19 * 19).reshape(19, 19).astype(dtype))


def test_from_function_broadcasts_and_infers_the_dtype_on_ranks_that_own_nothing():
    layout = make_layout("single", (3, 2))
    A = commla.from_function(lambda i, j: 1j * i, (3, 2), layout=layout)
    assert_equal(A, np.array([[0, 0], [1j, 1j], [2j, 2j]]))


def test_defaults_and_integer_input_are_float64():
    a = np.arange(6).reshape(2, 3)
    assert_equal(commla.zeros((2, 3)), np.zeros((2, 3)))
    assert_equal(commla.eye(0), np.eye(0))
    assert_equal(commla.scatter(a), a.astype(float))
    assert_equal(commla.scatter(a > 2), (a > 2).astype(float))
    assert_equal(commla.scatter(a, dtype=np.complex64), a.astype(np.complex64))
    assert_equal(commla.from_function(lambda i, j: i == j, (3, 3)), np.eye(3))


def test_random_is_the_same_for_every_layout_and_rank_count(dtype):
    alone = commla.random(SHAPE, seed=5, dtype=dtype, comm=MPI.COMM_SELF).gather()
    assert alone.dtype == dtype
    for kind in KINDS:
        layout = make_layout(kind, SHAPE)
        assert_equal(commla.random(SHAPE, seed=5, dtype=dtype, layout=layout), alone)


def test_random_is_uniform_and_independent(dtype):
    a, b = (commla.random((120, 100), seed=seed, dtype=dtype).gather() for seed in (0, 1))
    parts = [a.real, b.real] + ([a.imag] if dtype.kind == "c" else [])
    for part in parts:
        counts, _ = np.histogram(part, bins=10, range=(0, 1))
        assert 0 <= part.min() < part.max() < 1
        assert np.abs(counts - 1200).max() < 170  # five standard deviations
    samples = [x.ravel() for x in (*parts, np.roll(a.real, 1, 0), np.roll(a.real, 1, 1))]
    assert np.abs(np.corrcoef(samples) - np.eye(len(samples))).max() < 0.05


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("padding", [0, 3])
def test_from_local_does_not_copy(order, padding, dtype):
    layout = make_layout("unit", SHAPE)
    m, n = layout.local_shape(RANK)
    local = np.zeros((m + padding, n + padding), dtype, order)[:m, :n]
    A = commla.from_local(local, layout)
    a = dense(SHAPE, dtype)
    local[:] = a[np.ix_(A.rows, A.cols)]
    assert np.shares_memory(A.local, local)
    assert_equal(A, a)


NEEDING_A_COPY = {
    "integers": lambda a: a.astype(int),
    "byte order": lambda a: a.astype(a.dtype.newbyteorder()),
    "gaps": lambda a: a.repeat(2, 0).repeat(2, 1)[::2, ::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
}


@pytest.mark.host
@pytest.mark.parametrize("why", NEEDING_A_COPY)
def test_what_from_local_had_to_copy_cannot_be_written(why):
    a, layout = 4 * np.eye(3 * SIZE), make_layout("rows", (3 * SIZE, 3 * SIZE))
    local = a[3 * RANK : 3 * RANK + 3].copy()
    local = NEEDING_A_COPY[why](local) if RANK == SIZE - 1 else local
    A, B = commla.from_local(local, layout), commla.eye(3 * SIZE)
    for write in (
        lambda: commla.matmul(B, B, out=A),
        lambda: commla.transform(B[1:], A.T[1:]),
        lambda: commla.cholesky(A, out=A),
        lambda: commla.fill_diagonal(A, 0),
        lambda: A.__imul__(2),
        lambda: A.__setitem__(slice(1), 0),
    ):
        with raises_everywhere(ValueError, f"from_local had to copy the array of rank {SIZE - 1}"):
            write()
    with raises_everywhere(ValueError, "read-only"):
        A.local[...] = 0
    assert_equal(commla.cholesky(A, overwrite_a=True), a / 2)
    copy = A.copy()
    copy *= 2
    assert_equal(copy, 2 * a)
    assert_equal(A, a)
    assert local.flags.writeable


def test_from_local_into_another_dtype_is_a_copy_too():
    A = spread(a := dense(SHAPE), "rows")
    B = commla.from_local(A.local, A.layout, dtype=np.float32)
    with raises_everywhere(ValueError, "from_local had to copy"):
        B += 1
    assert_equal(B, a.astype(np.float32))


@pytest.mark.gpu
def test_from_local_onto_another_device_is_a_copy_too():
    A = commla.from_local(np.ones((1, 2)), make_layout("rows", (SIZE, 2)), device="cuda")
    with raises_everywhere(ValueError, "from_local had to copy"):
        A += 1
    assert A.device == "cuda"
    assert_equal(A, np.ones((SIZE, 2)))


def test_ranks_that_own_nothing():
    a, owner = dense(SHAPE, np.complex64), RANK == SIZE - 1
    A = commla.from_local(a if owner else None, make_layout("single", SHAPE))
    assert (A.dtype, A.local.size) == (a.dtype, a.size if owner else 0)
    assert_equal(A, a)


def test_local_is_ambiguous_with_several_pieces():
    A = commla.zeros((4, 4), layout=commla.blocked([0, 2, 4], [0, 2, 4], [[0, 0], [0, SIZE - 1]]))
    if RANK == 0:
        with pytest.raises(ValueError, match="blocks"):
            _ = A.local
    else:
        assert A.local.size == (4 if RANK == SIZE - 1 else 0)


def test_an_exception_in_a_callback_is_raised_on_every_rank():
    def fails_on_the_last_rank(i, j):
        if RANK == SIZE - 1:
            raise ZeroDivisionError("no such entry")
        return i + j

    with raises_everywhere(ZeroDivisionError, "no such entry"):
        commla.from_function(fails_on_the_last_rank, SHAPE, layout=make_layout("rows", SHAPE))


def test_one_local_array_of_the_wrong_shape():
    layout = make_layout("rows", SHAPE)
    m, n = layout.local_shape(RANK)
    with raises_everywhere(ValueError, "shape"):
        commla.from_local(np.zeros((m + (RANK == SIZE - 1), n)), layout)


BAD_CALLS = {
    "negative extent": lambda: commla.zeros((-1, 3)),
    "three dimensions": lambda: commla.zeros((2, 2, 2)),
    "layout of another shape": lambda: commla.zeros((4, 4), layout=make_layout("rows", (4, 5))),
    "too many ranks": lambda: commla.eye(40, layout=make_layout("rows", (40, 40), SIZE + 1)),
    "unknown device": lambda: commla.zeros((2, 2), device="abacus"),
    "three dimensions on the root": lambda: commla.scatter(None if RANK else np.ones((2, 2, 2))),
    "no such root": lambda: commla.scatter(np.ones((2, 2)), root=SIZE),
    "no such root to gather on": lambda: commla.eye(2).gather(root=SIZE),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_arguments(name):
    with raises_everywhere(ValueError):
        BAD_CALLS[name]()


def test_a_dtype_that_is_not_a_number():
    with raises_everywhere(TypeError):
        commla.scatter(np.array([["a", "b"]]))


@pytest.mark.ranks(2)
@pytest.mark.parametrize("k", [-9, -2, 3])
def test_eye_off_the_diagonal(k):
    assert_equal(commla.eye(7, 40, k), np.eye(7, 40, k))
