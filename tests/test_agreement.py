"""Ranks must pass the same matrix, the same window of it, and the same vectors."""

import threading
import warnings

import numpy as np
import pytest
from mpi4py import MPI

import commla
from commla import scalapack as sl

from .scalapack_support import Stored
from .support import (
    RANK,
    SIZE,
    WORLD,
    assert_close,
    assert_equal,
    assert_solves,
    definite,
    dense,
    needs_pivoting,
    raises_everywhere,
    spread,
)

pytestmark = [pytest.mark.mpi, pytest.mark.ranks(2, 6)]
ODD = int(RANK == SIZE - 1)


def on_one_rank(a):
    """All its windows of one shape have one layout, so only their places tell them apart."""
    return spread(a, "single")


def test_a_window_for_each_rank():
    a = dense((4 * SIZE, 3))
    A = on_one_rank(a)
    with raises_everywhere(ValueError, r"ranks disagree.*0 has the view \[0:4, 0:3\].*\[4:8, 0:3"):
        A[4 * RANK : 4 * RANK + 4].gather()
    with raises_everywhere(ValueError, r"ranks disagree about out.*\[0:1, 0:3\].*\[1:2, 0:3\]"):
        A[RANK : RANK + 1] = -1
    assert_equal(A, a)


@pytest.mark.parametrize(
    ("usual", "odd", "named"),
    [
        (lambda A: A[:4, :4], lambda A: A[:4, 4:8], r"\[0:4, 4:8\] of"),
        (lambda A: A[2:][:4], lambda A: A[3:][:4], r"\[3:7, 0:9\] of"),
        (lambda A: A.T[:2, 1:4], lambda A: A.T[1:3, :3], r"\[0:3, 1:3\]\.T of"),
        (lambda A: A.T, lambda A: A.H, r"view \.H of"),
        (lambda A: A, lambda A: A.H.T, r"view \.H\.T of"),
    ],
)
def test_the_error_names_the_view(usual, odd, named):
    A = on_one_rank(dense((9, 9), complex))
    with raises_everywhere(ValueError, f"ranks disagree.*rank {SIZE - 1} has.*{named}"):
        (odd if ODD else usual)(A).gather()


def test_one_window_reached_in_different_ways():
    a = dense((9, 12), complex)
    A = spread(a)
    view = A.H[3:].T[2:, :4].H.T[:-1] if ODD else A[2:8, 3:7]
    assert_equal(view, a[2:8, 3:7])
    assert_equal(A[:, :].T.T if ODD else A, a)


def test_a_call_that_one_rank_makes_alone():
    """Rank 0's `norm(A)` meets the other ranks' `norm(B)`."""
    A, B = commla.random((9, 9)), commla.zeros((9, 9))
    with raises_everywhere(ValueError, "ranks disagree about a: .*random.*zeros"):
        commla.norm(A if RANK == 0 else B)
    assert commla.norm(B) == 0


def test_two_results_of_one_call():
    Q, R = commla.qr(on_one_rank(dense((6, 6))))
    with raises_everywhere(ValueError, "ranks disagree.*the result of .*result 2 of .*qr"):
        commla.norm(R if ODD else Q)


def test_another_out():
    A, B, C = (commla.eye(5) for _ in range(3))
    with raises_everywhere(ValueError, "ranks disagree about out"):
        commla.matmul(A, A, out=C if ODD else B, alpha=2)
    assert_equal(B + C, 2 * np.eye(5))


def test_calls_that_share_their_checks():
    A = spread(definite(9))
    with raises_everywhere(ValueError, "ranks disagree about the call"):
        (commla.cho_factor if ODD else commla.cholesky)(A)
    with raises_everywhere(ValueError, "ranks disagree about the call"):
        commla.CholeskyFactor(A, True).slogdet() if ODD else commla.slogdet(A)


def fails_on_one_rank():
    with pytest.raises(ZeroDivisionError):
        commla.from_function(lambda i, j: 1 // (1 - ODD), (99, 99), dtype=float)


def warns_on_one_rank_and_raises_on_the_others():
    A = spread(np.diag([1, 1e-20]))
    with warnings.catch_warnings(action="ignore" if ODD else "error"):
        if ODD:
            commla.inv(A)
        else:
            with pytest.raises(commla.LinAlgWarning):
                commla.inv(A)


def works_alone():
    if ODD:
        commla.eye(3, comm=MPI.COMM_SELF) * 2


def works_in_groups():
    comm = WORLD.Split(ODD)
    for _ in range(1 + ODD):
        commla.eye(3, comm=comm)
    comm.Free()


def works_in_a_thread():
    thread = threading.Thread(target=works_alone)
    thread.start()
    thread.join()


def repeats_a_reduction_that_only_some_ranks_recognize():
    for x in np.ones(4), np.ones(8)[::2] if ODD else np.ones(4):
        assert_equal(commla.collectives.allreduce(x, algorithm="mpi"), np.full(4, float(SIZE)))


@pytest.mark.parametrize(
    "interlude",
    [
        fails_on_one_rank,
        warns_on_one_rank_and_raises_on_the_others,
        works_alone,
        works_in_groups,
        works_in_a_thread,
        repeats_a_reduction_that_only_some_ranks_recognize,
    ],
)
def test_ranks_still_agree_after_going_their_own_ways(interlude):
    a = dense((9, 9))
    A = spread(a)
    interlude()
    assert_close(A @ spread(a), a @ a)


def test_pivots_that_differ():
    a = needs_pivoting(12)
    lu, piv = commla.lu_factor(spread(a))
    other = piv.copy()
    other[0] = (piv[0] == 0) if ODD else piv[0]
    with raises_everywhere(ValueError, "ranks disagree about piv"):
        commla.LUFactor(lu, other).slogdet()
    with raises_everywhere(ValueError, "ranks disagree about piv"):
        commla.lu_solve((lu, other), np.ones(12))
    with raises_everywhere(ValueError, "piv must be 12 row numbers"):
        commla.LUFactor(lu, piv[:1]).slogdet()
    same = piv.tolist() if ODD else piv
    assert commla.LUFactor(lu, same).slogdet() == pytest.approx(np.linalg.slogdet(a))


@pytest.fixture
def store():
    """On one row of ranks, so that each has a copy of all of `ipiv`."""
    ictxt = sl.blacs_gridinit("R", 1, SIZE)
    yield lambda a: Stored(a, ictxt, block=(2, 2), source=(0, 0), offset=(0, 0))
    sl.blacs_gridexit(ictxt)


def test_copies_of_ipiv_that_differ(store):
    a, b = needs_pivoting(12), dense((12, 3))
    A, B, ipiv = store(a), store(b), np.zeros(14, np.intc)
    assert sl.pdgetrf(12, 12, *A, ipiv) == 0
    other = ipiv.copy()
    other[4] = 6 + ODD
    with raises_everywhere(ValueError, "disagree about ipiv: for row 5, one has 6 and another 7"):
        sl.pdgetrs("N", 12, 3, *A, other, *B)
    with raises_everywhere(ValueError, "ranks disagree about ipiv"):
        sl.pdgetri(12, *A, other)
    ipiv[12:] = RANK  # no part of the pivots
    assert sl.pdgetrs("N", 12, 3, *A, ipiv, *B) == 0
    assert_solves(a, B.gather(), b)


def test_offsets_that_differ_by_a_whole_block(store):
    A, B = store(dense((8, 8))), store(b := np.zeros((4, 8)))
    ia = 1 + 2 * ODD
    with raises_everywhere(ValueError, r"ranks disagree about \(ia, ja\).*\(1, 1\).*\(3, 1\)"):
        sl.pdlange("F", 4, 8, A.array, ia, 1, A.desc)
    with raises_everywhere(ValueError, r"ranks disagree about \(ia, ja\)"):
        sl.pdgemr2d(4, 8, A.array, ia, 1, A.desc, *B, A.desc[1])
    assert_equal(B.gather(), b)
