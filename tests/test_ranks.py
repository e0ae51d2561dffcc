"""What holds across ranks: agreement, sub-communicators, repeatable bits and counted traffic."""

import numpy as np
import pytest
from mpi4py import MPI

import commla

from .support import (
    RANK,
    SIZE,
    WORLD,
    assert_close,
    assert_equal,
    assert_solves,
    definite,
    dense,
    make_layout,
    needs_pivoting,
    raises_everywhere,
    spread,
)

pytestmark = pytest.mark.mpi
several_ranks = pytest.mark.ranks(2, 6, 7, 8)


def with_options(A, **options):
    with commla.options(**options):
        return commla.lu_factor(A)


# `odd` is 1 on the last rank and 0 on the others.
DISAGREEMENTS = {
    "shape": lambda A, odd: commla.zeros((9, 9 + odd)),
    "a shape that one rank finds invalid": lambda A, odd: commla.zeros((9, 9 - 10 * odd)),
    "block size": lambda A, odd: commla.redistribute(
        A, commla.block_cyclic(A.shape, 2 + odd, (1, SIZE))
    ),
    "dtype": lambda A, odd: commla.eye(9, dtype="df"[odd]),
    "local dtype": lambda A, odd: commla.from_local(A.local.astype("df"[odd]), A.layout),
    "device": lambda A, odd: commla.eye(9, device=["cpu", "abacus"][odd]),
    "seed": lambda A, odd: commla.random((9, 9), seed=odd),
    "root": lambda A, odd: A.gather(root=odd),
    "offset of a view": lambda A, odd: A[odd : 8 + odd, :] @ A,
    "transposition": lambda A, odd: (A.T if odd else A) @ A,
    "alpha": lambda A, odd: commla.matmul(A, A, alpha=1 + odd),
    "scalar operand": lambda A, odd: A * (2 + odd),
    "grid": lambda A, odd: commla.lu_factor(A, grid=(1, 1 + odd, 1)),
    "triangle": lambda A, odd: commla.cholesky(A, lower=bool(odd)),
    "right-hand side": lambda A, odd: commla.solve(A, np.ones((24, 1 + odd))),
    "norm": lambda A, odd: commla.norm(A, [1, np.inf][odd]),
    "memory limit": lambda A, odd: with_options(A, memory_limit=2**24 + odd),
    "function": lambda A, odd: (commla.lu_factor if odd else commla.cholesky)(A),
}


@several_ranks
@pytest.mark.parametrize("what", DISAGREEMENTS)
def test_ranks_that_disagree_get_one_error(what):
    A = spread(definite(24), "unit")
    with raises_everywhere(ValueError):
        DISAGREEMENTS[what](A, int(RANK == SIZE - 1))


@several_ranks
def test_two_disjoint_communicators_at_once(dtype):
    side = RANK % 2
    comm = WORLD.Split(side, -RANK)
    n = 40 + 7 * side
    a, b = definite(n, dtype, seed=side), dense((n, 3), dtype)
    A = spread(a, comm=comm)
    B = commla.scatter(b if comm.rank == 0 else None, comm=comm)
    C = A @ B
    assert MPI.Comm.Compare(C.comm, comm) in (MPI.IDENT, MPI.CONGRUENT)
    assert_close(C, a @ b)
    assert_solves(a, commla.solve(A, B, assume_a=["gen", "pos"][side]), b)
    comm.Free()


@several_ranks
def test_operands_on_different_communicators():
    with raises_everywhere(ValueError, "communicator"):
        commla.eye(4) @ commla.eye(4, comm=MPI.COMM_SELF)


def test_the_callers_messages_are_left_alone():
    inbox = np.zeros(1)
    request = WORLD.Irecv(inbox, MPI.ANY_SOURCE, MPI.ANY_TAG)
    a = dense((30, 30))
    assert_close(spread(a) @ spread(a, "rows"), a @ a)
    WORLD.Send(np.array([42.0]), (RANK + 1) % SIZE)
    request.Wait()
    assert inbox[0] == 42


def test_the_same_bits_on_every_run(dtype):
    A, S = spread(needs_pivoting(90, dtype)), spread(definite(90, dtype))
    layers = (2, 1, SIZE // 2) if SIZE > 1 else None

    def results():
        yield commla.matmul(A, S, grid=(1, 1, SIZE))
        yield commla.cholesky(S, grid=layers)
        yield commla.lu_solve(commla.lu_factor(A, grid=layers), S)
        yield A * commla.norm(S)

    first, second, third = ([X.gather().tobytes() for X in results()] for _ in range(3))
    assert first == second == third


def test_traffic_counts_what_this_rank_sends():
    shape = (3 * SIZE, 5 * SIZE)
    A, columns = spread(dense(shape), "rows"), make_layout("columns", shape)
    piece, neighbours = 3 * 5 * 8, int((RANK ^ 1) < SIZE)
    with commla.traffic() as both:
        with commla.options(ranks_per_node=2), commla.traffic() as pairs:
            commla.redistribute(A, columns)
        with commla.options(ranks_per_node=SIZE), commla.traffic() as together:
            commla.redistribute(A, columns)
    assert_equal(commla.redistribute(A, columns), dense(shape))  # no longer counted
    assert (pairs.bytes, pairs.messages) == ((SIZE - 1) * piece, SIZE - 1)
    assert pairs.off_node_bytes == (SIZE - 1 - neighbours) * piece
    assert (together.bytes, together.off_node_bytes) == (pairs.bytes, 0)
    assert (both.bytes, both.off_node_bytes) == (2 * pairs.bytes, pairs.off_node_bytes)


@pytest.mark.ranks(8)
@pytest.mark.parametrize("factor", [commla.cholesky, commla.lu_factor])
def test_every_layer_takes_part(factor):
    """The matrix starts and ends on one layer, so the other sends only if it does real work."""
    a = definite(128)
    A = spread(a, commla.block_cyclic(a.shape, 16, (2, 2)))
    with commla.options(block_size=16), commla.traffic() as sent:
        factor(A, out=A, grid=(2, 2, 2))
    assert sent.bytes > 0


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"colour": "blue"}, TypeError),
        ({"memory_limit": "plenty"}, ValueError),
        ({"memory_limit": -1}, ValueError),
        ({"ranks_per_node": 0}, ValueError),
    ],
    ids=str,
)
def test_bad_options(options, error):
    with raises_everywhere(error), commla.options(**options):
        commla.eye(2)


@several_ranks
def test_a_call_without_a_matrix_fails_on_its_rank_alone():
    A = commla.eye(4)
    if RANK == 0:
        with pytest.raises(TypeError, match="must be a DistMatrix"):
            commla.cholesky(np.eye(4))
    WORLD.Barrier()
    assert commla.norm(A) == 2


@several_ranks
def test_equal_arguments_agree_however_they_were_made():
    mode = "economic" if RANK else "".join(["eco", "nomic"])  # the second is not interned
    Q, R = commla.qr(commla.eye(4), mode=mode)
    assert_close(Q @ R, np.eye(4))


@several_ranks
def test_a_rank_that_frees_the_communicator_is_not_waited_for(fresh_comm):
    comm = fresh_comm.Dup()
    A = commla.eye(4, comm=comm)
    for _ in range(2 if RANK else 0):
        with pytest.raises(ValueError, match=r"rank 0 cannot join.*has freed"):
            commla.norm(A)
    comm.Free()
    assert commla.norm(commla.eye(4, comm=fresh_comm)) == 2
