"""Single-precision factors give a double-precision solution, or say why they did not."""

import numpy as np
import pytest
import scipy.linalg

import commla

from .support import (
    KINDS,
    SIZE,
    assert_equal,
    assert_same_everywhere,
    definite,
    dense,
    raises_everywhere,
    spread,
    triangle,
    whole,
)

pytestmark = pytest.mark.mpi
EPSILON = np.finfo(float).eps


def mixed(a, b, layout="cyclic", **keywords):
    x, report = commla.solve(spread(a, layout), b, precision="mixed", full_output=True, **keywords)
    assert_same_everywhere(report)
    return whole(x), report


def backward_error(a, x, b):
    residual = abs(b - a @ x).sum(axis=0)
    return np.max(residual / (np.linalg.norm(a, 1) * abs(x).sum(axis=0) + abs(b).sum(axis=0)))


def with_singular_values(s):
    u, v = (np.linalg.qr(dense((len(s), len(s)), seed=seed))[0] for seed in (1, 2))
    return u * s @ v


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("dtype", "single"), ["df", "DF"])
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_reaches_double_precision(assume_a, dtype, single, transposed):
    a = definite(90, dtype) if assume_a == "pos" else dense((90, 90), dtype)
    given = triangle(a, False, np.nan) if assume_a == "pos" else a
    b, keywords = dense((90, 3), dtype, 1), {"assume_a": assume_a, "transposed": transposed}
    with commla.options(block_size=16):
        x, report = mixed(given, spread(b, "rows"), check_finite=False, **keywords)
    assert (x.dtype, report.dtype, report.fallback) == (dtype, single, None)
    assert 2 <= report.iterations <= 20
    assert backward_error(a.T if transposed else a, x, b) <= 2 * EPSILON
    assert report.backward_error <= 2 * EPSILON


@pytest.mark.parametrize("kind", KINDS)
def test_any_layout_and_the_inputs_stay(kind):
    a, b = dense((41, 41)), dense((41, 2), seed=1)
    A, B = spread(a, kind), spread(b, kind)
    x = whole(commla.solve(A, B, precision="mixed"))
    assert backward_error(a, x, b) <= 2 * EPSILON
    assert_equal(A, a)
    assert_equal(B, b)
    assert commla.solve(A, B, precision="mixed", out=B) is B
    assert_equal(B, x)


@pytest.mark.parametrize(("size_a", "size_b"), [(1e100, 1), (1e-100, 1e-200), (1, 1e250)])
def test_entries_beyond_the_range_of_single_precision(size_a, size_b):
    a, b = dense((30, 30)), dense((30, 3), seed=1) * [1, 1e-50, 0]
    x, report = mixed(size_a * a, size_b * b)
    assert report.fallback is None
    np.testing.assert_allclose(x * (size_a / size_b), np.linalg.solve(a, b), rtol=1e-9)


def test_a_few_small_singular_values_do_not_stop_it():
    """With a GPU's TF32 factors, plain refinement diverges here."""
    a, b = with_singular_values(np.r_[np.ones(98), 1e-5, 3e-6]), dense((100,))
    with commla.options(block_size=32):
        x, report = mixed(a, b)
    assert report.fallback is None
    assert backward_error(a, x, b) <= 2 * EPSILON


@pytest.mark.parametrize(
    ("a", "keywords", "reason"),
    [
        (with_singular_values(np.logspace(0, -13, 120)), {}, "converge"),
        (np.ones((20, 20)) + 1e-10 * np.eye(20), {"assume_a": "pos"}, "factorization"),
        (np.ones((20, 20)) + 1e-10 * np.eye(20), {}, "factorization"),
        (definite(20, "f"), {}, "already"),
        (np.triu(definite(20)), {"assume_a": "upper triangular"}, "gain"),
    ],
)
def test_falls_back_to_full_precision(a, keywords, reason):
    b = dense((len(a),), a.dtype)
    x, report = mixed(a, b, **keywords)
    assert report.dtype == a.dtype
    assert reason in report.fallback
    assert_equal(x, commla.solve(spread(a), b, **keywords))


def test_a_singular_matrix_warns_even_if_the_system_has_a_solution():
    a = with_singular_values(np.r_[np.ones(39), 0])
    with pytest.warns(scipy.linalg.LinAlgWarning, match="Ill-conditioned"):
        _, report = mixed(a, a @ np.ones(40))
    assert report.dtype == a.dtype


def test_a_limit_that_only_full_precision_meets():
    a, b = dense((40, 40)), dense((40, 3000), seed=1)
    with commla.options(memory_limit="1MB"):
        x, report = mixed(a, spread(b, "columns"))
    assert "memory_limit" in report.fallback
    assert backward_error(a, x, b) <= 4 * EPSILON


def test_a_negative_eigenvalue_that_single_precision_rounds_away():
    a = np.array([[1, 1 + 5e-8], [1 + 5e-8, 1 + 7e-8]])
    assert np.linalg.eigvalsh(a)[0] < 0 < np.linalg.eigvalsh(a.astype("f").astype("d"))[0]
    with raises_everywhere(np.linalg.LinAlgError, "positive definite"):
        mixed(a, np.ones(2), assume_a="pos")


def barely(sign, seed, dtype):
    """Hermitian, with two eigenvalues that single precision blurs: 1e-8, and that times `sign`."""
    q = np.linalg.qr(dense((6, 6), dtype, seed))[0]
    a = q * np.r_[np.linspace(1, 0.1, 4), 1e-8, sign * 1e-8] @ q.conj().T
    return (a + a.conj().T) / 2


@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("dtype", "dD")
def test_a_barely_indefinite_matrix_is_refused_whatever_the_rounding(dtype):
    """A few of these pass Cholesky in single precision, and have x^H A x > 0 for each solution."""
    for seed in range(70):
        a = barely(-1, seed, dtype)
        with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
            mixed(a, a @ np.ones(6), "unit", assume_a="pos")


@pytest.mark.parametrize("dtype", "dD")
def test_a_barely_definite_matrix_is_solved(dtype):
    fallbacks = set()
    for seed in range(20):
        a, b = barely(1, seed, dtype), dense((6,), dtype)
        with commla.options(block_size=2):
            x, report = mixed(a, b, "unit", assume_a="pos", grid=(SIZE, 1, 1))
        assert backward_error(a, x, b) <= 4 * EPSILON
        fallbacks.add(report.fallback)
    assert None in fallbacks
    assert "the matrix is not positive definite" not in fallbacks


@pytest.mark.filterwarnings("error")
def test_an_infinity_on_one_rank_is_no_warning():
    b = np.r_[np.inf, np.ones(39)].astype("D")
    x, _ = mixed(dense((40, 40)), b, check_finite=False)
    assert not np.isfinite(x).all()


def test_errors_and_the_default():
    A, b = spread(np.ones((5, 5))), np.ones(5)
    with raises_everywhere(np.linalg.LinAlgError, "singular"):
        commla.solve(A, b, precision="mixed")
    with raises_everywhere(ValueError, "precision"):
        commla.solve(A, b, precision="half")
    _, report = commla.solve(spread(np.eye(5)), b, full_output=True)
    assert report == (np.dtype("d"), 0, None, None)
