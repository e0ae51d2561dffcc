"""The solves, inv and slogdet."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from scipy.linalg import LinAlgWarning

import commla

from .support import (
    KINDS,
    NOT_FINITE,
    OPS,
    SIZE,
    WORLD,
    assert_close,
    assert_equal,
    assert_same_everywhere,
    assert_solves,
    definite,
    dense,
    needs_pivoting,
    raises_everywhere,
    spread,
    squarest,
    triangle,
    with_dtypes,
)

pytestmark = [pytest.mark.mpi, pytest.mark.layered]
N = 43

# For each solver: a matrix that suits it, and the call.
SOLVERS = {
    "cho_solve": (definite, lambda A, b, **kw: commla.cho_solve(commla.cho_factor(A), b, **kw)),
    "lu_solve": (needs_pivoting, lambda A, b, **kw: commla.lu_solve(commla.lu_factor(A), b, **kw)),
    "solve_triangular": (lambda *args: np.triu(definite(*args)), commla.solve_triangular),
    "solve": (needs_pivoting, commla.solve),
}
FACTORIZATIONS = [commla.cholesky, commla.cho_factor, commla.lu_factor]


@pytest.mark.parametrize(("name", "kind", "dtype"), with_dtypes(SOLVERS, KINDS))
def test_any_layout(name, kind, dtype):
    make, solve = SOLVERS[name]
    a, b = make(N, dtype), dense((N, 5), dtype)
    A, B = spread(a, kind, "F"), spread(b, KINDS[KINDS.index(kind) - 1])
    with commla.options(block_size=8):
        assert_solves(a, solve(A, B), b)
    assert_equal(A, a)
    assert_equal(B, b)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"), with_dtypes(SOLVERS, [(0, 2), (5, 0), (1, 1), (150, 1), (150, 150)])
)
def test_any_shape(name, shape, dtype):
    make, solve = SOLVERS[name]
    a, b = make(shape[0], dtype), dense(shape, dtype)
    assert_solves(a, solve(spread(a), spread(b)), b)


@pytest.mark.parametrize(("name", "shape", "dtype"), with_dtypes(SOLVERS, [(N,), (N, 3)]))
def test_a_numpy_right_hand_side_gives_a_numpy_solution(name, shape, dtype):
    make, solve = SOLVERS[name]
    a, b = make(N, dtype), dense(shape, dtype)
    x = solve(spread(a), b)
    assert type(x) is np.ndarray
    assert_equal(b, dense(shape, dtype))
    assert_solves(a, x, b)
    assert_same_everywhere(x.tobytes())


@pytest.mark.parametrize("name", SOLVERS)
def test_out_overwrite_and_views(name):
    make, solve = SOLVERS[name]
    a, b = make(N, complex), dense((N, 9), complex)
    A, B = spread(a.conj().T).H, spread(b.conj().T, "shifted").H
    for out in (spread(np.full_like(b, np.nan), "irregular"), B):
        assert solve(A, B, out=out) is out
        assert_solves(a, out, b)
    assert_solves(a, solve(A, spread(b), overwrite_b=True), b)

    augmented = spread(np.hstack([a, b]))
    solve(augmented[:, :N], augmented[:, N:], out=augmented[:, N:])
    assert_solves(a, augmented[:, N:], b)
    assert_equal(augmented[:, :N], a)


@pytest.mark.parametrize("name", SOLVERS)
def test_operands_promote(name):
    make, solve = SOLVERS[name]
    a = make(N, np.float64)
    for b in (dense((N, 2), np.complex64), dense((N, 2), np.float32)):
        assert_solves(a, solve(spread(a), spread(b)), b)
    assert_solves(a, solve(spread(a), np.arange(N)), np.arange(N))


@pytest.mark.parametrize("trans", [0, 1, 2])
def test_lu_solve_transposed(trans, dtype):
    a = needs_pivoting(N, dtype)
    with commla.options(block_size=8):
        factors = commla.lu_factor(spread(a), grid=(SIZE, 1, 1))
        for width in (1, N):
            b = dense((N, width), dtype)
            assert_solves(OPS["NTH"[trans]](a), commla.lu_solve(factors, spread(b), trans), b)


def test_factors_from_scipy():
    a, b = definite(N), dense((N, 2))
    factor = spread(triangle(np.linalg.cholesky(a), True, 1e9))
    assert_solves(a, commla.cho_solve((factor, True), b), b)
    a = needs_pivoting(N)
    lu, piv = scipy.linalg.lu_factor(a)
    assert_solves(a, commla.lu_solve((spread(lu, "shifted"), piv), b), b)


@pytest.mark.parametrize(
    ("trans", "lower", "unit", "dtype"),
    with_dtypes([0, 1, 2, "N", "T", "C"], [False, True], [False, True]),
)
def test_solve_triangular(trans, lower, unit, dtype):
    a, b = dense((N, N), dtype) / N + 2 * np.eye(N, dtype=dtype), dense((N, 11), dtype)
    if unit:
        np.fill_diagonal(a, 0)
    keywords = {"trans": trans, "lower": lower, "unit_diagonal": unit, "check_finite": False}
    with commla.options(block_size=8):
        X = commla.solve_triangular(spread(triangle(a, lower, np.nan)), spread(b), **keywords)
    assert_close(X, scipy.linalg.solve_triangular(a, b, **keywords))


@pytest.mark.parametrize(
    ("assume_a", "lower", "dtype"),
    with_dtypes(["pos", "positive definite", "her", "sym"], [False, True]),
)
def test_solve_reads_one_triangle_of_a_symmetric_matrix(assume_a, lower, dtype):
    a, b = definite(N, dtype), dense((N, 2), dtype)
    if assume_a == "sym":
        a = np.triu(a) + np.triu(a, 1).T
    if assume_a in ("her", "sym"):
        a[N // 2, N // 2] *= -1
    A = spread(triangle(a, lower, 7))
    assert_solves(a, commla.solve(A, spread(b), lower=lower, assume_a=assume_a), b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_solve_transposed(dtype):
    a, b = needs_pivoting(N, dtype), dense((N, 2), dtype)
    X = commla.solve(spread(a), spread(b), overwrite_a=True, assume_a="gen", transposed=True)
    assert_solves(a.T, X, b)


@pytest.mark.parametrize(("kind", "n", "dtype"), with_dtypes(KINDS[::2], [0, 1, N]))
def test_inv_and_slogdet(kind, n, dtype):
    a = needs_pivoting(n, dtype, seed=len(kind))
    A = spread(a, kind)
    assert_close(commla.inv(A), np.linalg.inv(a))
    expected = pytest.approx(tuple(np.linalg.slogdet(a)), rel=500 * float(np.finfo(dtype).eps))
    result = commla.slogdet(A)
    assert (result.sign, result.logabsdet) == expected
    assert tuple(commla.lu_factor(A).slogdet()) == expected
    assert_same_everywhere(tuple(result))
    assert_equal(A, a)


def test_slogdet_of_one_swap_and_of_a_singular_matrix():
    a = np.eye(N)[[N - 1, *range(1, N - 1), 0]]
    assert tuple(commla.slogdet(spread(1e200 * a))) == pytest.approx((-1, N * np.log(1e200)))
    assert tuple(commla.slogdet(spread(np.ones((N, N))))) == (0, -np.inf)


def test_singular_and_indefinite_matrices():
    a, b = np.triu(definite(N)), dense((N, 2))
    a[:, 30] = 0
    A = spread(a)
    with raises_everywhere(LinAlgError, "(?i)singular"):
        commla.solve(A, b)
    with raises_everywhere(LinAlgError, "(?i)singular"):
        commla.inv(A)
    with raises_everywhere(LinAlgError, "singular.* 30"):
        commla.solve_triangular(A, b)
    with raises_everywhere(LinAlgError):
        commla.solve(-commla.eye(N), b, assume_a="pos")


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_an_ill_conditioned_matrix_warns(assume_a, dtype):
    scale = np.geomspace(1, np.finfo(dtype).eps, N).astype(dtype)
    a, b = scale[:, None] * definite(N, dtype) * scale, dense((N, 1), dtype)
    with pytest.warns(LinAlgWarning, match="(?i)ill-conditioned"):
        x = commla.solve(spread(a), b, assume_a=assume_a)
    assert_solves(a, x, b)


def test_ill_conditioning_that_the_diagonal_hides():
    a = np.eye(70) - np.triu(np.ones((70, 70)), 1)
    with pytest.warns(LinAlgWarning, match="(?i)ill-conditioned"):
        commla.solve(spread(a), np.ones(70), assume_a="gen")


@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_refuse(name):
    make, solve = SOLVERS[name]
    a, b = make(12, np.float64), dense((12, 2))
    with raises_everywhere(ValueError):
        solve(spread(a), spread(b[1:]))
    with raises_everywhere(ValueError):
        solve(spread(a[:, 1:]), spread(b))
    with raises_everywhere(ValueError, "shape"):
        solve(spread(a), spread(b), out=spread(a))
    b[-1, -1] = np.inf
    with raises_everywhere(ValueError, NOT_FINITE):
        solve(spread(a), spread(b))
    a[-1, -1] = np.nan
    with raises_everywhere(ValueError, NOT_FINITE):
        solve(spread(a), np.ones(12))


@pytest.mark.parametrize("factor", FACTORIZATIONS)
def test_factorizations_refuse(factor):
    a = definite(12, complex)
    for grid in [(SIZE, 1, 2), (1, 0, 1)]:
        with raises_everywhere(ValueError, "grid"):
            factor(spread(a), grid=grid)
    with raises_everywhere(ValueError, "shape"):
        factor(spread(a), out=spread(a[1:]))
    with raises_everywhere(TypeError):
        factor(spread(a), out=spread(a.real))
    for bad in (np.nan, complex(1, -np.inf)):
        a[2, 11] = bad
        with raises_everywhere(ValueError, NOT_FINITE):
            factor(spread(a))


@pytest.mark.parametrize("function", [commla.cholesky, commla.inv, commla.slogdet])
def test_the_matrix_must_be_square(function):
    with raises_everywhere(ValueError, "square"):  # LinAlgError is a ValueError
        function(commla.zeros((4, 5)))


def test_unknown_keyword_values():
    A, b = commla.eye(3), np.ones(3)
    with raises_everywhere(ValueError):
        commla.solve(A, b, assume_a="friendly")
    with raises_everywhere(ValueError, "trans"):
        commla.solve_triangular(A, b, trans=3)
    with raises_everywhere(ValueError, "trans"):
        commla.lu_solve(commla.lu_factor(A), b, trans=3)


@pytest.mark.ranks(2, 4, 6)
@pytest.mark.parametrize(
    ("lower", "order", "columns", "dtype"), with_dtypes([True, False], "CF", [1, 3])
)
def test_a_few_columns_travel_to_the_triangle(lower, order, columns, dtype):
    a, b = definite(400, dtype), dense((400, columns), dtype)
    layout = commla.block_cyclic(a.shape, (96, 80), squarest())
    A, B = spread(triangle(a, lower, np.nan), layout, order), spread(b, "irregular")
    with commla.traffic() as sent:
        X = commla.solve_triangular(A, B, lower=lower, check_finite=False)
    assert_solves(triangle(a, lower), X, b)
    assert WORLD.allreduce(sent.bytes) <= (2 + sum(squarest())) * b.nbytes
