"""Seeded random cases against NumPy. $TEST_CASES sets how many of each, for a longer hunt."""

import math
import os

import numpy as np
import pytest

import commla

from .support import (
    DTYPES,
    KINDS,
    OPS,
    SIZE,
    assert_close,
    assert_equal,
    assert_lu_of,
    assert_solves,
    definite,
    dense,
    make_layout,
    needs_pivoting,
    scalar,
    spread,
    triangle,
)

pytestmark = [
    pytest.mark.mpi,
    pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_CASES", "12")))),
]


class Case:
    """A source of random choices, the same on every rank."""

    def __init__(self, seed):
        self.rng = np.random.default_rng([seed, SIZE])
        self.dtype = self.pick(DTYPES)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def extent(self):
        return self.pick(self.pick([range(4), range(20), range(70), range(70)]))

    def factor(self):
        return scalar(self.pick([0, 1, 1, -1, 0.5 + 2j]), self.dtype)

    def grid(self):
        grid = tuple(self.pick([1, 1, 2, 3]) for _ in range(3))
        return grid if math.prod(grid) <= SIZE else None

    def dense(self, *shape):
        return dense(shape, self.dtype, self.pick(range(1000)))

    def hide(self, a):
        """`a` as a view into a larger matrix full of NaN, which must stay out of every result."""
        op = OPS[self.pick("NNTCH")]
        top, bottom, left, right = (self.pick([0, 0, 1, 9]) for _ in range(4))
        frame = op(np.pad(a, [(top, bottom), (left, right)], constant_values=np.nan))
        layout = make_layout(self.pick(KINDS), frame.shape, seed=self.pick(range(1000)))
        A = op(spread(frame, layout, self.pick("CF")))
        return A[top : top + a.shape[0], left : left + a.shape[1]]


def test_transform(seed):
    case = Case(seed)
    m, n, alpha, beta = case.extent(), case.extent(), case.factor(), case.factor()
    a, b = case.dense(m, n), case.dense(m, n)
    B = commla.transform(case.hide(a), case.hide(b), alpha=alpha, beta=beta)
    assert_close(B, alpha * a + beta * b)


def test_matmul(seed):
    case = Case(seed)
    m, n, k, alpha, beta = case.extent(), case.extent(), case.extent(), case.factor(), case.factor()
    a, b, c = case.dense(m, k), case.dense(k, n), case.dense(m, n)
    A, B, C = map(case.hide, (a, b, c))
    commla.matmul(A, B, out=C, alpha=alpha, beta=beta, grid=case.grid())
    assert_close(C, alpha * a @ b + beta * c, ulps=1000)


def test_cholesky(seed):
    case = Case(seed)
    n = case.extent()
    a, b = definite(n, case.dtype, seed), case.dense(n, case.extent())
    A = case.hide(a)
    with commla.options(block_size=case.pick([3, 8, 17])):
        factors = commla.cho_factor(A, lower=case.pick([False, True]), grid=case.grid())
        assert_solves(a, commla.cho_solve(factors, case.hide(b)), b)
    assert_equal(A, a)


def test_lu(seed):
    case = Case(seed)
    n, trans = case.extent(), case.pick([0, 1, 2])
    a, b = needs_pivoting(n, case.dtype, seed), case.dense(n, case.extent())
    with commla.options(block_size=case.pick([3, 8, 17])):
        assert_lu_of(b, commla.lu_factor(case.hide(b), grid=case.grid()))
        factors = commla.lu_factor(case.hide(a), out=case.hide(a * 0), grid=case.grid())
        assert_solves(OPS["NTH"[trans]](a), commla.lu_solve(factors, case.hide(b), trans), b)


@pytest.mark.ranks(2, 6)
def test_larger_factorizations_in_place_on_any_network(seed):
    """Sizes at which panels span blocks, solves are spread, and messages use the arena."""
    case = Case(seed)
    n, block, lower = case.pick(range(100, 520)), case.pick([4, 16, 24, 64]), case.pick([0, 1])
    rows = case.pick([p for p in range(1, SIZE + 1) if SIZE % p == 0])
    layout = commla.block_cyclic((n, n), block, (rows, SIZE // rows))
    options = {
        "block_size": case.pick([None, 16, 48, 64]),
        "ranks_per_node": case.pick([None, 1, 2, 3, 4]),
        "memory_limit": case.pick([None, None, "12MB"]),
    }
    grid = case.pick([None, (rows, SIZE // rows, 1), case.grid()])
    a, b = definite(n, case.dtype, seed), case.dense(n, case.pick([1, 400]))
    general = case.dense(n, n)
    with commla.options(**options):
        A = spread(triangle(a, lower, np.nan), layout, case.pick("CF"))
        factor = commla.cho_factor(A, lower, check_finite=False, out=A, grid=grid)
        assert_solves(a, commla.cho_solve(factor, case.hide(b), check_finite=False), b)
        assert np.isnan(A.gather()).sum() == n * (n - 1) // 2
        A = spread(general, layout, case.pick("CF"))
        assert_lu_of(general, commla.lu_factor(A, out=case.pick([A, None]), grid=grid))
