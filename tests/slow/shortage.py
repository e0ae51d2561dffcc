"""Too little memory, on one rank or on the node, is the same error on all ranks."""

import textwrap

import pytest

from ..test_jobs import python

CALLS = [
    "commla.lu_factor(A)",
    "commla.lu_factor(A, out=A)",
    "commla.cho_factor(A, overwrite_a=True)",
    "A @ A",
    "commla.matmul(A, A.T.conj()[:, :], out=B, beta=1)",
    "commla.solve(A, B, overwrite_a=True, overwrite_b=True)",
    "commla.solve(A, A[:, :1], precision='mixed')",
    "commla.inv(A)",
    "commla.inv(A, overwrite_a=True)",
    "commla.qr(A, mode='economic')",
    "A + B",
    "A.gather()",
]


@pytest.mark.parametrize("call", CALLS)
def test_a_rank_without_address_space(call):
    script = f"""
        import resource, commla
        from commla.runtime import node
        A = commla.random((3000, 3000))
        commla.add_to_diagonal(A, 3000)
        B, before = A.copy(), commla.norm(A)
        commla.solve(A[:600, :600], B[:600, :600])  # MPI takes its buffers
        limits = resource.getrlimit(resource.RLIMIT_AS)
        if A.comm.rank == 1:
            used = node._address_space() - node.free_address_space()
            resource.setrlimit(resource.RLIMIT_AS, (used + (3 << 20), limits[1]))
        try:
            {call}
        except MemoryError as error:
            resource.setrlimit(resource.RLIMIT_AS, limits)
            assert A.comm.allgather(str(error)) == [str(error)] * 2
            assert commla.norm(A) == commla.norm(B) == before
            print(error)
    """
    job = python("-c", textwrap.dedent(script))
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("would fit") == 2


LEAVE_ROOM = """
import resource, commla
from commla.runtime import node
from mpi4py import MPI

def leave_room(megabytes):
    if MPI.COMM_WORLD.rank == 1:
        used = node._address_space() - node.free_address_space()
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 10**6, hard))
"""


def test_a_first_call_without_room_for_the_buffers_of_blas():
    script = """
        leave_room(40)
        try:
            A = commla.eye(1000)
            A @ A
        except MemoryError as error:
            print(error)
        leave_room(1000)
        A = commla.eye(1000)
        assert commla.trace(A @ A) == 1000
    """
    job = python("-c", LEAVE_ROOM + textwrap.dedent(script))
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("address space for its buffers, and rank 1 has less") == 2


def test_the_first_product_needs_no_room_for_the_buffers_of_blas():
    script = """
        A, B = commla.eye(600), commla.eye(3000)
        leave_room(40)
        try:
            B @ B
        except MemoryError:
            print("refused")
        leave_room(30)
        assert commla.trace(A @ A) == 600
    """
    job = python("-c", LEAVE_ROOM + textwrap.dedent(script))
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("refused") == 2
