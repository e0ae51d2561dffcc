"""Tournament pivoting and inverted diagonal blocks, against LAPACK on hard matrices."""

import warnings

import numpy as np
import pytest
import scipy.linalg

import commla

from .support import SIZE, dense

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 6)]
N = 440


def graded(decades):
    u, v = (np.linalg.qr(dense((N, N), seed=seed))[0] for seed in (1, 2))
    return u * np.logspace(0, -decades, N) @ v


def large_growth():
    a = np.eye(N) - 0.05 * np.tri(N, k=-1)
    a[:, -1] = 1
    return a


POINTS = np.linspace(0, 1, N)
MATRICES = {
    "random": lambda: dense((N, N)),
    "scaled rows": lambda: dense((N, N)) * np.logspace(-12, 12, N)[:, None],
    "scaled columns": lambda: dense((N, N)) * np.logspace(12, -12, N),
    "graded": lambda: graded(15),
    "rank 20": lambda: dense((N, 20)) @ dense((20, N), seed=1),
    "repeated rows": lambda: dense((10, N)).round().repeat(N // 10, axis=0),
    "smooth kernel": lambda: np.exp(-30 * (POINTS[:, None] - POINTS) ** 2),
    "large growth": large_growth,
    "orthogonal": lambda: np.sin(np.outer(*[np.arange(1, N + 1)] * 2) * np.pi / (N + 1)),
}


def backward_error(a, lu, piv):
    """In extended precision, so that the check's own rounding does not count."""
    rows, x = np.arange(N), dense((N, 4), seed=9).astype(np.longdouble)
    for i, j in enumerate(piv):
        rows[[i, j]] = rows[[j, i]]
    product = (np.tril(lu, -1) + np.eye(N)) @ (np.triu(lu) @ x)
    return abs(product - a[rows] @ x).max() / (abs(a) @ abs(x)).max()


@pytest.mark.parametrize("name", MATRICES)
def test_lu_is_within_ten_times_of_lapack(name):
    a = MATRICES[name]()
    with warnings.catch_warnings(), commla.options(block_size=48):
        warnings.simplefilter("ignore", commla.LinAlgWarning)
        lu, piv = commla.lu_factor(commla.scatter(a), grid=(SIZE, 1, 1))
        reference = backward_error(a, *scipy.linalg.lu_factor(a))
    assert backward_error(a, lu.gather(), piv) <= 10 * max(reference, np.finfo(float).eps)


@pytest.mark.parametrize("spread", [0.1, 0.3, 1.0])
def test_many_right_hand_sides_are_solved_as_well_as_by_substitution(spread):
    t = np.tril(dense((128, 128)), -1) * spread + np.eye(128)
    b = t @ dense((128, 400 * SIZE), seed=1)
    layout = commla.block_cyclic(b.shape, 400, (1, SIZE))
    x = commla.solve_triangular(commla.scatter(t), commla.scatter(b, layout=layout), lower=True)
    ours, lapack = x.gather(), scipy.linalg.solve_triangular(t, b, lower=True)
    errors = [abs(t @ x - b).max() / (abs(t) @ abs(x)).max() for x in (ours, lapack)]
    assert errors[0] <= 10 * errors[1]
