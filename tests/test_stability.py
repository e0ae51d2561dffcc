"""Tournament pivoting and inverted diagonal blocks, against LAPACK on hard matrices."""

import math

import numpy as np
import pytest
import scipy.linalg

import commla

from .support import SIZE, dense

pytestmark = [
    pytest.mark.mpi,
    pytest.mark.ranks(1, 2, 8),
    pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning"),
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
]
ORDER, PANEL = 200, 24
MANY_COLUMNS = 400  # on each rank, which makes it worth inverting diagonal blocks
TALLEST_GRIDS = {1: [(1, 1, 1)], 2: [(2, 1, 1)], 8: [(8, 1, 1), (4, 1, 2), (2, 2, 2)]}


def digits(dtype):
    return np.finfo(dtype).precision


def graded(n, decades):
    u, v = (np.linalg.qr(dense((n, n), seed=seed))[0] for seed in (1, 2))
    return u * np.logspace(0, -decades, n) @ v


def scales(n, dtype):
    return np.random.default_rng(0).permutation(np.logspace(-digits(dtype), digits(dtype), n))


def wilkinson(n, multiplier):
    """The last column grows by 1 + multiplier in every step."""
    a = np.eye(n) - multiplier * np.tri(n, k=-1)
    a[:, -1] = 1
    return a


def foster(n, growth):
    """The trapezoidal rule for a Volterra equation."""
    kh = math.log(growth) / n
    a = np.eye(n) * (1 - kh / 2) - kh * np.tri(n, k=-1)
    a[:, 0] = -kh / 2
    a[0, 0] = 1
    a[:, -1] -= 1 / 6
    return a


def wright(n, growth):
    """Multiple shooting for a two-point boundary value problem."""
    step = scipy.linalg.expm(np.array([[-1 / 6, 1], [1, -1 / 6]]) * 2.4 * math.log(growth) / n)
    return np.eye(n) - np.kron(np.eye(n // 2, k=-1), step) + np.eye(n, k=n - 2)


def kahan(n, decades):
    sine = 10 ** (-decades / n)
    return sine ** np.arange(n)[:, None] * (np.eye(n) - math.sqrt(1 - sine**2) * np.tri(n, k=-1).T)


def smooth_kernel(n):
    points = np.linspace(0, 1, n)
    return np.exp(-30 * (points[:, None] - points) ** 2)


MATRICES = {
    "random": lambda n, _: dense((n, n)),
    "scaled rows": lambda n, dtype: dense((n, n)) * scales(n, dtype)[:, None],
    "scaled columns": lambda n, dtype: dense((n, n)) * scales(n, dtype),
    "graded entries": lambda n, dtype: dense((n, n)) * np.outer(*[np.sort(scales(n, dtype))] * 2),
    "graded spectrum": lambda n, dtype: graded(n, digits(dtype)),
    "rank 20": lambda n, _: dense((n, 20)) @ dense((20, n), seed=1),
    "repeated rows": lambda n, _: dense((10, n)).round().repeat(n // 10, axis=0),
    "smooth kernel": lambda n, _: smooth_kernel(n),
    "Hilbert": lambda n, _: scipy.linalg.hilbert(n),
    "orthogonal": lambda n, _: np.sin(np.outer(*[np.arange(1, n + 1)] * 2) * np.pi / (n + 1)),
    "Wilkinson": lambda n, dtype: wilkinson(n, 10 ** (digits(dtype) / 2 / n) - 1),
    "Foster": lambda n, dtype: foster(n, 10 ** (digits(dtype) / 2)),
    "Wright": lambda n, dtype: wright(n, 10 ** (digits(dtype) / 2)),
    "Kahan": lambda n, _: kahan(n, 1).T,
}
LOWER_TRIANGLES = {
    "nearly the identity": lambda n, _: np.eye(n) + 0.1 * np.tril(dense((n, n)), -1),
    "fairly conditioned": lambda n, _: np.eye(n) + 0.3 * np.tril(dense((n, n)), -1),
    "random": lambda n, _: np.eye(n) + np.tril(dense((n, n)), -1),
    "scaled rows": lambda n, dtype: scales(n, dtype)[:, None] * np.tril(np.eye(n) + 0.1),
    "scaled columns": lambda n, dtype: np.tril(np.eye(n) + 0.1) * scales(n, dtype),
    "graded spectrum": lambda n, dtype: np.linalg.qr(graded(n, digits(dtype)), "r").T,
    "Kahan": lambda n, _: kahan(n, 1).T,
}


def widened(a):
    """So that a check's own rounding does not count."""
    return a.astype(np.float64 if a.dtype == np.float32 else np.longdouble)


def factorization_error(a, lu, piv):
    """The size of P A - L U beside that of A, as a few vectors see them."""
    n = len(a)
    rows, x, lu = np.arange(n), widened(dense((n, 4), a.dtype, seed=9)), widened(lu)
    for i, j in enumerate(piv):
        rows[[i, j]] = rows[[j, i]]
    product = (np.tril(lu, -1) + np.eye(n)) @ (np.triu(lu) @ x)
    return abs(product - a[rows] @ x).max() / (abs(a) @ abs(x)).max()


def solution_error(a, x, b):
    """The largest backward error among a sample of the columns."""
    x, b = (widened(M[:, :: max(1, M.shape[1] // 40)]) for M in (x, b))
    return (abs(a @ x - b).max(axis=0) / (abs(a) @ abs(x)).max(axis=0)).max()


def assert_within_ten_times(error, lapacks_error, dtype):
    """LAPACK is exact on some of these matrices, and is then granted one rounding."""
    assert error <= 10 * max(lapacks_error, np.finfo(dtype).eps / 2)


def many_right_hand_sides(a):
    """Of solutions with modest entries, which are the ones that a computed inverse gets wrong."""
    b = a @ dense((len(a), MANY_COLUMNS * SIZE), a.dtype, seed=1)
    return b, commla.scatter(b, layout=commla.block_cyclic(b.shape, MANY_COLUMNS, (1, SIZE)))


@pytest.mark.parametrize("name", MATRICES)
def test_lu_is_within_ten_times_of_lapack(name, dtype):
    a = MATRICES[name](ORDER, dtype).astype(dtype)
    A, reference = commla.scatter(a), factorization_error(a, *scipy.linalg.lu_factor(a))
    for grid in TALLEST_GRIDS.get(SIZE, [(SIZE, 1, 1)]):
        with commla.options(block_size=PANEL):
            lu, piv = commla.lu_factor(A, grid=grid)
        assert_within_ten_times(factorization_error(a, lu.gather(), piv), reference, dtype)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("name", LOWER_TRIANGLES)
def test_a_triangle_is_solved_as_well_as_by_substitution(name, lower, dtype):
    t = LOWER_TRIANGLES[name](128, dtype).astype(dtype)
    t = t if lower else t.T
    b, B = many_right_hand_sides(t)
    x = commla.solve_triangular(commla.scatter(t), B, lower=lower).gather()
    lapacks = scipy.linalg.solve_triangular(t, b, lower=lower)
    assert_within_ten_times(solution_error(t, x, b), solution_error(t, lapacks, b), dtype)


@pytest.mark.parametrize("name", ["scaled rows", "graded spectrum", "Hilbert", "Foster", "Kahan"])
def test_many_right_hand_sides_are_solved_as_well_as_by_lapack(name, dtype):
    a = MATRICES[name](ORDER, dtype).astype(dtype)
    b, B = many_right_hand_sides(a)
    x = commla.solve(commla.scatter(a), B).gather()
    lapacks = scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b)
    assert_within_ten_times(solution_error(a, x, b), solution_error(a, lapacks, b), dtype)
