"""Eigenvalues and eigenvectors, against SciPy. A `block_size` makes a small matrix take a band."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError, norm

import commla

from .support import (
    KINDS,
    NOT_FINITE,
    SIZE,
    assert_close,
    assert_equal,
    assert_same_everywhere,
    definite,
    dense,
    raises_everywhere,
    spread,
    triangle,
    whole,
    with_dtypes,
)
from .test_memory import local_bytes, measure

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 2, 4, 6, 7)]


def hermitian(n, dtype=np.float64, seed=0):
    a = dense((n, n), dtype, seed)
    return a + a.conj().T


def with_eigenvalues(values):
    q = np.linalg.qr(dense((len(values),) * 2))[0]
    a = q * values @ q.T
    return (a + a.T) / 2


def errors(a, w, z):
    """‖AZ − ZΛ‖ / (n ε ‖A‖) and ‖ZᴴZ − I‖ / (n ε)"""
    unit, size = len(a) * np.finfo(a.dtype).eps, abs(a).max() or 1
    a, w = a / size, w / size
    residual = norm(a @ z - z * w, 1) / (norm(a, 1) or 1)
    return np.array([residual, norm(z.conj().T @ z - np.eye(len(w)), 1)]) / unit


def assert_eigenpairs_of(a, w, Z, wanted=slice(None)):
    """Within ten times the errors of LAPACK's divide and conquer, or below one."""
    values, vectors = scipy.linalg.eigh(a, driver="evd")
    z = whole(Z)
    assert (w.shape, w.dtype) == (values[wanted].shape, values.dtype)
    assert (z.shape, z.dtype) == ((len(a), len(w)), a.dtype)
    assert_same_everywhere(w.tobytes())
    assert (np.diff(w) >= 0).all()
    tolerance = 4 * len(a) * np.finfo(a.dtype).eps * abs(values).max(initial=0)
    assert (abs(w - values[wanted]) <= tolerance).all()
    if z.size:
        assert (errors(a, w, z) <= np.maximum(1, 10 * errors(a, values, vectors))).all()


def in_two_stages(solve, *arguments, width=6, **keywords):
    with commla.options(block_size=width), commla.profile() as profile:
        result = solve(*arguments, **keywords)
    assert any(name.endswith("to tridiagonal") for name in profile.phases)
    return result


@pytest.mark.parametrize(("kind", "order", "dtype"), with_dtypes(KINDS, "CF"))
def test_any_layout_and_either_triangle(kind, order, dtype):
    a, lower = hermitian(61, dtype), order == "C"
    stored = triangle(a, lower, 7).astype(dtype)
    A = spread(stored, kind, order)
    w, Z = in_two_stages(commla.eigh, A, lower=lower)
    assert_eigenpairs_of(a, w, Z)
    assert Z.layout == A.layout
    assert_equal(A, stored)
    assert_close(in_two_stages(commla.eigvalsh, A, lower=lower), w)


@pytest.mark.parametrize(
    ("n", "width", "dtype"), with_dtypes([3, 4, 12, 13, 14, 35], [1, 2, 4, 16])
)
def test_bands_that_end_anywhere(n, width, dtype):
    a = hermitian(n, dtype)
    assert_eigenpairs_of(a, *in_two_stages(commla.eigh, spread(a), width=width))


@pytest.mark.parametrize(("n", "dtype"), with_dtypes([0, 1, 2, 3, 50, 401]))
def test_the_planners_own_choice(n, dtype):
    a = hermitian(n, dtype)
    w, Z = commla.eigh(spread(a))
    assert_eigenpairs_of(a, w, Z)
    assert_close(commla.eigvalsh(spread(a)), w)


def glued_wilkinson(copies, glue):
    off = np.tile([*np.ones(20), glue], copies)[:-1]
    return np.diag(np.tile(abs(np.arange(-10.0, 11)), copies)) + np.diag(off, 1) + np.diag(off, -1)


HARD = {
    "clusters": lambda: with_eigenvalues(np.repeat([-1, 1e-9, 1], 30) + 1e-14 * np.arange(90)),
    "multiples": lambda: with_eigenvalues(np.repeat([0.0, 1, 2], 30)),
    "glued": lambda: glued_wilkinson(4, 1e-9),
    "split": lambda: glued_wilkinson(4, 0),
    "graded": lambda: hermitian(80) * np.outer(*[np.logspace(0, -20, 80)] * 2),
    "rank one": lambda: np.outer(*[np.arange(1.0, 71)] * 2),
    "zero": lambda: np.zeros((40, 40)),
    "identity": lambda: np.eye(40),
    "huge": lambda: 1e200 * hermitian(50),
    "tiny": lambda: 1e-200 * hermitian(50, complex),
    "single": lambda: glued_wilkinson(3, 1e-4).astype(np.float32),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_spectra(name):
    a = HARD[name]()
    assert_eigenpairs_of(a, *in_two_stages(commla.eigh, spread(a)))
    cut = in_two_stages(commla.eigh, spread(a), subset_by_index=(5, 34))  # through any cluster
    assert_eigenpairs_of(a, *cut, slice(5, 35))


@pytest.mark.parametrize("width", [None, 5])
@pytest.mark.parametrize(
    ("keywords", "wanted"),
    [
        ({"subset_by_index": (44, 44)}, slice(44, 45)),
        ({"subset_by_value": (2.5, 9.5)}, slice(3, 10)),
        ({"subset_by_value": (-np.inf, 1.5)}, slice(2)),
        ({"subset_by_value": (3.2, 3.4)}, slice(0)),
    ],
)
def test_subsets(keywords, wanted, width):
    a = with_eigenvalues(np.arange(45.0))
    with commla.options(block_size=width):
        w, Z = commla.eigh(spread(a), **keywords)
        assert_close(commla.eigvalsh(spread(a), **keywords), w, ulps=5000)
    assert_eigenpairs_of(a, w, Z, wanted)


def test_a_range_of_values_holds_its_upper_end_alone():
    A = spread(np.diag(np.arange(20.0)))
    assert in_two_stages(commla.eigvalsh, A, subset_by_value=(3, 5)).tolist() == [4, 5]


@pytest.mark.parametrize(("problem", "lower", "dtype"), with_dtypes([1, 2, 3], [True, False]))
def test_generalized_problems(problem, lower, dtype):
    a, b = hermitian(47, dtype), definite(47, dtype, seed=1)
    A, B = spread(triangle(a, lower, 3).astype(dtype)), spread(b, "shifted")
    keywords = {"lower": lower, "type": problem, "subset_by_index": (2, 40)}
    w, Z = in_two_stages(commla.eigh, A, B, **keywords)
    assert_close(w, scipy.linalg.eigvalsh(a, b, **keywords))
    assert_close(commla.eigvalsh(A, B, **keywords), w)
    z = whole(Z)
    assert_close([a @ z, a @ b @ z, b @ a @ z][problem - 1], (b @ z if problem == 1 else z) * w)
    assert_close(
        z.conj().T @ (np.linalg.solve(b, z) if problem == 3 else b @ z), np.eye(39, dtype=dtype)
    )
    assert_equal(B, b)


def test_a_real_matrix_with_a_complex_metric():
    a, b = hermitian(20, np.float32), definite(20, complex)
    assert_close(commla.eigh(spread(a), spread(b))[0], scipy.linalg.eigvalsh(a, b))


@pytest.mark.parametrize("width", [None, 4])
def test_what_is_not_finite_is_refused_where_it_is_read(width):
    a = hermitian(30)
    with commla.options(block_size=width):
        above = spread(triangle(a, True, np.nan))
        assert_eigenpairs_of(a, *commla.eigh(above, check_finite=False))
        for keywords in {}, {"lower": False, "check_finite": False}:
            with raises_everywhere(ValueError, NOT_FINITE):
                commla.eigh(above, **keywords)


def test_bad_arguments():
    A = spread(hermitian(9))
    for keywords, message in [
        ({"subset_by_index": (3, 9)}, r"Valid range is \[0, 8\]"),
        ({"subset_by_value": (2, 1)}, "bounds are not valid"),
        ({"subset_by_index": (0, 1), "subset_by_value": (0, 1)}, "Either index or value"),
        ({"b": A, "type": 4}, "only accepts 1, 2, and 3"),
        ({"b": A[1:, 1:]}, "wrong b dimensions"),
        ({"driver": "qr"}, "unknown"),
    ]:
        with raises_everywhere(ValueError, message):
            commla.eigh(A, **keywords)
    with raises_everywhere(ValueError, "square"):
        commla.eigh(A[1:])
    with raises_everywhere(LinAlgError, "order 4 of B is not positive definite"):
        commla.eigh(A, spread(np.diag(np.arange(3.0, -6, -1))))
    with commla.options(memory_limit="60kB"), pytest.raises(MemoryError, match="memory_limit"):
        commla.eigh(commla.eye(300))


@pytest.mark.host
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_rank_holds_a_few_shares_of_the_matrix(dtype, fresh_comm):
    a = hermitian(600, dtype)
    A, limit = spread(a, comm=fresh_comm), 7 * a.nbytes // SIZE + 1_500_000
    with commla.options(memory_limit=limit):
        in_two_stages(commla.eigh, spread(a[:20, :20]))  # what is imported doesn't count
        (w, Z), peak = measure(lambda: commla.eigh(A))
    assert peak <= limit + local_bytes(Z)
    assert_eigenpairs_of(a, w, Z)
