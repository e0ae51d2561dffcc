"""The exponential and the determinant, against SciPy and closed forms."""

import numpy as np
import pytest
import scipy.linalg

import commla

from .support import (
    KINDS,
    NOT_FINITE,
    assert_close,
    assert_equal,
    dense,
    needs_pivoting,
    raises_everywhere,
    spread,
    with_dtypes,
)

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 2, 4, 6)]


@pytest.mark.parametrize(("kind", "size", "dtype"), with_dtypes(KINDS, [0.01, 0.4, 3]))
def test_expm(kind, size, dtype):
    a = size * dense((25, 25), dtype)
    A = spread(a, kind)
    exponential = commla.expm(A)
    expected = scipy.linalg.expm(a.astype(np.result_type(a, float)))
    assert_close(exponential, expected.astype(dtype), ulps=400)
    assert exponential.layout == A.layout
    assert_equal(A, a)


@pytest.mark.parametrize(
    ("a", "expected"),
    [
        (np.zeros((0, 0)), np.zeros((0, 0))),
        (np.zeros((3, 3)), np.eye(3)),
        (np.array([[1, 1e8], [0, -1]]), [[np.e, 1e8 * np.sinh(1)], [0, 1 / np.e]]),
        (np.array([[0, 9.0], [-9, 0]]), [[np.cos(9), np.sin(9)], [-np.sin(9), np.cos(9)]]),
        (np.diag([-1e200, 1]), np.diag([0, np.e])),
        (
            np.array([[1, 1e40], [1e-40, -1]]),
            scipy.linalg.expm([[1, 1], [1, -1]]) * [[1, 1e40], [1e-40, 1]],
        ),
    ],
    ids=["empty", "zero", "far from normal", "a rotation", "stiff", "badly scaled"],
)
def test_expm_in_closed_form(a, expected):
    assert_close(commla.expm(spread(a)), expected)


def test_det(dtype):
    a = needs_pivoting(30, dtype)
    found, expected = commla.det(spread(a)), scipy.linalg.det(a.astype(np.result_type(a, float)))
    assert found.dtype == expected.dtype
    assert found == pytest.approx(expected, rel=200 * float(np.finfo(dtype).eps))


@pytest.mark.parametrize(
    ("diagonal", "expected"),
    [
        ([], 1),
        ([2, 0, 3], 0),
        ([1e200, -1e200, 1e-200, 1e-200], -1),
        ([1e200, -1e200], -np.inf),
        ([1e200j, 1e200], complex(0, np.inf)),
    ],
)
def test_det_at_the_ends_of_the_range(diagonal, expected):
    assert commla.det(spread(np.diag(np.array(diagonal) * 1.0))) == pytest.approx(expected)


@pytest.mark.parametrize("function", [commla.expm, commla.det])
def test_bad_arguments(function):
    with raises_everywhere(ValueError, "square"):
        function(spread(dense((4, 5))))
    with raises_everywhere(ValueError, NOT_FINITE):
        function(spread(np.full((4, 4), np.inf)))
