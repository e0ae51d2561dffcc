"""The routines of `commla.scalapack`."""

import numpy as np

from commla import scalapack as sl

from ...support import DTYPES, assert_equal
from ..accuracy import (
    assert_cholesky_factor,
    assert_inverse,
    assert_lu_factors,
    assert_solution,
    assert_sum,
    assert_update,
    assert_within,
    largest,
    tolerance,
    widened,
)
from ..structures import cholesky_factor, mirrored, trapezoid, triangular
from .products import assert_rank_update
from .solves import cholesky_product, lu_product

TRANS = {"N": lambda x: x, "T": lambda x: x.T, "C": lambda x: x.conj().T}


class Caller:
    """A ScaLAPACK program with one grid of all the case's ranks, and one dtype."""

    def __init__(self, case):
        self.case, self.table = case, case.rank_table(case.size)
        self.ictxt = sl.blacs_gridmap(self.table, case.comm)
        case.cleanup.callback(sl.blacs_gridexit, self.ictxt)
        case.notes.append(f"grid {self.table.tolist()}")
        case.mixes_dtypes = False
        self.is_complex = case.dtype.kind == "c"
        self.lower = case.chance()
        self.uplo = "L" if self.lower else "U"
        self.common_style = self.style() if case.alike else None

    def style(self):
        case = self.case
        return {
            "block": case.block(),
            "source": tuple(case.pick(range(side)) for side in self.table.shape),
            "offset": (0, 0) if case.chance() else (case.pick(range(20)), case.pick(range(20))),
            "first": case.block() if case.chance(0.2) else None,
            "flat": case.chance(),
        }

    def store(self, a, written=False):
        A = self.case.place_for_scalapack(a, self.ictxt, **(self.common_style or self.style()))
        self.case.may_change(A, written)
        return A

    def triangle(self, n):
        return trapezoid((n, n), self.lower)

    def call(self, *arguments, stem=None):
        prefix = "sdcz"[DTYPES.index(self.case.dtype)]
        stem = stem or self.case.name.removeprefix("p?")
        return self.case.call(getattr(sl, f"p{prefix}{stem}"), *arguments)


def scaled_output(case, shape, beta, where=True):
    return case.with_junk(case.dense(*shape), np.asarray(where) & (beta != 0))


def gemm(case):
    caller, (m, n, k) = Caller(case), case.extents(3)
    alpha, beta = case.factor(case.dtype), case.factor(case.dtype)
    a, b = case.with_junk(case.dense(m, k), alpha != 0), case.dense(k, n)
    c, transa, transb = scaled_output(case, (m, n), beta), case.pick("NTC"), case.pick("NTC")
    A, B, C = caller.store(TRANS[transa](a)), caller.store(TRANS[transb](b)), caller.store(c, True)
    caller.call(transa, transb, m, n, k, alpha, *A, *B, beta, *C)
    assert_update((yield C), alpha, a, b, beta, c)


def symm(case):
    caller, (order, width), side = Caller(case), case.order_and_width(), case.pick("LR")
    m, n = (order, width) if side == "L" else (width, order)
    hermitian = caller.is_complex and case.chance()
    alpha, beta = case.factor(case.dtype), case.factor(case.dtype)
    a = case.with_junk(case.dense(order, order), caller.triangle(order))
    b, c = case.dense(m, n), scaled_output(case, (m, n), beta)
    A, B, C = caller.store(a), caller.store(b), caller.store(c, True)
    stem = "hemm" if hermitian else "symm"
    caller.call(side, caller.uplo, m, n, alpha, *A, *B, beta, *C, stem=stem)
    factors = mirrored(a, caller.lower, hermitian), b
    assert_update((yield C), alpha, *factors[:: 1 if side == "L" else -1], beta, c)


def syrk(case):
    caller, (n, k), count = Caller(case), case.order_and_width(), case.pick([1, 2])
    hermitian = caller.is_complex and case.chance()
    trans, inputs = case.pick("NC" if hermitian else "NT"), [case.dense(n, k) for _ in range(count)]
    alpha = case.factor(float if hermitian and count == 1 else case.dtype)
    beta = case.factor(float if hermitian else case.dtype)
    c = scaled_output(case, (n, n), beta, caller.triangle(n))
    operands = [item for x in inputs for item in caller.store(TRANS[trans](x))]
    C = caller.store(c, caller.triangle(n))
    stem = ("he" if hermitian else "sy") + ("rk" if count == 1 else "r2k")
    caller.call(caller.uplo, trans, n, k, alpha, *operands, beta, *C, stem=stem)
    assert_rank_update((yield C), inputs, c, caller.lower, hermitian, alpha, beta)


def trmm_or_trsm(case):
    caller, (order, width) = Caller(case), case.order_and_width()
    side, trans, diag = map(case.pick, ("LR", "NTC", "NU"))
    m, n = (order, width) if side == "L" else (width, order)
    t, stored = triangular(case, order, caller.lower, diag == "U")
    t, b, alpha = TRANS[trans](t), case.dense(m, n), case.factor(case.dtype)
    T, B = caller.store(stored), caller.store(case.with_junk(b, alpha != 0), True)
    caller.call(side, caller.uplo, trans, diag, m, n, alpha, *T, *B)
    x = yield B
    t, x, b = (t, x, b) if side == "L" else (t.T, x.T, b.T)
    if case.name == "p?trmm":
        assert_update(x, alpha, t, b)
    else:
        assert_solution(t, x, alpha * b)


def sums(case):
    caller, shape, trans = Caller(case), case.extents(2), case.pick("NTC")
    alpha, beta = case.factor(case.dtype), case.factor(case.dtype)
    variants = {"geadd": [trans], "tradd": [caller.uplo, trans]}
    if trans != "N":
        variants["tran" + {"T": "u", "C": "c"}[trans] * caller.is_complex] = []
    stem = case.pick([*variants])
    where = trapezoid(shape, caller.lower) if stem == "tradd" else True
    a, c = scaled_output(case, shape, alpha, where), scaled_output(case, shape, beta, where)
    A, C = caller.store(TRANS[trans](a)), caller.store(c, where)
    caller.call(*variants[stem], *shape, alpha, *A, beta, *C, stem=stem)
    assert_sum((yield C), alpha, a, beta, c, where)


def between_grids(case):
    caller, other, (m, n), unit = Caller(case), Caller(case), case.extents(2), case.chance()
    stem, letters, where = "gemr2d", [], True
    if case.chance():
        k = max(0, n - m) - unit if caller.lower else unit - max(0, m - n)
        stem, letters = "trmr2d", [caller.uplo, "NU"[unit]]
        where = trapezoid((m, n), caller.lower, k)
    a, b = case.dense(m, n), case.dense(m, n)
    A, B = caller.store(a), other.store(b, where)
    caller.call(*letters, m, n, *A, *B, caller.ictxt, stem=stem)
    assert_equal((yield B), np.where(where, a, b))


def lacpy_or_laset(case):
    caller, shape, uplo = Caller(case), case.extents(2), case.pick("ULA")
    caller.common_style = caller.style()
    where = uplo == "A" or trapezoid(shape, uplo == "L")
    a, b = case.dense(*shape), case.dense(*shape)
    B = caller.store(b, where)
    if case.chance():
        caller.call(uplo, *shape, *caller.store(a), *B, stem="lacpy")
    else:
        a = 5 + np.eye(*shape, dtype=case.dtype)
        caller.call(uplo, *shape, 5, 6, *B, stem="laset")
    assert_equal((yield B), np.where(where, a, b))


def lange(case):
    caller, letter = Caller(case), case.pick("M1IF")
    a = case.dense(*case.extents(2))
    result = yield caller.call(letter, *a.shape, *caller.store(a))
    sizes = abs(widened(a))
    candidates = {"M": sizes, "1": sizes.sum(0), "I": sizes.sum(1), "F": np.linalg.norm(sizes)}
    expected = largest(candidates[letter])
    assert_within(result, expected, tolerance(sum(a.shape), a.dtype) * expected)


def potrf_or_posv(case):
    caller, n = Caller(case), case.extent()
    a, b = case.definite(n), case.dense(n, case.any_extent())
    A = caller.store(case.with_junk(a, caller.triangle(n)), caller.triangle(n))
    if case.name == "p?potrf":
        info, c = yield caller.call(caller.uplo, n, *A), A
    else:
        B = caller.store(b, True)
        info, c, x = yield caller.call(caller.uplo, *b.shape, *A, *B), A, B
        assert_solution(a, x, b)
    assert info == 0
    assert_cholesky_factor(a, c, caller.lower)


def potrs_or_potri(case):
    caller, n = Caller(case), case.extent()
    (L, stored), b = cholesky_factor(case, n, caller.lower), case.dense(n, case.any_extent())
    if case.name == "p?potrs":
        A, B = caller.store(stored), caller.store(b, True)
        info, x = yield caller.call(caller.uplo, *b.shape, *A, *B), B
        assert_solution(cholesky_product(L), x, b)
    else:
        A = caller.store(stored, caller.triangle(n))
        info, x = yield caller.call(caller.uplo, n, *A), A
        assert_inverse(cholesky_product(L), mirrored(x, caller.lower))
    assert info == 0


def getrf(case):
    caller, shape = Caller(case), case.extents(2)
    A = caller.store(a := case.dense(*shape), True)
    ipiv = A.ipiv(case.swaps(0))
    info = caller.call(*shape, *A, ipiv)
    info, lu, swaps = yield info, A, A.swaps(ipiv, case.comm)
    assert info == 0
    assert_lu_factors(a, lu, swaps)


def gesv(case):
    caller, n = Caller(case), case.extent()
    a, b = case.general(n), case.dense(n, case.any_extent())
    A, B = caller.store(a, True), caller.store(b, True)
    info, x = yield caller.call(*b.shape, *A, A.ipiv(case.swaps(0)), *B), B
    assert info == 0
    assert_solution(a, x, b)


def getrs_or_getri(case):
    caller, n, trans = Caller(case), case.extent(), case.pick("NTC")
    lu, swaps, b = case.dominant(n), case.swaps(n), case.dense(n, case.any_extent())
    if case.name == "p?getrs":
        A, B = caller.store(lu), caller.store(b, True)
        info, x = yield caller.call(trans, *b.shape, *A, A.ipiv(swaps), *B), B
        assert_solution(TRANS[trans](lu_product(lu, swaps)), x, b)
    else:
        A = caller.store(lu, True)
        info, x = yield caller.call(n, *A, A.ipiv(swaps)), A
        assert_inverse(lu_product(lu, swaps), x)
    assert info == 0


def trtrs_or_trtri(case):
    caller, n, trans, unit = Caller(case), case.extent(), case.pick("NTC"), case.chance()
    (t, stored), b = triangular(case, n, caller.lower, unit), case.dense(n, case.any_extent())
    if case.name == "p?trtrs":
        T, B = caller.store(stored), caller.store(b, True)
        info, x = yield caller.call(caller.uplo, trans, "NU"[unit], *b.shape, *T, *B), B
        assert_solution(TRANS[trans](t), x, b)
    else:
        written = caller.triangle(n) & ~(unit & np.eye(n, dtype=bool))
        T = caller.store(stored, written)
        info, x = yield caller.call(caller.uplo, "NU"[unit], n, *T), T
        assert_inverse(t, np.where(written, x, t))
    assert info == 0


OPERATIONS = {
    gemm: ["p?gemm"],
    symm: ["p?symm, hemm"],
    syrk: ["p?syrk, her2k, ..."],
    trmm_or_trsm: ["p?trmm", "p?trsm"],
    sums: ["p?geadd, tradd, tran"],
    between_grids: ["p?gemr2d, trmr2d"],
    lacpy_or_laset: ["p?lacpy, laset"],
    lange: ["p?lange"],
    potrf_or_posv: ["p?potrf", "p?posv"],
    potrs_or_potri: ["p?potrs", "p?potri"],
    getrf: ["p?getrf"],
    gesv: ["p?gesv"],
    getrs_or_getri: ["p?getrs", "p?getri"],
    trtrs_or_trtri: ["p?trtrs", "p?trtri"],
}
