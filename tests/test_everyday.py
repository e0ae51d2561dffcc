"""Diagonals, triangles, reductions and broadcasting, against NumPy."""

import numpy as np
import pytest

import commla

from .support import (
    KINDS,
    OPS,
    RANK,
    SIZE,
    assert_close,
    assert_equal,
    assert_same_everywhere,
    dense,
    raises_everywhere,
    spread,
    triangle,
    with_dtypes,
)
from .test_memory import MB, big, measure

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 2, 6)]
CASES = with_dtypes(KINDS, "NH")


def viewed(shape, kind, op, dtype):
    a = dense(shape, dtype)
    A = spread(a, kind)
    return OPS[op](a).copy(), A.H if op == "H" else A


@pytest.mark.parametrize(("kind", "op", "dtype"), CASES)
def test_diagonals_and_triangles(kind, op, dtype):
    a, A = viewed((19, 12), kind, op, dtype)
    for k in -30, -3, 0, 2:
        assert_equal(commla.diagonal(A, k), a.diagonal(k))
        assert_close(commla.trace(A, k), a.trace(k))
        assert_equal(commla.tril(A, k), np.tril(a, k))
        assert_equal(commla.triu(A, k), np.triu(a, k))
    values = dense((12,), dtype, 1)
    commla.fill_diagonal(A, values[:5])
    np.fill_diagonal(a, values[:5])
    commla.add_to_diagonal(A, values)
    a[range(12), range(12)] += values
    commla.add_to_diagonal(A, 2, offset=-1)
    assert_equal(A, a + 2 * np.eye(*a.shape, -1, dtype))


@pytest.mark.parametrize(("kind", "op", "dtype"), CASES)
def test_trace_of_product(kind, op, dtype):
    a, A = viewed((19, 12), kind, op, dtype)
    b = dense(a.shape[::-1], np.complex128, 1)
    assert_close(commla.trace_of_product(A, spread(b, "shifted")), np.trace(a @ b))
    assert_close(commla.trace_of_product(A.H, A), np.vdot(a, a))


@pytest.mark.parametrize(("kind", "lower", "dtype"), with_dtypes(KINDS, [True, False]))
@pytest.mark.parametrize("hermitian", [True, False])
def test_mirror(monkeypatch, kind, lower, dtype, hermitian):
    monkeypatch.setattr("commla.algorithms.planning.SLAB_BYTES", 800)
    a = dense((23, 23), dtype)
    a += a.conj().T if hermitian else a.T
    A = spread(triangle(a, lower, np.nan), kind)
    commla.mirror(A, lower, hermitian=hermitian)
    assert_equal(A, a)


@pytest.mark.parametrize(("kind", "op", "dtype"), CASES)
def test_reductions(kind, op, dtype):
    a, A = viewed((19, 12), kind, op, dtype)
    a, A = a - 9, (A.H.T - 9).H.T
    for function in [np.sum, np.mean] + [np.max, np.min] * (a.dtype.kind == "f"):
        for keywords in {}, {"axis": 0}, {"axis": -1, "keepdims": True}:
            result = function(A, **keywords)
            assert_close(result, function(a, **keywords))
            assert_same_everywhere(result.tobytes())


def test_reductions_of_nan_and_of_nothing():
    a = dense((20, 20))
    a[17, 3] = np.nan
    np.testing.assert_array_equal(spread(a).max(axis=0), a.max(axis=0))
    empty = commla.zeros((0, 3))
    assert_equal(empty.sum(axis=0), np.zeros(3))
    assert_equal(empty.max(axis=1), np.zeros(0))
    assert_equal(commla.norm(empty, np.inf, axis=0), np.zeros(3))
    assert empty.trace() == commla.trace_of_product(empty, empty.T) == 0


@pytest.mark.parametrize(("kind", "op", "dtype"), CASES)
@pytest.mark.parametrize("slab", [100, 1 << 20])
def test_broadcasting(monkeypatch, kind, op, dtype, slab):
    monkeypatch.setattr("commla.algorithms.planning.SLAB_BYTES", slab)
    a, A = viewed((9, 6), kind, op, dtype)
    column, row = a[:, :1].copy(), a[1].copy()
    assert_close(column * A / row, column * a / row)
    assert_close(A[:, :1] + A[1:2], column + row)
    assert_close(A[:1, :1] - A, a[0, 0] - a)
    A -= A[:, :1]
    assert_close(A, a - column)


def test_numpy_never_gathers():
    A = commla.eye(4)
    for function in np.linalg.det, np.sort, list, lambda x: np.array_equal(x, x):
        with pytest.raises(TypeError, match="gather"):
            function(A)
    assert (np.shape(A), np.trace(A), np.iscomplexobj(A)) == ((4, 4), 4, False)
    assert np.result_type(1j, A) == np.complex128


def test_bad_input():
    A = commla.zeros((4, 3))
    cases = [
        (ValueError, "broadcast", lambda: A * np.ones(4)),
        (ValueError, "square", lambda: commla.mirror(A)),
        (ValueError, "square", lambda: commla.trace_of_product(A, A)),
        (ValueError, "2 entries", lambda: commla.add_to_diagonal(A, [1, 2])),
        (TypeError, "complex", lambda: commla.fill_diagonal(A, 1j)),
        (TypeError, "complex", lambda: (1j * A).max()),
        (ValueError, "zero-size", lambda: A[:0].min()),
        (np.exceptions.AxisError, "axis 2", lambda: A.sum(2)),
    ]
    if SIZE > 1:
        cases.append((ValueError, "disagree", lambda: commla.tril(A, RANK)))
    for kind, message, call in cases:
        with raises_everywhere(kind, message):
            call()


@pytest.mark.ranks(2)
@pytest.mark.host
def test_under_a_memory_limit(fresh_comm):
    A, B = big(fresh_comm), big(fresh_comm, (24, 50))
    scales = dense((A.shape[0], 1)) ** 2

    def work():
        commla.mirror(A)
        np.multiply(A, scales, out=A)
        return commla.trace_of_product(A, B)

    a = A.gather()
    with commla.options(memory_limit=MB):
        trace, peak = measure(work)
    assert peak <= MB
    assert_close(trace, np.sum(scales * (np.triu(a) + np.triu(a, 1).T) * B.gather().T))
