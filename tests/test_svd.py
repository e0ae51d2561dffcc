"""The SVD and what follows from it, against SciPy. A `block_size` keeps it off a single rank."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError, norm

import commla

from .support import (
    KINDS,
    NOT_FINITE,
    assert_close,
    assert_equal,
    assert_same_everywhere,
    dense,
    raises_everywhere,
    spread,
    whole,
    with_dtypes,
)
from .test_qr import with_spectrum

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 2, 4, 6)]


def errors(a, u, s, vh):
    """Of the product and of both bases, in units of n ε."""
    size, k = abs(a).max() or 1, len(s)
    residual = norm(a / size - u[:, :k] * (s / size) @ vh[:k], 1) / (norm(a / size, 1) or 1)
    bases = (norm(x.conj().T @ x - np.eye(x.shape[1]), 1) for x in (u, vh.T))
    return np.array([residual, *bases]) / (max(a.shape) * np.finfo(a.dtype).eps)


def assert_svd_of(a, U, s, Vh, full=True):
    """Within ten times the errors of LAPACK, or below one."""
    found, expected = (whole(U), s, whole(Vh)), scipy.linalg.svd(a, full)
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]
    assert_same_everywhere(s.tobytes())
    assert_close(s, expected[1])
    assert (np.diff(s, append=0) <= 0).all()
    if a.size:
        assert (errors(a, *found) <= np.maximum(1, 10 * errors(a, *expected))).all()


def on_all_ranks(call, *arguments, **keywords):
    with commla.options(block_size=6), commla.profile() as profile:
        result = call(*arguments, **keywords)
    assert any(name.endswith("to band") for name in profile.phases)
    return result


@pytest.mark.parametrize(("kind", "shape", "dtype"), with_dtypes(KINDS, [(50, 23), (21, 40)]))
def test_any_layout(kind, shape, dtype):
    a, full = dense(shape, dtype), kind < "s"
    A = spread(a, kind)
    assert_svd_of(a, *on_all_ranks(commla.svd, A, full), full)
    assert_equal(A, a)
    assert_close(on_all_ranks(commla.svdvals, A, overwrite_a=True), scipy.linalg.svdvals(a))


@pytest.mark.parametrize(
    ("shape", "full", "dtype"),
    with_dtypes([(0, 3), (3, 0), (1, 1), (9, 1), (2, 9), (30, 30), (200, 11)], [True, False]),
)
def test_small_shapes(shape, full, dtype):
    a = dense(shape, dtype)
    assert_svd_of(a, *commla.svd(spread(a), full), full)
    assert_close(commla.svdvals(spread(a)), scipy.linalg.svd(a)[1])


HARD = {
    "graded values": lambda: with_spectrum((40, 40), np.logspace(0, -20, 40)),
    "graded rows": lambda: np.logspace(-18, 0, 40)[:, None] * dense((40, 40)),
    "graded columns": lambda: np.logspace(-18, 0, 40) * dense((40, 40), complex),
    "clusters": lambda: with_spectrum((45, 39), np.repeat([1, 1e-7, 0], 13)),
    "kahan": lambda: 0.8 ** np.arange(60)[:, None] * (np.eye(60) - 0.6 * np.tri(60, k=-1).T),
    "single": lambda: with_spectrum((40, 40), np.logspace(0, -9, 40), np.float32),
    # Nearly dependent leading columns, on which a polar iteration by unpivoted QR is unstable:
    "kernel": lambda: np.exp(-((np.subtract.outer(*[np.arange(120)] * 2) / 10) ** 2)),
    "vandermonde": lambda: np.vander(np.linspace(0, 1, 90), increasing=True),
    "hilbert": lambda: scipy.linalg.hilbert(70)[:, :60],
    "triangle": lambda: np.triu(dense((120, 120), complex)),
    "ones": lambda: np.ones((200, 200)),  # its residual is about 100 ε at any order
    "zero": lambda: np.zeros((20, 15)),
    "identity": lambda: np.eye(30),
    "huge": lambda: 1e200 * dense((30, 30)),
    "tiny": lambda: 1e-200 * dense((30, 30)),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_spectra(name):
    a = HARD[name]()
    assert_svd_of(a, *on_all_ranks(commla.svd, spread(a)))
    assert_close(on_all_ranks(commla.svdvals, spread(a)), scipy.linalg.svdvals(a))


@pytest.mark.parametrize(
    ("shape", "side", "dtype"), with_dtypes([(30, 14), (9, 20)], ["left", "right"])
)
def test_polar(shape, side, dtype):
    a = dense(shape, dtype)
    u, p = map(whole, on_all_ranks(commla.polar, spread(a), side))
    for found, expected in zip((u, p), scipy.linalg.polar(a, side), strict=True):
        assert_close(found, expected)
    assert_equal(p, p.conj().T)


@pytest.mark.parametrize(("shape", "rank", "dtype"), with_dtypes([(30, 14), (14, 20)], [0, 5, 14]))
def test_pinv(shape, rank, dtype):
    a = with_spectrum(shape, np.linspace(1, 2, 14) * (np.arange(14) < rank), dtype)
    inverse, found = on_all_ranks(commla.pinv, spread(a), return_rank=True)
    assert found == rank
    assert_close(inverse, scipy.linalg.pinv(a))
    assert_close(commla.pinv(spread(a), atol=1.2), scipy.linalg.pinv(a, atol=1.2), ulps=1000)


def test_lstsq_and_the_spectral_norm_of_a_square_matrix_stay_distributed():
    a, b = with_spectrum((40, 40), np.linspace(2, 1, 30)), dense(40)
    x, _, rank, _ = on_all_ranks(commla.lstsq, spread(a), b)
    assert rank == 30
    assert_close(x, np.linalg.lstsq(a, b)[0])
    assert on_all_ranks(commla.norm, spread(a), 2) == pytest.approx(2, rel=1e-14)


@pytest.mark.parametrize("width", [None, 4])
def test_bad_arguments(width):
    A = spread(np.where(np.eye(12), np.nan, 1))
    with commla.options(block_size=width):
        with raises_everywhere(ValueError, NOT_FINITE):
            commla.svd(A)
        for call in commla.svd, commla.svdvals:
            with raises_everywhere(LinAlgError, "did not converge"):
                call(A, check_finite=False)
    with raises_everywhere(ValueError, "`side` must be"):
        commla.polar(A, "top")
    with raises_everywhere(ValueError, "must be positive"):
        commla.pinv(A, rtol=-1)
