"""`inv` against SciPy's, on either side, and the structures that it detects."""

import numpy as np
import pytest
import scipy.linalg

import commla
from commla.algorithms.pattern import find_pattern

from .support import (
    KINDS,
    SIZE,
    WORLD,
    assert_close,
    definite,
    dense,
    raises_everywhere,
    spread,
    squarest,
    triangle,
    whole,
    with_dtypes,
)

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")]
GRID = (*squarest()[::-1], 1)


def gaps(n):
    points = np.linspace(0, 1, n)
    return points[:, None] - points


def kernel(n, nugget):
    return np.exp(-(gaps(n) ** 2) / 0.02) + nugget * np.eye(n)


def with_spectrum(values, symmetric):
    u, v = (np.linalg.qr(dense((len(values),) * 2, seed=seed))[0] for seed in (1, 2))
    a = u * values @ (u.T if symmetric else v)
    return (a + a.T) / 2 if symmetric else a


def bordered(a, b):
    return np.block([[a, b], [b.T, np.zeros((b.shape[1],) * 2)]])


def phases(n, sign):
    angles = np.linspace(0, 1, n)
    return np.exp(1j * (angles[:, None] + sign * angles))


# Each takes the order, and about the size of the least singular value.
MATRICES = {
    "definite": kernel,
    "negative definite": lambda n, least: -kernel(n, least),
    "indefinite": lambda n, least: kernel(n, -least),
    "Hermitian definite": lambda n, least: kernel(n, least) * phases(n, -1),
    "Hermitian indefinite": lambda n, least: kernel(n, -least) * phases(n, -1),
    "complex symmetric": lambda n, least: kernel(n, least) * phases(n, 1),
    "kriging": lambda n, least: bordered(kernel(n, least), np.ones((n, 1))),
    "barrier": lambda n, least: bordered(np.diag(np.geomspace(least, 1 / least, n)), dense((n, 9))),
    "multiquadric": lambda n, least: np.hypot(1, 20 * gaps(n)) + least * np.eye(n),
    "cubic spline": lambda n, least: abs(gaps(n)) ** 3 - least * np.eye(n),
    "random signs": lambda n, least: with_spectrum(
        np.geomspace(1, least, n) * np.sign(dense((n,))), symmetric=True
    ),
    "graded": lambda n, least: with_spectrum(np.geomspace(1, least, n), symmetric=False),
    "weighted kernel": lambda n, least: kernel(n, least) * np.linspace(1, 2, n),
    "lower triangle": lambda n, least: np.linalg.cholesky(kernel(n, least)),
    "upper triangle": lambda n, least: np.linalg.cholesky(kernel(n, least)).T,
    "shuffled triangle": lambda n, least: np.linalg.cholesky(kernel(n, least))[::-1],
}


def residuals(a, x):
    """‖A X − I‖₁ and ‖X A − I‖₁"""
    a = a.astype(np.result_type(a, np.float64))
    return np.array([np.linalg.norm(product - np.eye(len(a)), 1) for product in (a @ x, x @ a)])


def assert_within_ten_times_of_scipy(a, X):
    assert X.dtype == a.dtype
    assert (residuals(a, whole(X)) <= 10 * residuals(a, scipy.linalg.inv(a))).all()


@pytest.mark.parametrize(("precision", "least"), [("d", 1e-8), ("f", 1e-3)])
@pytest.mark.parametrize("name", MATRICES)
def test_both_residuals_are_within_ten_times_of_scipys(name, precision, least):
    a = MATRICES[name](150, least)
    a = a.astype(precision.upper() if np.iscomplexobj(a) else precision)
    with commla.options(block_size=48):
        assert_within_ten_times_of_scipy(a, commla.inv(spread(a), grid=GRID))


@pytest.mark.parametrize("nugget", [1e-8, -1e-8])
def test_the_gaussian_kernel_with_default_arguments(nugget):
    a = kernel(400, nugget)
    X = commla.inv(commla.scatter(a))
    assert_within_ten_times_of_scipy(a, X)
    assert residuals(a, whole(X)).max() < 1e-3


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("name", "assume_a", "lower"),
    [
        ("Hermitian definite", "pos", False),
        ("Hermitian indefinite", "her", True),
        ("complex symmetric", "sym", False),
        ("Hermitian indefinite", None, False),
    ],
)
def test_conjugated_views_and_single_triangles(name, assume_a, lower, overwrite):
    a = MATRICES[name](100, 1e-8)
    A = spread((triangle(a, lower, np.nan) if assume_a else a).conj().T, "irregular").H
    with commla.options(block_size=32):
        X = commla.inv(A, overwrite, check_finite=False, assume_a=assume_a, lower=lower, grid=GRID)
    assert_within_ten_times_of_scipy(a, X)


@pytest.mark.parametrize(("kind", "order", "dtype"), with_dtypes(KINDS, "CF"))
def test_a_failed_cholesky_leaves_the_matrix_for_lu(kind, order, dtype):
    a = definite(40, dtype)
    a[30, 35] = a[35, 30] = 300
    with commla.options(block_size=8):
        X = commla.inv(spread(a, kind, order), overwrite_a=True, grid=GRID)
    assert_close(X, np.linalg.inv(a))


@pytest.mark.parametrize("a", [np.full((2, 2), 2.0), np.diag([1.0, 0]), np.zeros((3, 3))])
def test_a_singular_matrix_of_any_structure_is_refused(a):
    with raises_everywhere(np.linalg.LinAlgError, "(?i)singular"):
        commla.inv(spread(a, "unit"))


@pytest.mark.parametrize("kind", KINDS)
def test_one_entry_anywhere_spoils_a_pattern(kind):
    a = dense((90, 90), complex)
    patterns = {
        "upper triangular": np.triu(a),
        "lower triangular": np.tril(a),
        "hermitian": a + a.conj().T,
        "symmetric": a + a.T,
    }
    with commla.options(memory_limit="100kB"):  # which makes several slabs
        for name, m in patterns.items():
            assert find_pattern(spread(m, kind).view) == name
            assert find_pattern(spread(m.conj().T, kind).H.view) == name
            for i, j in (1, 0), (89, 88), (70, 3):
                spoilt = m.copy()
                spoilt[(j, i) if name == "lower triangular" else (i, j)] += 1e-14
                assert find_pattern(spread(spoilt, kind).view) == "general"


@pytest.mark.skipif(SIZE == 1, reason="one rank sends nothing")
def test_detection_reads_only_a_corner_of_a_general_matrix():
    A = spread(dense((200, 200)), "unit")
    with commla.traffic() as sent:
        assert find_pattern(A.view) == "general"
    assert 0 < WORLD.allreduce(sent.bytes) <= 8 * 8 * 8
