"""Cholesky factorization, in 2D and with layers."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError

import commla

from .support import (
    KINDS,
    LAYERED_GRIDS,
    NOT_FINITE,
    assert_close,
    assert_equal,
    assert_solves,
    definite,
    dense,
    fitting,
    raises_everywhere,
    spread,
    triangle,
    with_dtypes,
)

pytestmark = [pytest.mark.mpi, pytest.mark.layered]


@pytest.mark.planner
@pytest.mark.parametrize(("n", "lower", "dtype"), with_dtypes([0, 1, 2, 65, 300], [False, True]))
def test_the_planner_picks_a_grid(n, lower, dtype):
    a = definite(n, dtype)
    expected = np.linalg.cholesky(a, upper=not lower)
    assert_close(commla.cholesky(spread(a), lower=lower), expected)


@pytest.mark.parametrize("grid", fitting(LAYERED_GRIDS))
def test_forced_grids(grid, dtype, factored):
    for n, lower, options in [(53, True, {"block_size": 8}), (131, False, {}), (3, True, {})]:
        a = definite(n, dtype)
        A = spread(a)
        with commla.options(**options):
            factor = commla.cholesky(A, lower=lower, grid=grid)
        assert_close(factor, scipy.linalg.cholesky(a, lower=lower))
        assert_equal(A, a)
    assert factored == {("cholesky", grid): 3}


@pytest.mark.parametrize(("kind", "lower", "dtype"), with_dtypes(KINDS, [False, True]))
def test_only_one_triangle_is_read(kind, lower, dtype):
    a = definite(43, dtype)
    expected = scipy.linalg.cholesky(a, lower=lower)
    with commla.options(block_size=8):
        assert_close(commla.cholesky(spread(triangle(a, lower, 1e9), kind), lower), expected)
        A = spread(triangle(a, lower, np.nan), kind, "F")
        assert_close(commla.cholesky(A, lower, check_finite=False), expected)


@pytest.mark.parametrize(("kind", "lower", "dtype"), with_dtypes(KINDS[::2], [False, True]))
def test_out_and_overwrite(kind, lower, dtype):
    a = definite(43, dtype)
    expected = scipy.linalg.cholesky(a, lower=lower)
    A, out = spread(a), spread(np.full_like(a, np.nan), kind)
    assert commla.cholesky(A, lower, out=out) is out
    assert_close(out, expected)
    assert_close(commla.cholesky(A, lower, out=A), expected)
    assert_close(commla.cholesky(spread(a, kind, "F"), lower, overwrite_a=True), expected)


def test_a_view_is_factored_in_place(dtype):
    a = dense((50, 47), dtype)
    a[7:48, 3:44] = definite(41, dtype)
    A = spread(a)
    view = A[7:48, 3:44].H
    commla.cholesky(view, lower=True, out=view)
    a[7:48, 3:44] = scipy.linalg.cholesky(a[7:48, 3:44])
    assert_close(A, a)


@pytest.mark.parametrize("lower", [False, True])
def test_cho_factor_serves_many_solves(lower, dtype):
    a = definite(45, dtype)
    with commla.options(block_size=8):
        factors = commla.cho_factor(spread(a, "shifted"), lower=lower)
        for width in (1, 45, 70):
            b = dense((45, width), dtype)
            assert_solves(a, commla.cho_solve(factors, spread(b)), b)
    c, is_lower = factors
    assert is_lower == lower
    assert_close(triangle(c.gather(), lower), scipy.linalg.cholesky(a, lower=lower))
    assert tuple(factors.slogdet()) == pytest.approx(tuple(np.linalg.slogdet(a)), rel=1e-5)


@pytest.mark.parametrize("grid", [None, *fitting([(1, 1, 2), (2, 3, 1), (2, 2, 2)])])
@pytest.mark.parametrize(("minor", "dtype"), with_dtypes([1, 20, 43]))
def test_an_indefinite_matrix_names_its_first_bad_minor(grid, minor, dtype):
    a = definite(43, dtype)
    a[minor - 1, minor - 1] = a[-1, -1] = -1
    A = spread(a)
    message = f"^{minor}-th leading minor of the array is not positive definite"
    with raises_everywhere(LinAlgError, message), commla.options(block_size=8):
        commla.cho_factor(A, grid=grid)
    assert_equal(A, a)


def test_unchecked_nan_does_not_hang():
    a = definite(43)
    a[20, 20] = np.nan
    with raises_everywhere(ValueError, NOT_FINITE):
        commla.cholesky(spread(a))
    try:  # LAPACK builds differ: some report the minor, and some pass the NaN on
        outcome = commla.cholesky(spread(a), check_finite=False).gather()[20, 20]
    except LinAlgError as error:
        outcome = error
    assert str(outcome).startswith(("nan", "21-th"))
