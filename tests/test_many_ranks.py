"""Cases that need a particular, larger grid."""

import numpy as np
import pytest

import commla

from .grids import grids_in
from .support import (
    assert_close,
    assert_equal,
    assert_lu_of,
    assert_solves,
    definite,
    dense,
    make_layout,
    spread,
    spread_padded,
)

pytestmark = pytest.mark.mpi


def assert_the_main_job_works(layout, dtype, grid=None):
    n = layout.shape[0]
    a, s, b = dense((n, n), dtype), definite(n, dtype), dense((n, 3), dtype)
    A, S, B = spread(a, layout), spread(s, layout), spread(b, "rows")
    assert_close(commla.matmul(A.H, S, grid=grid), a.conj().T @ s)
    assert_solves(s, commla.cho_solve(commla.cho_factor(S, grid=grid), B), b)
    factors = commla.lu_factor(A, grid=grid)
    assert_lu_of(a, factors)
    assert_solves(a, commla.lu_solve(factors, B), b)
    assert_equal(commla.redistribute(A, make_layout("unit", a.shape), relabel=True), a)


@pytest.mark.ranks(3)
def test_three_layers_of_one_rank(dtype, factored):
    assert_the_main_job_works(make_layout("cyclic", (101, 101)), dtype, (1, 1, 3))
    assert grids_in(factored) == {(1, 1, 3)}


@pytest.mark.ranks(9)
@pytest.mark.parametrize("order", "CF")
def test_a_shifted_first_block_and_padded_arrays(order, dtype, factored):
    layout = commla.block_cyclic((59, 59), 8, (3, 3), source=(1, 2))
    a, s, b = dense((59, 59), dtype), definite(59, dtype), dense((59, 59), dtype, seed=1)
    matrices, checks = zip(*(spread_padded(x, layout, order) for x in (a, s, b, b)), strict=True)
    A, S, B, C = matrices
    assert_close(commla.matmul(A, S.T, out=C, beta=2), a @ s.T + 2 * b)
    assert_equal(commla.transform(A.H, C), a.conj().T)
    assert_close(commla.cholesky(S, lower=True, out=S), np.linalg.cholesky(s))
    factors = commla.lu_factor(A, out=A)
    assert_lu_of(a, factors)
    assert_solves(a, commla.lu_solve(factors, B, out=B), b)
    for assert_padding_untouched in checks:
        assert_padding_untouched()
    assert grids_in(factored) == {(3, 3, 1)}


@pytest.mark.ranks(16)
@pytest.mark.planner
@pytest.mark.parametrize("grid", [None, (4, 4, 1)], ids=str)
def test_fifteen_ranks_own_nothing(grid):
    assert_the_main_job_works(commla.block_cyclic((10, 10), 32, (4, 4)), np.float64, grid)


@pytest.mark.ranks(16)
def test_two_layers_of_an_oblong_grid(dtype, factored):
    with commla.options(block_size=8):
        assert_the_main_job_works(make_layout("cyclic", (67, 67)), dtype, (2, 3, 2))
    assert grids_in(factored) == {(2, 3, 2)}


@pytest.mark.ranks(27)
def test_complex_data_on_a_cube(factored):
    assert_the_main_job_works(make_layout("cyclic", (83, 83)), "complex128", (3, 3, 3))
    assert grids_in(factored) == {(3, 3, 3)}


@pytest.mark.ranks(27)
@pytest.mark.planner
def test_the_planners_choice_among_many_ranks():
    assert_the_main_job_works(make_layout("cyclic", (83, 83)), "complex64")
