"""QR, least squares and the truncated SVD, against SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg

import commla
from commla.algorithms.lanczos import Lanczos
from commla.backend import householder

from .support import (
    KINDS,
    NOT_FINITE,
    RANK,
    SIZE,
    WORLD,
    assert_close,
    assert_equal,
    assert_same_everywhere,
    dense,
    make_layout,
    raises_everywhere,
    spread,
    whole,
    with_dtypes,
)
from .test_memory import MB, local_bytes, measure

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 2, 4, 6)]


def with_spectrum(shape, values, dtype=np.float64):
    u, v = (np.linalg.qr(dense((side, len(values)), dtype, side))[0] for side in shape)
    return (u * values @ v.conj().T).astype(dtype)


def assert_qr_of(a, factors, mode="economic"):
    q, r = map(whole, factors)
    assert (q.shape, r.shape) == tuple(x.shape for x in scipy.linalg.qr(a, mode=mode))
    assert_close(q.conj().T @ q, np.eye(q.shape[1], dtype=a.dtype))
    errors, sizes = (np.linalg.norm(x, axis=0) for x in (q @ r - a, a))
    assert (errors <= 100 * np.finfo(a.dtype).eps * sizes).all()
    assert_equal(r, np.triu(r))
    assert_equal(r.diagonal(), abs(r.diagonal()).astype(a.dtype))


@pytest.mark.parametrize(("kind", "order", "dtype"), with_dtypes(KINDS, "CF"))
def test_qr_in_any_layout(kind, order, dtype):
    a = dense((90, 7), dtype)
    A = spread(a, kind, order)
    assert_qr_of(a, commla.qr(A, mode="economic"))
    assert_equal(A, a)
    assert_qr_of(a.conj(), commla.qr(A.conj(), overwrite_a=True, mode="economic"))


@pytest.mark.parametrize(
    ("shape", "mode", "dtype"),
    with_dtypes([(0, 3), (3, 0), (1, 1), (9, 1), (1, 9), (13, 11), (6, 20)], ["full", "economic"]),
)
@pytest.mark.parametrize("block", [None, 4])
def test_qr_of_any_shape(shape, mode, dtype, block):
    a = dense(shape, dtype)
    with commla.options(block_size=block):
        assert_qr_of(a, commla.qr(spread(a), mode=mode), mode)


@pytest.mark.parametrize("block", [None, 8])
@pytest.mark.parametrize("values", [np.logspace(0, -30, 20), np.ones(3), np.zeros(1)])
def test_qr_at_any_condition(values, block):
    a = with_spectrum((200, 20), values)
    with commla.options(block_size=block):
        assert_qr_of(a, commla.qr(spread(a, "rows"), mode="economic"))


@pytest.mark.parametrize("lapack", [pytest.param(True, marks=pytest.mark.host), False])
def test_qr_with_many_leaves_on_a_rank(monkeypatch, lapack, dtype):
    monkeypatch.setattr("commla.tuning.qr.LEAF_BYTES", 1)
    monkeypatch.setattr("commla.tuning.qr.LEAF_ASPECT", 4)
    monkeypatch.setattr(householder, "has_lapack", lambda _: lapack)
    a = dense((701, 5), dtype)
    assert_qr_of(a, commla.qr(spread(a, "rows", "F"), overwrite_a=True, mode="economic"))


def test_r_alone_is_scipys_but_for_signs():
    a = dense((40, 6))
    (R,), (r,) = commla.qr(spread(a), mode="r"), scipy.linalg.qr(a, mode="r")
    r[:6] *= np.sign(r.diagonal())[:, None]
    assert_close(R, r)


def test_only_triangles_move():
    A = spread(dense((3000, 8)), "rows")
    with commla.traffic() as sent:
        commla.qr(A, mode="economic")
    assert WORLD.allreduce(sent.bytes) <= 3 * SIZE * 8 * 8 * 8


@pytest.mark.ranks(2)
@pytest.mark.parametrize("shape", [(30_000, 24), (900, 200)])
@pytest.mark.host
def test_qr_under_a_memory_limit(shape):
    A = commla.random(shape, layout=make_layout("rows", shape))
    with commla.options(memory_limit=MB):
        commla.qr(A[:300, :150], mode="economic")  # modules and buffers
        (Q, R), peak = measure(lambda: commla.qr(A, mode="economic"))
    working_copy = local_bytes(Q) * (shape[1] > 24)
    assert peak <= MB + working_copy + local_bytes(Q) + local_bytes(R)
    assert_qr_of(A.gather(), (Q, R))


@pytest.mark.parametrize(
    ("shape", "rank", "dtype"), with_dtypes([(60, 8), (8, 60), (8, 8)], [8, 5])
)
def test_lstsq(shape, rank, dtype):
    a, b = with_spectrum(shape, np.linspace(1, 2, rank), dtype), dense((shape[0], 3), dtype, 1)
    for given, shared in (spread(b, "unit"), b), (b[:, 0], b[:, 0]):
        x, residues, found, s = commla.lstsq(spread(a, "irregular"), given, cond=1e-4)
        expected = scipy.linalg.lstsq(a, shared, cond=1e-4)
        assert isinstance(x, type(given))
        assert found == rank
        assert_close(x, expected[0])
        assert_close(s, expected[3])
        squares = (abs(shared - a @ expected[0]) ** 2).sum(axis=0)
        assert_close(residues, squares if shape[0] > shape[1] == rank else s[:0])


def test_lstsq_promotes_and_takes_empty_matrices():
    a, b = dense((20, 3), np.float32), dense((20,), np.complex128)
    assert_close(commla.lstsq(spread(a), b)[0], scipy.linalg.lstsq(a.astype(complex), b)[0])
    for m, n in (0, 3), (3, 0):
        assert_equal(commla.lstsq(commla.zeros((m, n)), np.ones(m))[0], np.zeros(n))


def with_dummies(rows, levels):
    """An intercept, and a column for every level of a factor."""
    level = np.random.default_rng(0).integers(levels, size=(rows, 1))
    return np.hstack([np.ones((rows, 1)), level == np.arange(levels)])


RANK_DEFICIENT = {
    "ones": (np.ones((60, 40)), 1),
    "wide ones": (np.ones((40, 60)), 1),
    "tall ones": (np.ones((20_000, 3)), 1),
    "dummies": (with_dummies(5000, 7), 7),
}


@pytest.mark.parametrize("name", RANK_DEFICIENT)
def test_lstsq_finds_numpys_rank_by_default(name, dtype):
    a, rank = RANK_DEFICIENT[name]
    a, b = a.astype(dtype), 1 + dense((len(a),), dtype)
    x, residues, found, s = commla.lstsq(spread(a), b, overwrite_a=True)
    expected = np.linalg.lstsq(a, b)
    assert found == expected[2] == rank
    assert_close(x, expected[0], ulps=2000)
    assert_close(residues, expected[1])
    assert_close(s, expected[3], ulps=2000)


@pytest.mark.parametrize("least", [1e-3, 1e-5])
def test_many_rows_do_not_lower_the_rank_in_single_precision(least):
    a = with_spectrum((20_000, 4), np.geomspace(1, least, 4), np.float32)
    b = a @ np.ones(4, a.dtype) + np.float32(1e-7) * dense((len(a),), a.dtype)
    x, residues, rank, _ = commla.lstsq(spread(a), b)
    expected = np.linalg.lstsq(a, b)
    assert rank == expected[2] == 4
    assert_close(x, expected[0], ulps=10 / least)
    assert residues.dtype == a.dtype


@pytest.mark.parametrize(("cond", "rank"), [(None, 1), (-1, 2), (0, 2)])
def test_lstsq_takes_a_cutoff_below_the_default(cond, rank):
    a = np.eye(100, 2) * [1, 1e-15]
    assert commla.lstsq(spread(a), np.ones(100), cond)[2] == rank


@pytest.fixture
def lanczos_steps(monkeypatch):
    """The size of the bases before each step. It falls at a restart."""
    sizes, step = [], Lanczos.step
    monkeypatch.setattr(Lanczos, "step", lambda self: (sizes.append(self.size), step(self)))
    return sizes


@pytest.fixture(params=["full SVD", "Lanczos"])
def method(request, monkeypatch, lanczos_steps):
    """Leaves a small matrix to the planner, or makes the full SVD look too costly."""
    if request.param == "Lanczos":
        monkeypatch.setattr("commla.tuning.svds.STEP_FLOPS", 0)
        monkeypatch.setattr("commla.tuning.svds.SVD_FLOPS", 1e4)
    yield
    assert bool(lanczos_steps) == (request.param == "Lanczos")


def assert_largest_triplets(a, triplets):
    u, s, vh = map(whole, triplets)
    assert_close(s, scipy.linalg.svdvals(a)[len(s) - 1 :: -1])
    for basis in u, vh.conj().T:
        assert_close(basis.conj().T @ basis, np.eye(len(s), dtype=a.dtype))
    assert_close(a @ vh.conj().T, u * s, ulps=500)
    assert_close(u.conj().T @ a, s[:, None] * vh, ulps=500)


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize(
    ("shape", "ratio", "dtype"), with_dtypes([(90, 60), (60, 90)], [0.8, 0.01])
)
def test_svds(shape, ratio, dtype):
    a = with_spectrum(shape, ratio ** np.arange(60), dtype)
    assert_largest_triplets(a, commla.svds(spread(a), 4))


SPECTRA = {
    "zeros": np.zeros((80, 60)),
    "ones": np.ones((80, 60)),
    "identity": np.eye(80, 60),
    "three entries": np.eye(80, 60) * np.r_[3, 2, 1, np.zeros(57)],
    "repeated": with_spectrum((80, 60), np.r_[np.ones(12), np.linspace(0.5, 0, 48)]),
    "huge": 1e200 * dense((80, 60)),
    "tiny": 1e-200 * dense((80, 60)),
}


@pytest.mark.ranks(1, 2)
@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("name", SPECTRA)
def test_svds_of_any_spectrum(name):
    triplets = commla.svds(spread(SPECTRA[name]), 10, ncv=20, rng=np.random.default_rng(RANK))
    assert_largest_triplets(SPECTRA[name], triplets)
    assert_same_everywhere(triplets[1].tobytes())


@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize(("columns", "iterates"), [(400, True), (100, False)])
@pytest.mark.parametrize(("dtype", "mean"), [("float32", 1e3), ("float64", 1e10)])
def test_a_large_mean_leaves_scipys_digits(dtype, mean, columns, iterates, lanczos_steps):
    a = (mean + dense((1000, columns))).astype(dtype)
    s = commla.svds(spread(a), 4, return_singular_vectors=False)
    expected = scipy.linalg.svdvals(a.astype(float))[3::-1]
    scipys = np.sort(scipy.sparse.linalg.svds(a, 4, rng=0)[1])
    assert abs(s / expected - 1).max() <= min(3e-5, 10 * abs(scipys / expected - 1).max())
    assert bool(lanczos_steps) == iterates


@pytest.mark.ranks(1, 2)
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [100 * MB, MB])
def test_svds_of_a_flat_spectrum(limit, lanczos_steps):
    a = with_spectrum((300, 200), np.linspace(1, 0.99, 200))
    with commla.options(memory_limit=limit):
        assert_largest_triplets(a, commla.svds(spread(a), 4))
    if limit == MB:  # too little for the full SVD
        assert len(set(lanczos_steps)) < len(lanczos_steps) < 200
    else:
        assert not lanczos_steps


@pytest.mark.ranks(1, 2)
def test_the_full_svd_takes_over_from_a_slow_iteration(lanczos_steps):
    cluster = np.r_[1 - 1e-9 * np.arange(150), np.linspace(0.9, 0, 150)]
    a = with_spectrum((400, 300), cluster)
    assert_largest_triplets(a, commla.svds(spread(a), 4))
    assert 0 < len(lanczos_steps) < 30


@pytest.mark.ranks(2)
@pytest.mark.host
def test_svds_under_a_memory_limit():
    a = with_spectrum((3000, 200), 0.7 ** np.arange(20))
    A = spread(a, "rows")
    with commla.options(memory_limit=3 * MB):
        commla.svds(A, 4)  # modules and buffers
        triplets, peak = measure(lambda: commla.svds(A, 4))
    assert peak <= 3 * MB
    assert_largest_triplets(a, triplets)


def test_svds_warns_when_it_runs_out_of_rounds():
    A = spread(dense((400, 300)))
    with pytest.warns(commla.LinAlgWarning, match="after 1 rounds"):
        u, _, vh = commla.svds(A, 2, v0=np.ones(300), maxiter=1, return_singular_vectors="u")
    assert (u.shape, vh) == ((400, 2), None)


def test_bad_input():
    A, nan = spread(dense((9, 4))), spread(np.full((9, 4), np.nan))
    for kind, message, call in [
        (ValueError, "Mode", lambda: commla.qr(A, mode="thin")),
        (ValueError, NOT_FINITE, lambda: commla.qr(nan)),
        (NotImplementedError, "pivoting", lambda: commla.qr(A, pivoting=True)),
        (MemoryError, "economic", lambda: commla.qr(commla.zeros((10**7, 0)))),
        (ValueError, "same number of rows", lambda: commla.lstsq(A, np.ones(4))),
        (commla.LinAlgError, "NaN", lambda: commla.lstsq(nan, np.ones(9), check_finite=False)),
        (ValueError, "`k`", lambda: commla.svds(A, 4)),
        (ValueError, NOT_FINITE, lambda: commla.svds(nan, 1)),
    ]:
        with raises_everywhere(kind, message):
            call()
