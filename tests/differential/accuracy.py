"""Error bounds for results whose operands may differ in precision. A NaN meets none of them."""

import math

import numpy as np

from ..support import triangle


def largest(a):
    return float(np.abs(a).max(initial=0))


def widened(a):
    return np.asarray(a, np.result_type(a, np.float64))


def tolerance(terms, *dtypes):
    """The relative error of a sum of so many terms, in the coarsest of the precisions."""
    return 4 * (2 + math.sqrt(terms)) * max(float(np.finfo(dtype).eps) for dtype in dtypes)


def assert_within(actual, expected, bound):
    assert np.shape(actual) == np.shape(expected), f"shape {np.shape(actual)} is wrong"
    error = np.abs(actual - expected)
    assert np.all(error <= bound), f"error {largest(error):.3g}, bound {largest(bound):.3g}"


def assert_dtype(result, out, *operands):
    expected = np.result_type(*operands) if out is None else out.dtype
    assert result.dtype == expected, f"dtype {result.dtype}, not {expected}"


def assert_update(result, alpha, a, b, beta=0, c=0, where=True):
    """`result = alpha a b + beta c`, in which a term with a zero factor is not read."""
    expected, k = np.zeros(np.shape(c) or a.shape[:-1] + b.shape[1:]), len(b)
    c, size = np.where(where, c, 0), 0
    if alpha != 0:
        expected = alpha * (widened(a) @ widened(b))
        size = abs(alpha) * largest(a) * largest(b) * math.sqrt(k)
    if beta != 0:
        expected, size = expected + beta * widened(c), size + abs(beta) * largest(c)
    bound = tolerance(k, result.dtype, np.result_type(a, b)) * size
    assert_within(np.where(where, result, 0), np.where(where, expected, 0), bound)


def assert_sum(result, alpha, a, beta, c, where=True):
    """`result = alpha a + beta c`, likewise."""
    terms = [np.where(where & (f != 0), x, 0) * f for f, x in ((alpha, a), (beta, c))]
    bound = tolerance(0, result.dtype, a.dtype) * sum(map(abs, terms))
    assert_within(np.where(where, result, 0), sum(terms), bound)


def assert_solution(a, x, b):
    """Each column's backward error, in the maximum norm, is that of a stable solve."""
    assert x.shape == b.shape, f"shape {x.shape} is wrong"
    assert np.isfinite(x).all(), "the solution is not finite"
    scale = largest(abs(a).sum(axis=1)) * abs(x).max(axis=0, initial=0)
    bound = tolerance(len(a), x.dtype, np.result_type(a, b)) * scale
    assert_within(widened(a) @ widened(x), b, bound)


def assert_inverse(a, x):
    assert_dtype(x, None, a)
    assert_solution(a, x, np.eye(len(a), dtype=a.dtype))


def assert_cholesky_factor(a, c, lower):
    L = triangle(c if lower else c.conj().T, lower=True)
    expected = np.linalg.cholesky(widened(a))
    assert_within(L, expected, tolerance(len(a), a.dtype, c.dtype) * largest(expected))


def lu_triangles(lu):
    k = min(lu.shape)
    return np.tril(lu[:, :k], -1) + np.eye(len(lu), k, dtype=lu.dtype), np.triu(lu[:k])


def row_order(swaps, m):
    order = np.arange(m)
    for i, j in enumerate(swaps):
        order[i], order[j] = order[j], order[i]
    return order


def assert_lu_factors(a, lu, swaps):
    m, k = len(a), min(a.shape)
    assert (lu.shape, swaps.shape) == (a.shape, (k,))
    assert ((np.arange(k) <= swaps) & (swaps < m)).all()
    L, U = lu_triangles(widened(lu))
    assert largest(L) <= 16, "the pivots are poor"
    bound = tolerance(k, a.dtype, lu.dtype) * largest(L) * largest(U)
    assert_within(L @ U, a[row_order(swaps, m)], bound)
