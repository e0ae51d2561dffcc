"""The full matrices that a stored triangle stands for."""

import numpy as np


def trapezoid(shape, lower, k=0):
    """The entries that `tril(a, k)` or `triu(a, k)` keeps."""
    return np.tri(*shape, k, dtype=bool) if lower else ~np.tri(*shape, k - 1, dtype=bool)


def adjoint(a, conjugate=True):
    return a.conj().T if conjugate else a.T


def mirrored(a, lower, conjugate=True):
    full = np.where(trapezoid(a.shape, lower), a, adjoint(a, conjugate))
    if conjugate:
        np.fill_diagonal(full, a.diagonal().real)
    return full


def triangular(case, n, lower, unit=False):
    """A well-conditioned triangle, and the same with junk wherever it is not to be read."""
    t = case.dominant(n) * trapezoid((n, n), lower)
    stored = case.with_junk(t, trapezoid((n, n), lower, (-1 if lower else 1) * unit))
    if unit:
        np.fill_diagonal(t, 1)
    return t, stored


def cholesky_factor(case, n, lower):
    """L, and the stored triangle of L or of its adjoint."""
    L = np.tril(case.dominant(n))
    np.fill_diagonal(L, L.diagonal().real)
    return L, case.with_junk(L if lower else adjoint(L), trapezoid((n, n), lower))
