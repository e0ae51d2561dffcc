"""Solves and inverses."""

import numpy as np

import commla

from ...support import OPS
from ..accuracy import (
    assert_dtype,
    assert_inverse,
    assert_solution,
    lu_triangles,
    row_order,
    widened,
)
from ..structures import adjoint, cholesky_factor, mirrored, trapezoid, triangular

PRECISIONS = [{}, {"precision": "mixed"}]
BANDS = {"diagonal": (0, 0), "tridiagonal": (1, 1), "banded": (5, 2)}
STRUCTURES = [
    *[None, "gen", "general", "pos", "pos", "positive definite", "sym", "her"],
    *["lower triangular", "upper triangular", *BANDS],
]


def system(case, stored):
    """The matrix, a right-hand side, its values, and keywords that say where the solution goes."""
    b = case.dense(len(stored), case.any_extent())
    if case.chance(0.6):
        A, (B, b), out = case.place(stored), case.place_or_share(b), None
    else:
        dtype = np.result_type(stored, b)
        (A, B), out, _ = case.place_with_output([stored, b], b.shape, dtype, read=False)
    keywords = {"out": out, "overwrite_b": case.overwrite(B), "check_finite": case.check_finite}
    return A, B, b, keywords


def structured(case, structure, lower):
    """A matrix that `assume_a` describes, and the same with junk where it is not to be read."""
    n = case.extent()
    if structure in (None, "gen", "general"):
        return (case.general(n),) * 2
    if structure.endswith("triangular"):
        return triangular(case, n, structure.startswith("lower"))
    if structure in BANDS:
        below, above = BANDS[structure]
        band = trapezoid((n, n), True, above) & trapezoid((n, n), False, -below)
        a = case.dominant(n) * band
        return a, a if structure == "banded" else case.with_junk(a, band)
    a = case.definite(n)
    if structure in ("sym", "her"):
        a[np.diag_indices(n)] *= case.rng.choice([-1, 1], n)
        a = mirrored(a, lower, conjugate=structure == "her")
    return a, case.with_junk(a, trapezoid((n, n), lower))


def solve(case):
    structure, lower, transposed = case.pick(STRUCTURES), case.chance(), case.chance(0.3)
    a, stored = structured(case, structure, lower)
    A, B, b, keywords = system(case, stored)
    keywords |= {"assume_a": structure, "transposed": transposed, "grid": case.grid()}
    if structure in (None, "gen", "general", "pos", "positive definite"):
        keywords |= case.pick(PRECISIONS)
    x = yield case.call(commla.solve, A, B, lower, case.overwrite(A), **keywords)
    assert_dtype(x, keywords["out"], a, b)
    assert_solution(a.T if transposed else a, x, b)


def inv(case):
    structure, lower = case.pick(STRUCTURES), case.chance()
    a, stored = structured(case, structure, lower)
    if case.chance(0.3):  # inv is to find the structure by itself
        structure, stored = None, a
    A, keywords = case.place(stored), {"assume_a": structure, "lower": lower, "grid": case.grid()}
    X = case.call(commla.inv, A, case.overwrite(A, stored != a), case.check_finite, **keywords)
    assert X.layout == A.layout
    assert_inverse(a, (yield X))


def solve_triangular(case):
    lower, unit, trans = case.chance(), case.chance(), case.pick(range(3))
    t, stored = triangular(case, case.extent(), lower, unit)
    T, B, b, keywords = system(case, stored)
    given = case.pick([trans, "NTC"[trans]])
    x = yield case.call(commla.solve_triangular, T, B, given, lower, unit, **keywords)
    assert_dtype(x, keywords["out"], t, b)
    assert_solution(OPS["NTH"[trans]](t), x, b)


def cho_solve(case):
    L, stored = cholesky_factor(case, case.extent(), lower := case.chance())
    C, B, b, keywords = system(case, stored)
    x = yield case.call(commla.cho_solve, (C, lower), B, **keywords)
    assert_dtype(x, keywords["out"], L, b)
    assert_solution(cholesky_product(L, b), x, b)


def lu_solve(case):
    n, trans = case.extent(), case.pick(range(3))
    lu, swaps = case.dominant(n), case.swaps(n)
    LU, B, b, keywords = system(case, lu)
    x = yield case.call(commla.lu_solve, (LU, swaps), B, trans, **keywords)
    assert_dtype(x, keywords["out"], lu, b)
    assert_solution(OPS["NTH"[trans]](lu_product(lu, swaps, b)), x, b)


def cholesky_product(L, *others):
    """The factored matrix, in the dtype of a call with the `others`."""
    return (widened(L) @ adjoint(L)).astype(np.result_type(L, *others))


def lu_product(lu, swaps, *others):
    L, U = lu_triangles(widened(lu))
    return (L @ U)[row_order(swaps, len(lu)).argsort()].astype(np.result_type(lu, *others))


OPERATIONS = {
    solve: ["solve"] * 5,
    inv: ["inv"] * 3,
    solve_triangular: ["solve_triangular"] * 3,
    cho_solve: ["cho_solve"] * 2,
    lu_solve: ["lu_solve"] * 2,
}
