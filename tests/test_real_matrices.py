"""Matrices from the SuiteSparse collection, where they lie in ../shared/matrices."""

import warnings

import numpy as np
import pytest
import scipy.io
from numpy.linalg import LinAlgError
from scipy.linalg import LinAlgWarning

import commla

from .launch import ROOT
from .support import RANK, assert_close, assert_equal, assert_solves, dense, raises_everywhere
from .test_eigen import assert_eigenpairs_of
from .test_svd import assert_svd_of

FOLDER = ROOT.parent / "shared" / "matrices"
pytestmark = [
    pytest.mark.mpi,
    pytest.mark.ranks(1, 2, 3, 6, 8),
    pytest.mark.skipif(not FOLDER.is_dir(), reason=f"{FOLDER} is absent"),
]

# log |det A|, to the digits that the condition number leaves.
LOG_DETERMINANTS = {
    "494_bus": pytest.approx(1628.4060326072, abs=1e-8),
    "bcsstk13": pytest.approx(38330.044616502, abs=1e-6),
    "west0479": pytest.approx(307.61759629, abs=1e-6),
    "nnc1374": pytest.approx(-6450.134, abs=1e-2),
    "young1c": pytest.approx(4062.6297536251, abs=1e-8),
}
DEFINITE = ["494_bus", "bcsstk13"]
SYMMETRIC = ["494_bus", "dwt_878"]


def load(name):
    """The matrix as commla reads it, checked against SciPy's reading."""
    path = FOLDER / f"{name}.mtx"
    A, a = commla.load(path), scipy.io.mmread(path, spmatrix=False).toarray() + 0.0
    assert A.shape == a.shape
    for rows, cols, array in A.blocks():
        assert_equal(array, a[np.ix_(rows, cols)])
    return A, a


@pytest.mark.parametrize("name", LOG_DETERMINANTS)
def test_solves_and_determinants(name):
    A, a = load(name)
    b = dense((len(a), 3), a.dtype)
    factors = commla.lu_factor(A)
    assert factors.slogdet()[1] == LOG_DETERMINANTS[name]
    solutions = [commla.lu_solve(factors, commla.scatter(b)).gather()]
    if name in DEFINITE:
        factors = commla.cho_factor(A)
        assert tuple(factors.slogdet()) == (1, LOG_DETERMINANTS[name])
        solutions.append(commla.cho_solve(factors, b))
    else:
        with raises_everywhere(LinAlgError, "leading minor"):
            commla.cho_factor(A)
    with warnings.catch_warnings():
        if name == "nnc1374":  # its reciprocal condition number is ε, give or take
            warnings.simplefilter("ignore", LinAlgWarning)
        solutions.append(commla.solve(A, b, assume_a="pos" if name in DEFINITE else "gen"))
    if RANK == 0:
        for x in solutions:
            assert_solves(a, x, b)


def test_the_singular_matrix():
    A, _ = load("GD98_a")
    with pytest.warns(LinAlgWarning, match="exactly zero"):
        commla.lu_factor(A)
    with raises_everywhere(LinAlgError, "(?i)singular"):
        commla.solve(A, np.ones(38))
    assert tuple(commla.slogdet(A)) == (0, -np.inf)


def test_the_rectangular_matrix():
    A, a = load("ash219")
    b = dense((219,))
    with raises_everywhere(ValueError, "square"):
        commla.solve(A, b)
    assert_solves(a.T @ a, commla.solve(A.T @ A, A.T @ b, assume_a="pos"), a.T @ b)


@pytest.mark.ranks(1, 2)
def test_least_squares_with_the_rank_deficient_matrix():
    A, a = load("dwt_878")
    b = dense((878,))
    x, _, rank, _ = commla.lstsq(A, b)
    expected, _, numpys_rank, _ = np.linalg.lstsq(a, b)
    assert rank == numpys_rank == 850
    assert_close(x, expected, ulps=1e5)


@pytest.mark.parametrize("name", SYMMETRIC)
def test_eigenpairs(name):
    A, a = load(name)
    assert_eigenpairs_of(a, *commla.eigh(A))


@pytest.mark.parametrize("name", ["west0479", "GD98_a"])
def test_singular_values(name):
    A, a = load(name)
    with commla.options(block_size=len(a) // 8):
        assert_svd_of(a, *commla.svd(A))
