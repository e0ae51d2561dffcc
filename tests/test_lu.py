"""LU with tournament pivoting, in 2D and with layers."""

import numpy as np
import pytest
import scipy.linalg
from scipy.linalg import LinAlgWarning

import commla

from .grids import TOURNAMENT
from .support import (
    KINDS,
    LAYERED_GRIDS,
    SIZE,
    WORLD,
    assert_equal,
    assert_lu_of,
    assert_same_everywhere,
    assert_solves,
    dense,
    fitting,
    needs_pivoting,
    spread,
    with_dtypes,
)

pytestmark = [pytest.mark.mpi, pytest.mark.layered]
SHAPES = [(0, 0), (0, 3), (1, 1), (1, 9), (9, 1), (65, 65), (300, 300), (200, 31), (31, 200)]


@pytest.mark.planner
@pytest.mark.parametrize(("shape", "dtype"), with_dtypes(SHAPES))
def test_the_planner_picks_a_grid(shape, dtype):
    a = dense(shape, dtype)
    factors = commla.lu_factor(spread(a))
    assert factors.info == 0
    assert_lu_of(a, factors)
    assert_same_everywhere(tuple(factors)[1].tolist())


@pytest.mark.parametrize("grid", fitting(LAYERED_GRIDS))
def test_forced_grids(grid, dtype, factored):
    for shape in [(53, 53), (45, 19), (19, 45)]:
        a = dense(shape, dtype)
        A = spread(a)
        with commla.options(block_size=8):
            assert_lu_of(a, commla.lu_factor(A, grid=grid))
        assert_equal(A, a)
    for n in (3, 131):
        a = dense((n, n), dtype)
        assert_lu_of(a, commla.lu_factor(spread(a), grid=grid))
    assert factored["lu", grid] == 5
    assert WORLD.allreduce(factored[TOURNAMENT]) or grid[0] == 1


@pytest.mark.parametrize(("shape", "dtype"), with_dtypes(SHAPES))
def test_any_shape(shape, dtype):
    a = dense(shape, dtype, seed=1)
    assert_lu_of(a, commla.lu_factor(spread(a)))


@pytest.mark.ranks(4, 6, 7, 8)
def test_the_tournament_leaves_multipliers_that_partial_pivoting_cannot():
    a = dense((300, 300))
    with commla.options(block_size=16):
        lu, piv = commla.lu_factor(spread(a))
    assert_lu_of(a, (lu, piv))
    assert abs(np.tril(lu.gather(), -1)).max() > 1


@pytest.mark.parametrize(("kind", "order", "dtype"), with_dtypes(KINDS, "CF"))
def test_any_layout_with_out_and_overwrite(kind, order, dtype):
    a = dense((43, 43), dtype)
    A, out = spread(a, kind, order), spread(np.full_like(a, np.nan), "shifted")
    with commla.options(block_size=8):
        assert_lu_of(a.conj().T, commla.lu_factor(A.H))
        for target in (out, A):
            lu, piv = commla.lu_factor(A, out=target)
            assert lu is target
            assert_lu_of(a, (lu, piv))
        assert_lu_of(a, commla.lu_factor(spread(a, kind, order), overwrite_a=True))


@pytest.mark.parametrize("kind", ["cyclic", "shifted"])
def test_a_submatrix_that_starts_inside_a_block(kind, dtype):
    a = dense((50, 50), dtype)
    A = spread(a, kind, "F")
    _, piv = commla.lu_factor(A[1:, 1:], out=A[1:, 1:])
    result = A.gather()
    assert_lu_of(a[1:, 1:], (result[1:, 1:], piv))
    assert_equal(result[0], a[0])
    assert_equal(result[:, 0], a[:, 0])


@pytest.mark.parametrize("grid", fitting([(1, 1, 1), (2, 1, 1), (3, 2, 1), (7, 1, 1), (2, 2, 2)]))
def test_a_rank_runs_out_of_candidate_rows(grid):
    """The first pivots all come from the rows of one rank, and every other candidate is zero."""
    n = 75
    rows = np.argsort(np.arange(n) // 8 % grid[0], kind="stable")
    a = np.empty((n, n))
    a[rows] = np.triu(dense((n, n))) + 20 * np.eye(n)
    with commla.options(block_size=8):
        factors = commla.lu_factor(spread(a), grid=grid)
    assert_lu_of(a, factors)
    assert_equal(next(iter(factors)), a[rows])


def test_scipy_can_solve_with_the_factors(dtype):
    a, b = needs_pivoting(45, dtype), dense((45, 2), dtype)
    lu, piv = commla.lu_factor(spread(a), grid=(SIZE, 1, 1))
    assert_solves(a, scipy.linalg.lu_solve((lu.gather(), piv), b), b)


@pytest.mark.parametrize("grid", [None, *fitting([(2, 1, 1), (2, 2, 1), (2, 2, 2)])])
@pytest.mark.parametrize(("info", "dtype"), with_dtypes([2, 1, 14, 137]))
def test_a_singular_matrix_names_its_first_zero_pivot(grid, info, dtype):
    a = dense((137, 137), dtype)
    if info <= 2:
        a[:] = info - 1  # all zeros, or all ones
    else:
        a[:, info - 1] = 0
    A = spread(a, commla.block_cyclic(a.shape, 32, (2, 2) if SIZE >= 4 else (SIZE, 1)))
    message = rf"^Diagonal number {info} is exactly zero\. Singular matrix\."
    with pytest.warns(LinAlgWarning, match=message):
        factors = commla.lu_factor(A, grid=grid)
    assert factors.info == info
    assert tuple(factors.slogdet()) == (0, -np.inf)
    assert_lu_of(a, factors)
