"""Cholesky, LU, determinants, QR, least squares and the truncated SVD."""

import numpy as np
import scipy.linalg

import commla

from ..accuracy import (
    assert_cholesky_factor,
    assert_dtype,
    assert_lu_factors,
    assert_within,
    largest,
    tolerance,
    widened,
)
from ..structures import adjoint, trapezoid
from .products import operands_and_output

LONGEST_SQUARE = 1300  # that checking a QR factorization may form


def cholesky(case):
    n, lower = case.extent(), case.chance()
    a, stored = case.definite(n), trapezoid((n, n), lower)
    (A,), out, _ = operands_and_output(case, [case.with_junk(a, stored)], (n, n))
    flags = lower, case.overwrite(A), case.check_finite
    factor = case.call(getattr(commla, case.name), A, *flags, out=out, grid=case.grid())
    c = yield factor if case.name == "cholesky" else factor.c
    assert_dtype(c, out, a)
    assert_cholesky_factor(a, c, lower)
    if case.name == "cholesky":
        assert not c[~stored].any()
    elif out is A:
        assert (c[~stored] == case.junk).all()


def lu_factor(case):
    a = case.dense(*case.extents(2))
    (A,), out, _ = operands_and_output(case, [a], a.shape)
    factor = case.call(commla.lu_factor, A, case.overwrite(A), out=out, grid=case.grid())
    lu, swaps, info = yield *factor, factor.info
    assert info == 0
    assert_dtype(lu, out, a)
    assert_lu_factors(a, lu, swaps)


def slogdet(case):
    a = case.general(n := case.extent())
    sign, logarithm = yield case.call(commla.slogdet, case.place(a))
    expected = np.linalg.slogdet(widened(a))
    assert_within(sign, expected.sign, tolerance(n, a.dtype))
    assert_within(logarithm, expected.logabsdet, tolerance(n * n, a.dtype))


def qr(case):
    a, mode = case.dense(*case.extents(2)), case.pick(["full", "economic", "economic", "r"])
    a = a[: LONGEST_SQUARE if mode == "full" else None, :LONGEST_SQUARE]
    (m, n), A = a.shape, case.place(a)
    *q, r = yield case.call(commla.qr, A, case.overwrite(A), mode=mode)
    inner, bound = min(m, n) if mode == "economic" else m, tolerance(m + n, a.dtype)
    assert_dtype(r, None, a)
    assert (r.shape, len(q)) == ((inner, n), mode != "r")
    assert not np.tril(r, -1).any()
    assert (r.diagonal() == abs(r.diagonal())).all()
    a, r = widened(a), widened(r)
    column_norm = largest(np.linalg.norm(a, axis=0))
    assert_within(adjoint(r) @ r, adjoint(a) @ a, bound * column_norm**2)
    for Q in map(widened, q):
        assert_within(Q @ r, a, bound * column_norm)
        assert_within(adjoint(Q) @ Q, np.eye(inner), bound)


def with_singular_values(case, shape, values):
    """Its vectors are columns of reflectors, which take little work to make."""
    sides = []
    for extent in shape:
        v = widened(case.dense(extent, 1, dtype=case.dtype))
        v /= np.linalg.norm(v) or 1
        reflector = np.eye(extent, len(values)) - 2 * v * v[: len(values), 0].conj()
        sides.append(reflector[case.rng.permutation(extent)])
    return (sides[0] * values @ sides[1].T).astype(case.dtype)


def modest_shape(case, least=0):
    """One rank takes an SVD of the shorter side's order."""
    shape = max(least, case.extent()), max(least, min(case.any_extent(), 300))
    return shape[:: case.pick([1, -1])]


def lstsq(case):
    m, n = modest_shape(case)
    rank = min(m, n) if case.chance(0.7) else min(m, n) // 2
    a = with_singular_values(case, (m, n), np.linspace(3, 1, rank))
    A, (B, b) = case.place(a), case.place_or_share(case.dense(m, case.any_extent()))
    x, residues, found, s = yield case.call(commla.lstsq, A, B, 1e-3, case.overwrite(A))
    bound = 4 * tolerance(m + n, np.result_type(a, b))
    expected = np.linalg.pinv(widened(a), 1e-3) @ b
    assert found == rank
    assert_dtype(x, None, a, b)
    assert_within(x, expected, bound * np.linalg.norm(b, axis=0))
    assert_within(s, scipy.linalg.svdvals(widened(a)), bound)
    squares = (abs(a @ expected - b) ** 2).sum(axis=0) if m > n == rank else np.empty(0)
    assert_within(residues, squares, bound * largest(np.linalg.norm(b, axis=0)) ** 2)


def svds(case):
    shape = modest_shape(case, least=2)
    k, values = case.pick(range(1, min(*shape, 6))), 0.7 ** np.arange(min(*shape, 60))
    a = with_singular_values(case, shape, values)
    u, s, vh = yield case.call(commla.svds, case.place(a), k)
    bound = 4 * tolerance(sum(shape), a.dtype)
    assert_within(s, values[:k][::-1], bound)
    assert_within(a @ adjoint(vh), u * s, bound)
    assert_within(adjoint(u) @ u, np.eye(k), bound)


OPERATIONS = {
    cholesky: ["cholesky", "cho_factor"] * 2,
    lu_factor: ["lu_factor"] * 5,
    slogdet: ["slogdet"],
    qr: ["qr"] * 2,
    lstsq: ["lstsq"],
    svds: ["svds"],
}
