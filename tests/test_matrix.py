"""Views, copies, arithmetic and norms."""

import copy
import operator

import numpy as np
import pytest
from numpy import s_

import commla

from .support import (
    DTYPES,
    KINDS,
    NOT_FINITE,
    RANK,
    assert_close,
    assert_equal,
    assert_same_everywhere,
    dense,
    raises_everywhere,
    scalar,
    spread,
    with_dtypes,
)

pytestmark = pytest.mark.mpi
SHAPE = (23, 17)
SLICES = [s_[:, :], s_[3:20, 5:6], s_[-7:, :-2], s_[9:99, 11:], s_[4:4, :], s_[8:2, 3:1]]
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv]


@pytest.mark.parametrize(("kind", "order", "dtype"), with_dtypes(KINDS, "CF"))
def test_views(kind, order, dtype):
    a = dense(SHAPE, dtype)
    A = spread(a, kind, order)
    for index in SLICES:
        assert A[index].shape == a[index].shape
        assert_equal(A[index], a[index])
    assert_equal(A.T, a.T)
    assert_equal(A.H, a.conj().T)
    assert_equal(A.conj(), a.conj())
    assert_equal(A[2:, 1:].H[3:9, 4:].T[1:, :-1], a[2:, 1:].conj().T[3:9, 4:].T[1:, :-1])


@pytest.mark.parametrize(("kind", "dtype"), with_dtypes(KINDS))
def test_views_share_memory_and_copies_do_not(kind, dtype):
    a = dense(SHAPE, dtype)
    A = spread(a, kind)
    view, copy = A.H[2:9, 5:], A.H.copy()
    view += scalar(1 + 2j, dtype)
    assert_equal(copy, a.conj().T)
    a[5:, 2:9] += scalar(1 - 2j, dtype)
    assert_equal(A, a)


@pytest.mark.parametrize("dtype", ["complex64", "float64"])
def test_conj_shares_memory_just_when_numpys_does(dtype):
    g = dense(SHAPE, dtype)
    G = spread(g)
    Ga, ga = G.conj().T, g.conj().T
    Ga *= 2
    ga *= 2
    assert_equal(Ga, ga)
    assert_equal(G, g)
    assert_equal(G.H.conj(), g.T)


def test_a_column_and_a_vector_of_its_length_are_ambiguous():
    a, b = dense((9, 9)) + 9 * np.eye(9), dense(9)
    A = spread(a)
    x = commla.solve(A, commla.scatter(b))
    column = (y := A @ x).gather()
    for attempt in (lambda: y - b, lambda: b * y, lambda: y + b.tolist(), lambda: y.__isub__(b)):
        with raises_everywhere(ValueError, r"b\[:, None\].*b\[None, :\]"):
            attempt()
    assert commla.norm(y - b[:, None]) < 1e-13
    for row in b[None, :], b[:4], b[:1]:
        assert_equal(y - row, column - row)
    assert_equal(y.T - b, column.T - b)
    assert_equal(A - b, a - b)
    assert_equal(np.subtract(y, b, out=A), column - b)


def test_properties_slicing_and_repr_do_not_communicate():
    a = dense(SHAPE, complex)
    A = spread(a)
    if RANK == 0:  # alone: a collective would hang here, or upset the one below
        view = A.H[1:5, 2:].T
        assert (view.shape, view.layout.shape, view.dtype) == ((21, 4), (21, 4), a.dtype)
        assert A.local.shape == (len(A.rows), len(A.cols))
        assert "23" in repr(A)
        assert "complex128" in repr(A)
    assert_equal(A, a)


def test_astype_and_to(dtype):
    a = dense(SHAPE, np.float32)
    A = spread(a, "irregular")
    assert_equal(A.astype(dtype), a.astype(dtype))
    assert_equal(A.to("cpu"), a)


def test_nothing_gathers_by_accident():
    with pytest.raises(TypeError, match="gather"):
        np.asarray(commla.eye(3))


@pytest.mark.parametrize("index", [s_[::2, :], s_[:, ::-1], s_[:, :, :], s_[[0, 2], :]], ids=str)
def test_only_unit_step_slices_are_views(index):
    with pytest.raises((IndexError, TypeError, ValueError)):
        commla.eye(5)[index]


@pytest.mark.parametrize("op", BINARY)
def test_arithmetic(op, dtype):
    a, b, s = dense(SHAPE, dtype), dense(SHAPE, dtype, seed=1), scalar(1.5 - 2j, dtype)
    A = spread(a)
    for B in (spread(b, order="F"), spread(b, "irregular"), spread(b.conj().T, "unit").H, b):
        assert_close(op(A, B), op(a, b))
        assert_close(op(B, A), op(b, a))
    assert_close(op(A, s), op(a, s))
    assert_close(op(s, A), op(s, a))
    assert_equal(-A, -a)
    assert_equal(A, a)


@pytest.mark.parametrize("op", IN_PLACE)
def test_arithmetic_in_place(op, dtype):
    a, b = dense((19, 19), dtype), dense((19, 19), dtype, seed=1)
    A = spread(a, "shifted")
    assert op(A, A.T) is A
    assert_close(A, op(a, a.T.copy()))
    for B, operand in [(spread(b, "rows"), b), (b, b), (3, 3)]:
        assert op(A, B) is A
        assert_close(A, op(a, operand))


@pytest.mark.parametrize("other", DTYPES, ids=str)
def test_operands_promote_as_in_numpy(dtype, other):
    a, b = dense((9, 9), dtype), dense((9, 9), other, seed=1)
    A, B = spread(a), spread(b, "unit")
    assert_close(A - B, a - b)
    assert_close(A @ B, a @ b)
    assert_close(A * other.type(2), a * other.type(2))
    assert_close(A * 2j, a * 2j)


def test_arithmetic_refuses():
    A = commla.eye(4)
    with raises_everywhere(ValueError, "shape"):
        A + commla.eye(5)
    with raises_everywhere(TypeError):
        A *= 1j
    with raises_everywhere(TypeError):
        A + "one"
    assert_equal(A, np.eye(4))


@pytest.mark.parametrize(("kind", "dtype"), with_dtypes(KINDS))
def test_norm(kind, dtype):
    a = dense(SHAPE, dtype)
    A = spread(a, kind)
    for order in (None, "fro", 1, -1, np.inf, -np.inf):
        values = commla.norm(A, order), commla.norm(A.H[2:, 3:], order)
        expected = np.linalg.norm(a, order), np.linalg.norm(a.T[2:, 3:], order)
        assert all(isinstance(value, float | np.floating) for value in values)
        assert values == pytest.approx(expected, rel=50 * float(np.finfo(dtype).eps))
        assert_same_everywhere(values)


@pytest.mark.parametrize("axis", [0, 1, -1, None])
@pytest.mark.parametrize("keepdims", [False, True])
def test_norm_along_an_axis(axis, keepdims):
    a = dense(SHAPE, complex)
    A = spread(a, "irregular")
    for order in (None, 1, np.inf, -np.inf):
        assert_close(
            commla.norm(A, order, axis, keepdims), np.linalg.norm(a, order, axis, keepdims)
        )


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e200, "float64"), (1e-200, "complex128"), (1e30, "float32")]
)
def test_norm_neither_overflows_nor_underflows(scale, dtype):
    a = dense(SHAPE, dtype)
    assert commla.norm(spread(a * scale)) / scale == pytest.approx(np.linalg.norm(a), rel=1e-5)


def test_norm_of_nothing_is_zero():
    assert commla.norm(commla.zeros((0, 4))) == commla.norm(commla.zeros((5, 4))) == 0


def test_norm_of_bad_input():
    a = dense(SHAPE)
    a[-1, -1] = np.nan
    A = spread(a)
    with raises_everywhere(ValueError, NOT_FINITE):
        commla.norm(A)
    for order in (None, 1, np.inf):
        assert np.isnan(commla.norm(A, order, check_finite=False))
    with raises_everywhere(ValueError):
        commla.norm(commla.eye(3), "taxicab")


@pytest.mark.ranks(2)
def test_python_protocols_never_answer_wrongly():
    a = dense((7, 5), "complex64")
    A = spread(a)
    for attempt in (lambda: A == A, lambda: A != 0, lambda: A.astype(int)):
        with pytest.raises(TypeError):
            attempt()
    with pytest.raises(ValueError, match="ambiguous"):
        bool(A)
    copy.deepcopy(A)[...] = 0
    copy.copy(A)[...] = 0
    assert len(A) == 7
    assert_equal(np.real(A.H), a.real.T)
    assert_equal(np.imag(A.H), -a.imag.T)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("order", [2, -2, "nuc"])
@pytest.mark.parametrize("shape", [(30, 7), (7, 30), (9, 1)])
def test_norms_of_the_singular_values(order, shape):
    a = dense(shape, "complex128")
    assert commla.norm(spread(a), order) == pytest.approx(np.linalg.norm(a, order))
    assert commla.norm(a, order) == pytest.approx(np.linalg.norm(a, order))
