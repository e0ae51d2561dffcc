"""Getting to know a communicator's ranks, in its first call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from commla.backend import gemm
from commla.runtime import finalize, node
from commla.runtime.mpi import MPI, Comm
from commla.runtime.partners import Partners


class Members(NamedTuple):
    """The ranks, as one of them sees them."""

    rank: int
    leaders: Sequence[int]  # the first rank of each rank's node
    threads: int  # of BLAS, on the rank with the fewest
    memory_shares: Sequence[int]  # each rank's bytes of its node's memory


class Links(NamedTuple):
    """How the ranks reach each other."""

    user_comm: Comm
    comm: Comm  # a private duplicate
    partners: Partners


def join(user_comm: Comm, duplicates: list[Comm]) -> tuple[Members, Links]:
    """Collective. It also gives BLAS its threads and its buffers."""
    comm, for_partners = duplicates
    on_node = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED))
    ranks, cores = zip(*on_node.allgather((comm.rank, node.cores())), strict=True)
    on_node.Free()
    threads = node.share_out_threads(node.ranks_on_my_cores(cores), len(ranks))
    gemm.configure(threads == 1, node.favours_small_products())
    mine = min(ranks), threads, node.memory_share(len(ranks))
    everyone = comm.allgather((*mine, node.take_blas_buffers(), finalize.is_possible()))
    leaders, all_threads, shares, have_blas, say_farewell = zip(*everyone, strict=True)
    if not all(have_blas):
        comm.Free()
        for_partners.Free()
        raise MemoryError(
            f"BLAS needs {node.BLAS_BUFFER_BYTES >> 20} MiB of address space for its buffers, "
            f"and rank {have_blas.index(False)} has less: raise its limit (ulimit -v)"
        )
    partners = Partners(for_partners, all(say_farewell))
    finalize.owe(partners)
    return Members(comm.rank, leaders, min(all_threads), shares), Links(user_comm, comm, partners)
