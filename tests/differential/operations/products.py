"""General, Gram, symmetric and triangular products."""

import numpy as np

import commla

from ..accuracy import assert_dtype, assert_update
from ..structures import adjoint, mirrored, trapezoid, triangular


def operands_and_output(case, inputs, shape, beta=0):
    """As `place_with_output`, but `out` may be None if it is not to be read."""
    if beta == 0 and case.chance(0.4):
        return [*map(case.place, inputs)], None, 0
    return case.place_with_output(inputs, shape, np.result_type(*inputs), read=beta != 0)


def matmul(case):
    m, n, k = case.extents(3)
    a, b = case.dense(m, k), case.dense(k, n)
    alpha, beta = (case.factor(np.result_type(a, b)) for _ in range(2))
    a, beta = case.with_junk(a, alpha != 0), case.pick([0, beta])
    (A, B), out, c = operands_and_output(case, [a, b], (m, n), beta)
    result = yield case.call(commla.matmul, A, B, out=out, alpha=alpha, beta=beta, grid=case.grid())
    assert_dtype(result, out, a, b)
    assert_update(result, alpha, a, b, beta, c)


def matmul_shared(case):
    m, n, k = case.extents(3)
    a, b = case.dense(m, k), case.dense(k, *case.pick([(), (n,)]))
    if case.chance():
        result = yield case.call(np.matmul, case.place(a), b.copy())
    else:
        result = (yield case.call(np.matmul, b.T.copy(), case.place(a.T))).T
    assert_dtype(result, None, a, b)
    assert_update(result, 1, a, b)


def gram(case):
    n, k = case.order_and_width()
    if case.scale in ("medium", "large") and case.chance(
        0.8
    ):  # deep enough to compute only one triangle
        n = case.extent()
        k = min(2 * n, 1024) + case.pick(range(40))
    a, conjugate, alpha = case.dense(n, k), case.chance(), case.pick([1, 1, -0.5])
    (A,), out, _ = operands_and_output(case, [a], (n, n))
    result = yield case.call(commla.matmul, A, A.H if conjugate else A.T, out=out, alpha=alpha)
    assert_dtype(result, out, a)
    assert_update(result, alpha, a, adjoint(a, conjugate))


def rank_update(case):
    (n, k), lower, conjugate = case.order_and_width(), case.chance(), case.chance()
    inputs = [case.dense(n, k) for _ in range(2 if case.name == "rank_2k_update" else 1)]
    dtype, where = np.result_type(*inputs), trapezoid((n, n), lower)
    alpha = case.factor(float if conjugate and len(inputs) == 1 else dtype)
    beta = case.factor(float if conjugate else dtype)
    matrices, out, c = case.place_with_output(inputs, (n, n), dtype, read=beta != 0, where=where)
    keywords = {"lower": lower, "conjugate": conjugate, "alpha": alpha, "beta": beta}
    result = yield case.call(getattr(commla, case.name), *matrices, out=out, **keywords)
    assert_rank_update(result, inputs, c, **keywords)


def assert_rank_update(result, inputs, c, lower, conjugate, alpha, beta):
    """As in BLAS, a Hermitian update takes the diagonal for real, unless there is nothing to do."""
    dtype = np.result_type(*inputs)
    factors = [alpha, alpha.conjugate() if conjugate else alpha]
    left = np.hstack([f * x.astype(dtype) for f, x in zip(factors, inputs, strict=False)])
    right = adjoint(np.hstack(inputs[::-1]), conjugate)
    if conjugate and beta == 1 and (alpha == 0 or not left.size):
        result = mirrored(result, lower)
    c = mirrored(c, lower, conjugate)
    assert_update(result, 1, left, right, beta, c, trapezoid(c.shape, lower))


def matmul_symmetric(case):
    (m, n), lower, conjugate = case.order_and_width(), case.chance(), case.chance()
    a, b = case.with_junk(case.dense(m, m), trapezoid((m, m), lower)), case.dense(m, n)
    alpha, beta = (case.factor(np.result_type(a, b)) for _ in range(2))
    (A, B), out, c = operands_and_output(case, [a, b], (m, n), beta)
    keywords = {"lower": lower, "conjugate": conjugate, "alpha": alpha, "beta": beta}
    result = yield case.call(commla.matmul_symmetric, A, B, out=out, **keywords)
    assert_dtype(result, out, a, b)
    assert_update(result, alpha, mirrored(a, lower, conjugate), b, beta, c)


def matmul_triangular(case):
    (m, n), lower, unit = case.order_and_width(), case.chance(), case.chance()
    (t, stored), b = triangular(case, m, lower, unit), case.dense(m, n)
    (T, B), out, _ = operands_and_output(case, [stored, b], (m, n))
    alpha = case.factor(np.result_type(t, b))
    keywords = {"lower": lower, "unit_diagonal": unit, "alpha": alpha}
    result = yield case.call(commla.matmul_triangular, T, B, out=out, **keywords)
    assert_dtype(result, out, t, b)
    assert_update(result, alpha, t, b)


OPERATIONS = {
    matmul: ["matmul"] * 6,
    matmul_shared: ["matmul with NumPy"],
    gram: ["gram"] * 2,
    rank_update: ["rank_k_update", "rank_2k_update"],
    matmul_symmetric: ["matmul_symmetric"],
    matmul_triangular: ["matmul_triangular"],
}
