"""commla.scalapack against NumPy. Every operand has guards around it, which must survive."""

import itertools

import numpy as np
import pytest

import commla
from commla import scalapack as sl

from . import device
from .scalapack_support import Stored
from .support import (
    DTYPES,
    RANK,
    SIZE,
    WORLD,
    assert_close,
    assert_equal,
    assert_lu_of,
    assert_solves,
    definite,
    dense,
    needs_pivoting,
    raises_everywhere,
    scalar,
    squarest,
    triangle,
    with_dtypes,
)

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(1, 6)]

OPS = {"N": lambda x: x, "T": lambda x: x.T, "C": lambda x: x.conj().T}
PREFIXES = dict(zip(DTYPES, "sdcz", strict=True))


def routine(stem, dtype):
    return getattr(sl, f"p{PREFIXES[np.dtype(dtype)]}{stem}")


@pytest.fixture(scope="module")
def ictxt():
    context = sl.blacs_gridinit("col", *squarest())
    yield context
    sl.blacs_gridexit(context)


@pytest.fixture
def store(ictxt):
    """Each matrix of a test gets the next way of being stored."""
    corner = tuple(side - 1 for side in squarest())
    styles = itertools.cycle(
        [
            {"block": (8, 8), "source": corner, "offset": (8, 8)},
            {"block": (5, 3), "source": (0, corner[1]), "offset": (1, 6), "flat": True},
            {"block": (4, 6), "source": (corner[0], 0), "offset": (3, 0), "first": (7, 2)},
        ]
    )
    return lambda a: Stored(a, ictxt, **next(styles))


def assert_triangle(stored, expected, uplo):
    actual, lower = stored.gather(), uplo == "L"
    assert_equal(np.isnan(actual), np.isnan(triangle(expected, lower, np.nan)))
    assert_close(triangle(actual, lower), triangle(expected, lower))


@pytest.mark.parametrize(("transa", "transb", "dtype"), with_dtypes("NTC", "ntc"))
def test_gemm(store, transa, transb, dtype):
    a, b, c = dense((23, 9), dtype), dense((9, 31), dtype, 1), dense((23, 31), dtype, 2)
    A, B, C = store(OPS[transa](a)), store(OPS[transb.upper()](b)), store(c)
    alpha = scalar(2 - 1j, dtype)
    routine("gemm", dtype)(transa, transb, 23, 31, 9, alpha, *A, *B, 0.5, *C)
    assert_close(C.gather(), alpha * a @ b + 0.5 * c)


def test_zero_scalars_and_sizes_read_nothing(store):
    c = dense((9, 9))
    A, C = store(np.full((9, 9), np.nan)), store(c)
    sl.pdgemm("N", "N", 9, 9, 9, 0, *A, *A, 2, *C)
    sl.pdgemm("N", "N", 9, 9, 0, 1, *A, *A, 2, *C)
    sl.pdsymm("L", "U", 9, 9, 0, *A, *A, 2, *C)
    sl.pdgeadd("T", 9, 9, 0, *A, 2, *C)
    sl.pdtrsm("L", "U", "N", "N", 0, 9, 1, *A, *C)
    assert sl.pdgesv(0, 0, *A, None, *C) == sl.pdpotri("U", 0, *A) == 0
    assert_equal(C.gather(), 16 * c)
    sl.pdtrsm("L", "U", "N", "N", 9, 9, 0, *A, *C)
    sl.pdsyrk("L", "N", 9, 9, 1, *C, 0, *A)
    assert_triangle(A, 0 * c, "L")


@pytest.mark.parametrize(("stem", "uplo", "trans"), [*itertools.product(["sy", "he"], "UL", "NT")])
def test_symmetric_and_hermitian(store, stem, uplo, trans):
    letter = "T" if stem == "sy" else "C"
    adjoint, side = OPS[letter], "L" if trans == "N" else "R"
    trans = trans.replace("T", letter)
    a, b, s = dense((19, 7), complex), dense((19, 7), complex, 1), dense((19, 19), complex, 2)
    s += adjoint(s)
    S, A, B = store(triangle(s, uplo == "L", np.nan)), store(OPS[trans](a)), store(OPS[trans](b))
    routine(f"{stem}rk", complex)(uplo, trans, 19, 7, 2, *A, -1, *S)
    routine(f"{stem}r2k", complex)(uplo, trans, 19, 7, 1j, *A, *B, 3, *S)
    s = 1j * a @ adjoint(b) + adjoint(1j * a @ adjoint(b)) + 3 * (2 * a @ adjoint(a) - s)
    assert_triangle(S, s, uplo)
    a, b = OPS[trans](a), OPS[trans](b)
    routine(f"{stem}mm", complex)(side, uplo, *a.shape, 1j, *S, *A, 2, *B)
    assert_close(B.gather(), 1j * (s @ a if side == "L" else a @ s) + 2 * b)


@pytest.mark.parametrize(
    ("side", "uplo", "trans", "diag", "dtype"), with_dtypes("LR", "UL", "NTC", "NU")
)
def test_trmm_and_trsm(store, side, uplo, trans, diag, dtype):
    t, b = definite(21, dtype) / 42, dense((21, 10) if side == "L" else (10, 21), dtype)
    stored = triangle(t, uplo == "L", np.nan)
    if diag == "U":
        np.fill_diagonal(stored, np.nan)
        np.fill_diagonal(t, 1)
    T, B, t = store(stored), store(b), OPS[trans](triangle(t, uplo == "L"))
    routine("trmm", dtype)(side, uplo, trans, diag, *b.shape, 2, *T, *B)
    assert_close(B.gather(), 2 * (t @ b if side == "L" else b @ t))
    routine("trsm", dtype)(side, uplo, trans, diag, *b.shape, -2, *T, *B)
    assert_close(B.gather(), -4 * b)


def test_sums_and_transposes(store):
    a, c = dense((14, 25), complex), dense((25, 14), complex, 1)
    A, C = store(a), store(c)
    sl.pztranu(25, 14, 1, *A, 2, *C)
    sl.pztranc(25, 14, 1j, *A, 1, *C)
    sl.pztradd("U", "C", 25, 14, 3, *A, 1, *C)
    assert_close(C.gather(), a.T + 2 * c + 1j * a.conj().T + np.triu(3 * a.conj().T))


@pytest.mark.parametrize("uplo", "ULA")
def test_lacpy_and_laset(ictxt, uplo):
    a, b = dense((17, 11)), dense((17, 11), seed=1)
    A, B = (Stored(x, ictxt, (3, 2), (0, 0), (1, 1)) for x in (a, b))
    part = {"U": np.triu, "L": np.tril, "A": np.array}[uplo](np.ones(a.shape, bool))
    sl.pdlacpy(uplo, 17, 11, *A, *B)
    assert_equal(B.gather(), np.where(part, a, b))
    sl.pdlaset(uplo, 17, 11, 5, 6, *A)
    assert_equal(A.gather(), np.where(part, 5 + np.eye(17, 11), a))


def test_lange(store, dtype):
    A = store(a := dense((17, 11), dtype))
    norms = {"m": abs(a).max(), "F": np.linalg.norm(a), "I": np.linalg.norm(a, np.inf)}
    for letter, expected in (norms | dict.fromkeys("1O", np.linalg.norm(a, 1))).items():
        assert routine("lange", dtype)(letter, 17, 11, *A) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("uplo", "skipped", "dtype"), with_dtypes("UL", range(3)))
@pytest.mark.parametrize("block_size", [None, 16])
def test_cholesky_family(store, uplo, skipped, dtype, block_size):
    a, b = definite(45, dtype), dense((45, 3), dtype)
    *_, A = (store(triangle(a, uplo == "L", np.nan)) for _ in range(skipped + 1))
    B = store(b)
    with commla.options(block_size=block_size):
        assert routine("posv", dtype)(uplo, 45, 3, *A, *B) == 0
    assert_triangle(A, np.linalg.cholesky(a, upper=uplo == "U"), uplo)
    assert_solves(a, B.gather(), b)
    assert routine("potri", dtype)(uplo, 45, *A) == 0
    assert_triangle(A, np.linalg.inv(a), uplo)


@pytest.mark.parametrize(("trans", "skipped", "dtype"), with_dtypes("NTC", range(3)))
def test_lu_family(store, trans, skipped, dtype):
    a, b = needs_pivoting(45, dtype), dense((45, 3), dtype)
    *_, A = (store(a) for _ in range(skipped + 1))
    B, X, ipiv = store(b), store(b), np.zeros(len(A.array), np.intc)
    assert routine("gesv", dtype)(45, 3, *A, ipiv, *B) == 0
    assert_solves(a, B.gather(), b)
    assert routine("getrs", dtype)(trans, 45, 3, *A, ipiv, *X) == 0
    assert_solves(OPS[trans](a), X.gather(), b)
    assert routine("getri", dtype)(45, *A, ipiv) == 0
    assert_close(A.gather(), np.linalg.inv(a))


@pytest.mark.parametrize("shape", [(40, 22), (22, 40)])
def test_ipiv_holds_global_rows_beside_the_local_ones(store, shape):
    A = store(a := dense(shape))
    ipiv, swapped_with = np.zeros(len(A.rows), np.intc), np.zeros(A.shape[0], int)
    assert sl.pdgetrf(*shape, *A, ipiv) == 0
    for rows, theirs in WORLD.allgather((A.rows, ipiv)):
        swapped_with[rows] = theirs
    assert_equal(swapped_with[A.rows], ipiv.astype(int))
    assert np.count_nonzero(swapped_with) == 22
    assert_lu_of(a, (A.gather(), swapped_with[8:30] - 9))


@pytest.mark.parametrize(("uplo", "diag", "dtype"), with_dtypes("UL", "NU"))
def test_trtri_and_trtrs(store, uplo, diag, dtype):
    t, b = triangle(definite(33, dtype) / 66, uplo == "L"), dense((33, 2), dtype)
    T, B, stored_diagonal = store(triangle(t, uplo == "L", np.nan)), store(b), t.diagonal().copy()
    if diag == "U":
        np.fill_diagonal(t, 1)
    assert routine("trtrs", dtype)(uplo, "C", diag, 33, 2, *T, *B) == 0
    assert_solves(t.conj().T, B.gather(), b)
    assert routine("trtri", dtype)(uplo, diag, 33, *T) == 0
    inverse = np.linalg.inv(t)
    if diag == "U":
        np.fill_diagonal(inverse, stored_diagonal)
    assert_triangle(T, inverse, uplo)


def test_positive_info(store):
    a, ipiv = np.diag(np.where(np.arange(20) == 13, 0.0, 1.0)), np.zeros(40, np.intc)
    A, B = store(a), store(b := dense((20, 1)))
    assert sl.pdgesv(20, 1, *A, ipiv, *B) == sl.pdgetri(20, *A, ipiv) == 14
    assert sl.pdtrtri("L", "N", 20, *A) == sl.pdtrtrs("U", "N", "N", 20, 1, *A, *B) == 14
    assert sl.pdpotri("L", 20, *A) == sl.pdposv("U", 20, 1, *A, *B) == 14
    assert_equal(B.gather(), b)


@pytest.mark.filterwarnings("ignore:pd.*argument")
def test_workspace_query_and_negative_info(store):
    A, ipiv = store(a := dense((20, 20))), np.zeros(40, np.intc)
    work, iwork = np.zeros(1), np.zeros(1, np.intc)
    assert sl.pdgetri(20, *A, ipiv, work, -1, iwork, -1) == 0
    assert work[0] == 8 * np.isin(A.rows, range(8, 28)).sum()
    assert sl.pdgetri(20, *A, ipiv, work, 0, iwork, iwork[0]) == -8
    assert sl.pdgetri(20, *A, ipiv) == -6
    with pytest.warns(UserWarning, match="pdpotrf: argument 1, uplo: must be one of"):
        assert sl.pdpotrf("X", 20, *A) == -1
    assert sl.pdpotrf("L", 23, *A) == -2
    A.desc[8] = 1 if RANK == SIZE - 1 else A.desc[8]
    assert sl.pdpotrf("L", 20, *A) == -609
    assert_equal(A.gather(), a)


def test_bad_arguments_raise_everywhere(store):
    A, C = store(dense((9, 9))), store(dense((9, 9)))
    with raises_everywhere(ValueError, "pdgemm: argument 2, transb: must be one of NTC"):
        sl.pdgemm("N", "X" if RANK == SIZE - 1 else "N", 9, 9, 9, 1, *A, *A, 0, *C)
    with raises_everywhere(TypeError, "a must be an array of float32, got float64"):
        sl.pstran(9, 9, 1, *A, 0, *C)
    with raises_everywhere(ValueError, "c must have at least"):
        sl.pdtran(9, 9, 1, *A, 0, device.put(np.zeros(1)), *[*C][1:])
    with raises_everywhere(ValueError, "needs|names rank"):
        sl.blacs_gridinit("R", SIZE, 2)
    with raises_everywhere(ValueError, "mb must be at least 1"):
        sl.descinit(9, 9, 0, 2, 0, 0, A.desc[1], 9)


@pytest.mark.ranks(6)
def test_redistribution_between_disjoint_grids(ictxt):
    one, other = sl.blacs_gridmap([[4], [1]]), sl.blacs_gridmap([[5, 0, 3]])
    assert sl.blacs_gridinfo(one) == {4: (2, 1, 0, 0), 1: (2, 1, 1, 0)}.get(RANK, (-1,) * 4)
    a, b = dense((13, 22), np.complex64), dense((13, 22), np.complex64, 1)
    A, B = Stored(a, one, (3, 4), (1, 0), (2, 5)), Stored(b, other, (2, 2), (0, 2), (0, 1))
    source = A if one >= 0 else (None, 0, 0, [0, -1])
    sl.pctrmr2d("L", "U", 13, 22, *source, *B, ictxt)
    assert_equal(B.gather(), np.tril(a, 8) + np.triu(b, 9))
    sl.pcgemr2d(13, 22, *source, *B, ictxt)
    assert_equal(B.gather(), a)
    # Ranks outside a grid return at once, so both grids can work at the same time.
    assert sl.pcgetrf(13, 22, *A, np.zeros(20, np.intc)) == (0 if one >= 0 else -602)
    assert sl.pclange("M", 13, 22, *B) == (pytest.approx(abs(a).max()) if other >= 0 else None)
    sl.blacs_gridexit(one)
    sl.blacs_gridexit(other)


@pytest.mark.ranks(6)
def test_grids_on_sub_communicators():
    half = WORLD.Split(RANK % 2)
    context = sl.blacs_gridinit("R", 3, 1, half)
    rows = sl.numroc(10, 2, half.rank, 1, 3)
    indices = [sl.indxl2g(local + 1, 2, half.rank, 1, 3) for local in range(rows)]
    assert indices == [[5, 6], [1, 2, 7, 8], [3, 4, 9, 10]][half.rank]
    assert {sl.indxg2p(i, 2, 0, 1, 3) for i in indices} == {half.rank}
    assert [sl.indxg2l(i, 2, 0, 1, 3) for i in indices] == [*range(1, rows + 1)]
    column, desc = (
        np.array(indices, float) * RANK % 2,
        sl.descinit(10, 1, 2, 2, 1, 0, context, rows),
    )
    assert sl.pdlange("1", 10, 1, column, 1, 1, desc) == 5 * (RANK % 2)
    sl.blacs_gridexit(context)
    half.Free()


def test_the_module_needs_no_import_of_its_own(monkeypatch):
    monkeypatch.delattr(commla, "scalapack")
    assert commla.scalapack is sl
    assert not hasattr(commla, "lapack")
