"""The comparisons that every other test relies on do fail."""

import numpy as np
import pytest
import scipy.linalg

from .support import assert_close, assert_equal, assert_lu_of, assert_solves, dense

ONES = np.ones((2, 2))
NANS = np.full((2, 2), np.nan)


@pytest.mark.parametrize("check", [assert_equal, assert_close])
@pytest.mark.parametrize(
    ("actual", "expected"),
    [(NANS, ONES), (NANS, NANS), (ONES + 1e-9, ONES), (ONES[:1], ONES), (ONES + 0j, ONES)],
)
def test_comparisons_fail(check, actual, expected):
    with pytest.raises(AssertionError):
        check(actual, expected)


@pytest.mark.parametrize("x", [NANS, ONES * np.inf, ONES + 1e-9])
def test_the_residual_check_fails(x):
    with pytest.raises(AssertionError):
        assert_solves(np.eye(2), x, ONES)


def test_the_check_of_lu_fails():
    a = dense((9, 9))
    lu, piv = scipy.linalg.lu_factor(a)
    assert_lu_of(a, (lu, piv))
    for wrong in (lu + 1e-9, piv), (lu * np.nan, piv), (lu, np.arange(9)):
        with pytest.raises(AssertionError):
            assert_lu_of(a, wrong)
    with pytest.raises(AssertionError):  # exact, but with a poor pivot
        assert_lu_of(np.array([[1.0, 0], [99, 1]]), (np.array([[1.0, 0], [99, 1]]), np.arange(2)))
