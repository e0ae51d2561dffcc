"""QR, least squares and the truncated SVD, against SciPy."""

import numpy as np
import pytest
import scipy.linalg

import commla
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

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 2, 6)]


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
    monkeypatch.setattr("commla.plan.qr.LEAF_BYTES", 1)
    monkeypatch.setattr("commla.plan.qr.LEAF_ASPECT", 4)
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


@pytest.mark.parametrize(
    ("shape", "ratio", "dtype"), with_dtypes([(90, 60), (60, 90)], [0.8, 0.01])
)
def test_svds(shape, ratio, dtype):
    a = with_spectrum(shape, ratio ** np.arange(60), dtype)
    u, s, vh = map(whole, commla.svds(spread(a), 4))
    assert_close(s, scipy.linalg.svdvals(a)[3::-1])
    for basis in u, vh.conj().T:
        assert_close(basis.conj().T @ basis, np.eye(4, dtype=dtype))
    assert_close(a @ vh.conj().T, u * s, ulps=500)
    assert_close(u.conj().T @ a, s[:, None] * vh, ulps=500)


@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("scale", [0, 1, 1e200])
def test_svds_of_a_flat_spectrum(scale):
    a = scale * dense((120, 70))
    s = commla.svds(spread(a), 3, return_singular_vectors=False, rng=np.random.default_rng(RANK))
    assert_close(s, scipy.linalg.svdvals(a)[2::-1])
    assert_same_everywhere(s.tobytes())


def test_svds_warns_when_it_runs_out_of_rounds():
    with pytest.warns(commla.LinAlgWarning, match="after 1 rounds"):
        u, _, vh = commla.svds(
            spread(dense((90, 70))), 2, v0=np.ones(70), maxiter=1, return_singular_vectors="u"
        )
    assert (u.shape, vh) == ((90, 2), None)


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
