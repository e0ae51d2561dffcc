"""Entries near the ends of the floating-point range."""

from decimal import Decimal

import numpy as np
import pytest
import scipy.linalg

import commla

from .support import SIZE, assert_equal, assert_lu_of, dense, spread, whole

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error")]


def exact_norm(vector, p):
    """Decimals have range to spare."""
    return float(sum(Decimal(abs(complex(x))) ** Decimal(p) for x in vector) ** (1 / Decimal(p)))


@pytest.mark.parametrize("p", [None, 1, 1.5, 3, 40, 0.5, -1, -2, -40])
def test_norms_along_an_axis(p, dtype):
    large = 1e200 if np.finfo(dtype).bits == 64 else 1e30
    a = dense((20, 4), dtype) * np.array([large, 1 / large, 1, large], dtype)
    a[::2, 3] = a[::2, 1]
    expected = [exact_norm(column, p or 2) for column in a.T]
    for norms in commla.norm(spread(a, "unit"), p, 0), commla.norm(spread(a.T, "shifted"), p, 1):
        assert norms.dtype == a.real.dtype
        np.testing.assert_allclose(norms, expected, rtol=500 * np.finfo(dtype).eps)


@pytest.mark.parametrize("p", [2, 3, -2])
def test_norms_of_zeros_infinities_and_nans(p):
    a = np.array([[0, 0, np.inf, np.inf, np.nan], [0, 2, 2, np.inf, 2]])
    with np.errstate(all="ignore"):
        expected = np.linalg.norm(a, p, axis=0)
    np.testing.assert_allclose(commla.norm(spread(a, "unit"), p, 0, check_finite=False), expected)
    assert_equal(commla.norm(commla.zeros((0, 2)), abs(p), 0), np.zeros(2))


def subnormal(dtype):
    return 1e-310 if np.finfo(dtype).bits == 64 else 1e-40


@pytest.mark.host
def test_a_determinant_with_a_subnormal_pivot(dtype):
    tiny = subnormal(dtype)
    a = np.array([[tiny, 1], [2 * tiny, 4]], dtype)
    sign, logarithm = commla.slogdet(spread(a, "unit"))
    assert (sign, logarithm) == pytest.approx((1, np.log(2 * tiny)))


@pytest.mark.host
@pytest.mark.parametrize("block", [None, 8])
@pytest.mark.parametrize("shape", [(300, 300), (90, 40), (40, 90)])
def test_lu_with_subnormal_columns(shape, block, dtype):
    """The check scales those columns of A and U back up, so that their errors count."""
    a, columns = dense(shape, dtype), [0, 13, 37]
    a[:, columns] *= subnormal(dtype)
    with commla.options(block_size=block):
        lu, piv = commla.lu_factor(spread(a), grid=(SIZE if block else 1, 1, 1))
    lu, lift = whole(lu), 2.0 ** -np.finfo(dtype).minexp
    for j in columns:
        a[:, j] *= lift
        lu[: j + 1, j] *= lift
    assert_lu_of(a, (lu, piv))


@pytest.mark.host
def test_a_subnormal_pivot_that_arises_on_the_way():
    a = np.array([[1, 1e-20, 0], [1e-20, 0, 1], [2e-20, 0, 4]], np.float32)
    assert commla.slogdet(spread(a)) == pytest.approx((-1, np.log(2e-40)))


@pytest.mark.host
def test_a_solve_with_a_subnormal_pivot():
    a = np.array([[1e-40, 1], [2e-40, 4]], np.float32)
    b = np.array([1e-10, 0], np.float32)
    with pytest.warns(scipy.linalg.LinAlgWarning):
        x = commla.solve(spread(a), b)
    np.testing.assert_allclose(x, [2e30, -1e-10], rtol=1e-4)
