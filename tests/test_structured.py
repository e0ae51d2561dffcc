"""Products, sums and inverses that read or change one triangle."""

import numpy as np
import pytest

import commla
from commla.algorithms.syrk import gram
from commla.linalg.structured import (
    matmul_symmetric,
    matmul_triangular,
    rank_2k_update,
    rank_k_update,
    transform_triangle,
)

from .support import (
    KINDS,
    assert_close,
    assert_equal,
    definite,
    dense,
    needs_pivoting,
    raises_everywhere,
    scalar,
    spread,
    triangle,
    with_dtypes,
)
from .test_memory import big, measure

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 3, 4)]

TIGHT = 120_000  # bytes: diagonal blocks shrink to 16 or 32, so small matrices recurse
CASES = pytest.mark.parametrize(("kind", "lower", "dtype"), with_dtypes(KINDS, [True, False]))


def adjoint(a, conjugate):
    return a.conj().T if conjugate else a.T


def assert_triangle(actual, expected, lower):
    """One triangle is as expected, and the other still holds its NaNs."""
    actual = actual.gather()
    assert_equal(np.isnan(actual), np.isnan(triangle(expected, lower, np.nan)))
    assert_close(triangle(actual, lower), triangle(expected, lower))


@CASES
@pytest.mark.parametrize(("n", "k", "conjugate"), [(150, 9, True), (11, 900, False), (7, 0, False)])
def test_rank_k_and_2k_updates(kind, lower, dtype, n, k, conjugate):
    a, b, c = dense((n, k), dtype), dense((n, k), dtype, 1), definite(n, dtype) / n
    A, B, C = spread(a, kind), spread(b, "shifted", "F"), spread(triangle(c, lower, np.nan), kind)
    rank_k_update(A, C, lower=lower, conjugate=conjugate, alpha=2, beta=-1)
    c = 2 * a @ adjoint(a, conjugate) - c
    assert_triangle(C, c, lower)
    alpha = scalar(1 - 2j, dtype)
    rank_2k_update(A, B, C, lower=lower, conjugate=conjugate, alpha=alpha, beta=0.5)
    term = alpha * a @ adjoint(b, conjugate)
    assert_triangle(C, term + adjoint(term, conjugate) + 0.5 * c, lower)


@pytest.mark.parametrize(("kind", "conjugate", "dtype"), with_dtypes(KINDS, [True, False]))
@pytest.mark.parametrize("shape", [(30, 70), (2000, 9), (0, 4), (4, 0)])
def test_gram(kind, conjugate, dtype, shape):
    a = dense(shape, dtype)
    with commla.options(memory_limit=2 * TIGHT):
        product = commla.DistMatrix(gram(spread(a, kind).H.view, conjugate=conjugate)).gather()
    assert_close(product, a.conj().T @ adjoint(a.conj().T, conjugate))
    assert_equal(product, adjoint(product, conjugate))


@CASES
@pytest.mark.parametrize(("limit", "conjugate"), [(None, False), (TIGHT, True)])
def test_symmetric_and_triangular_products(kind, lower, dtype, limit, conjugate):
    a, b = dense((90, 90), dtype), dense((90, 13), dtype, 1)
    a += adjoint(a, conjugate)
    A, B = spread(triangle(a, lower, np.nan), kind), spread(b, "shifted")
    with commla.options(memory_limit=limit):
        assert_close(matmul_symmetric(A, B, lower=lower, conjugate=conjugate, alpha=2), 2 * a @ b)
        assert_close(matmul_triangular(A, B, lower=lower), triangle(a, lower) @ b)
        matmul_triangular(A, B, lower=lower, unit_diagonal=True, out=B, alpha=-1)
    np.fill_diagonal(a, 1)
    assert_close(B, -triangle(a, lower) @ b)


@CASES
def test_transform_triangle(kind, lower, dtype):
    for shape, k in ((70, 45), 0), ((45, 70), 9), ((45, 70), -9), ((5, 5), 7), ((5, 5), -7):
        a, c = dense(shape, dtype), dense(shape, dtype, 1)
        keep = (np.tril if lower else np.triu)(np.ones(shape, bool), k)
        A, C = spread(np.where(keep, a, np.nan), "shifted"), spread(c, kind)
        with commla.options(memory_limit=TIGHT):
            transform_triangle(A, C, lower=lower, k=k, alpha=2, beta=-1)
        assert_equal(C, np.where(keep, 2 * a - c, c))


@CASES
def test_inverses_by_recursion(kind, lower, dtype):
    general, positive = needs_pivoting(70, dtype), definite(70, dtype)
    stored = triangle(positive, lower, 7)
    cases = {
        "general": (general, general),
        "pos": (stored, positive),
        f"{'lower' if lower else 'upper'} triangular": (stored, triangle(positive, lower)),
    }
    for structure, (given, meant) in cases.items():
        with commla.options(memory_limit=3 * TIGHT):
            inverse = commla.inv(spread(given, kind), assume_a=structure, lower=lower)
        assert_close(inverse, np.linalg.inv(meant))


@pytest.mark.host
@pytest.mark.parametrize(
    "operation",
    [
        lambda A, B, C: rank_2k_update(A.T, B, C),
        lambda A, B, C: matmul_symmetric(A, B, out=C),
        lambda A, B, C: matmul_triangular(A, B, out=B),
        lambda A, B, C: transform_triangle(B.T, C),
        lambda A, B, C: commla.inv(A, overwrite_a=True),
    ],
    ids=["rank 2k", "symmetric", "triangular", "transform", "inv"],
)
def test_workspace_stays_under_the_limit(fresh_comm, operation):
    limit = 2 * 10**6
    with commla.options(memory_limit=limit):
        operation(*(commla.eye(9) for _ in "ABC"))  # what is imported on first use doesn't count
        matrices = big(fresh_comm), big(fresh_comm, (24, 50), seed=1), big(fresh_comm)
        _, peak = measure(lambda: operation(*matrices))
    assert peak <= limit


def test_bad_arguments():
    A, C = spread(dense((6, 4), complex)), spread(dense((6, 6), complex))
    with raises_everywhere(ValueError, "alpha must be real"):
        rank_k_update(A, C, alpha=1j)
    with raises_everywhere(ValueError, r"out must have shape \(4, 4\)"):
        rank_k_update(A.T, C)
    with raises_everywhere(ValueError, "one shape"):
        rank_2k_update(A, C, C)
    with raises_everywhere(ValueError, "do not align"):
        matmul_triangular(C, A.T)
    with raises_everywhere(ValueError, "no out"):
        matmul_symmetric(C, A, beta=1)
