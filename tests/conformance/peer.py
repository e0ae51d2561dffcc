"""commla.scalapack beside a real ScaLAPACK on the same local arrays, where no tester looks."""

import ctypes
import itertools
from ctypes.util import find_library

# Its MPI must be loaded before mpi4py looks for one.
LIBRARY = ctypes.CDLL(PATH := find_library("scalapack-openmpi"), ctypes.RTLD_GLOBAL)

import numpy as np  # noqa: E402

from benchmarks.binding import Scalapack  # noqa: E402
from commla import scalapack as ours  # noqa: E402
from tests.grids import TOURNAMENT, watching  # noqa: E402
from tests.scalapack_support import Stored  # noqa: E402
from tests.support import RANK, assert_close, assert_equal, dense, needs_pivoting  # noqa: E402

REAL = Scalapack(PATH)
GRIDS = {shape: ours.blacs_gridinit("R", *shape) for shape in [(2, 2), (4, 1), (1, 4)]}
CONTEXTS = {ictxt: REAL.context(shape) for shape, ictxt in GRIDS.items()}


def theirs(name, *arguments, info=True):
    """Call ScaLAPACK with the arguments that commla takes. A list is a descriptor."""
    status = np.zeros(1, np.intc)
    arguments = [
        np.array([x[0], CONTEXTS[x[1]], *x[2:]], np.intc) if isinstance(x, list) else x
        for x in arguments
    ]
    REAL.bind(name, *arguments, *[status] * info)()
    return int(status[0])


def mine(name, *arguments):
    return getattr(ours, name)(*arguments)


def aligned(a, shape):
    """Offsets in whole blocks, as ScaLAPACK needs, and a source in the far corner."""
    return Stored(a, GRIDS[shape], (8, 8), (shape[0] - 1, shape[1] - 1), (16, 16))


def factors_serve_the_other_library(shape, factor, use, trans):
    a, b = needs_pivoting(n := 75), dense((n, 3))
    A, B = aligned(a, shape), aligned(b, shape)
    ipiv = np.zeros(len(A.array) + 8, np.intc)
    with watching() as ran:
        assert factor("pdgetrf", n, n, *A, ipiv) == 0
    assert {*ran} == ({("lu", (2, 2, 1)), TOURNAMENT} if factor is mine else set())
    assert use("pdgetrs", trans, n, 3, *A, ipiv, *B) == 0
    assert_close(B.gather(), np.linalg.solve(a if trans == "N" else a.T, b))
    rcond, work, iwork = np.zeros(1), np.zeros(9999), np.zeros(9999, np.intc)
    norm = float(np.linalg.norm(a, 1))
    assert theirs("pdgecon", "1", n, *A, norm, rcond, work, 9999, iwork, 9999) == 0
    assert 0.99 < rcond[0] * np.linalg.cond(a, 1) < 5
    assert use("pdgetri", n, *A, ipiv, work, 9999, iwork, 9999) == 0
    assert_close(A.gather(), np.linalg.inv(a))


def workspace_queries_agree(shape, n):
    A, answers = aligned(dense((n, n)), shape), []
    for call in mine, theirs:
        ipiv, work, iwork = np.zeros(999, np.intc), np.zeros(1), np.zeros(1, np.intc)
        assert call("pdgetri", n, *A, ipiv, work, -1, iwork, -1) == 0
        answers.append((work[0], iwork[0]))
    assert answers[0] == answers[1]


def trapezoids_agree(uplo, diag, shape):
    A = Stored(dense(shape), GRIDS[2, 2], (3, 5), (1, 0), (2, 4))
    B, C = (Stored(dense(shape, seed=1), GRIDS[1, 4], (4, 2), (0, 3), (1, 0)) for _ in "BC")
    ours.pdtrmr2d(uplo, diag, *shape, *A, *B, GRIDS[4, 1])
    theirs("pdtrmr2d", uplo, diag, *shape, *A, *C, CONTEXTS[GRIDS[4, 1]], info=False)
    assert_equal(B.gather(), C.gather())


def negative_infos_agree(place, value):
    A, B = aligned(np.eye(20), (2, 2)), aligned(dense((20, 2)), (2, 2))
    arguments = ["L", 20, 2, *A, *B]
    if isinstance(place, tuple):
        arguments[place[0]][place[1]] = value
    else:
        arguments[place] = value
    assert mine("pdpotrs", *arguments) == theirs("pdpotrs", *arguments) < 0


def index_maps_agree(name):
    for numbers in itertools.product([1, 7, 8, 45], [1, 4], range(3), range(3), [3]):
        pointers = [ctypes.byref(ctypes.c_int(number)) for number in numbers]
        assert mine(name, *numbers) == LIBRARY[f"{name}_"](*pointers)


ILLEGAL = [(0, "X"), (1, -1), (1, 99), (2, -1), (2, 99), (4, 0), (5, 99), (8, 0)]
ILLEGAL += [((desc, entry), -3) for desc in (6, 10) for entry in (0, 4, 5, 6, 7, 8)]
CASES = {
    factors_serve_the_other_library: [
        (shape, *calls, trans)
        for shape, calls, trans in itertools.product(GRIDS, [(mine, theirs), (theirs, mine)], "NT")
    ],
    workspace_queries_agree: [*itertools.product(GRIDS, [1, 30, 101])],
    trapezoids_agree: [*itertools.product("UL", "NU", [(21, 21), (30, 13), (13, 30)])],
    negative_infos_agree: ILLEGAL,
    index_maps_agree: [("numroc",), ("indxg2p",), ("indxg2l",), ("indxl2g",)],
}

for check, cases in CASES.items():
    for case in cases:
        try:
            check(*case)
        except AssertionError as error:
            error.add_note(f"for {case}")
            raise
if RANK == 0:
    print(f"{sum(map(len, CASES.values()))} passed")
