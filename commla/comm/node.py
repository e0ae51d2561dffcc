"""This process's share of its node: cores and memory."""

import os
import re
import resource
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from threadpoolctl import ThreadpoolController

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)
# A sub-communicator shows only some of a node's ranks; launchers know them all.
LOCAL_SIZE_VARIABLES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
MEMORY_INFO = Path("/proc/meminfo")


def cores() -> frozenset[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def launched_ranks() -> int:
    """How many ranks the launcher says it started on this node."""
    return max(int(os.getenv(name) or 1) for name in LOCAL_SIZE_VARIABLES)


@cache
def blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def ranks_on_my_cores(neighbours: Sequence[frozenset[int]]) -> int:
    """How many ranks compete for this one's cores, given the cores of those it knows."""
    mine = cores()
    sharing = sum(1 for theirs in neighbours if theirs & mine)
    unbound = len(mine) == os.cpu_count()
    return max(sharing, launched_ranks()) if unbound else sharing


def share_out_threads(sharing: int) -> int:
    """Shrink the BLAS thread pools to this rank's share, unless the user has sized them."""
    share = max(1, len(cores()) // sharing)
    pools = blas_pools().lib_controllers
    if not any(os.getenv(name) for name in THREAD_VARIABLES):
        for pool in pools:
            pool.set_num_threads(min(share, pool.num_threads))
    return max((int(pool.num_threads) for pool in pools), default=1)


def memory_share(ranks_on_node: int) -> int:
    """The bytes that one rank may use. This ignores what is free now, so that plans repeat."""
    limits = [limit for _, limit in _cgroups()]
    share = min([_physical_memory(), *limits]) // max(ranks_on_node, launched_ranks())
    return min(share, _address_space())


def free_memory() -> dict[int, int]:
    """What can still be taken of each limit on this process, if the caches of files give way.

    The node's own memory has the key 0, and a cgroup, which some ranks may share, its inode.
    """
    free = {0: _counter(MEMORY_INFO, "MemAvailable") or _physical_memory()}
    for folder, limit in _cgroups():
        used = _counter(folder / "memory.stat", "anon|total_rss")
        free[folder.stat().st_ino] = max(0, limit - used)
    swap = _counter(MEMORY_INFO, "SwapFree")
    return {key: nbytes + swap for key, nbytes in free.items()}


def free_address_space() -> int:
    return max(0, _address_space() - _counter(Path("/proc/self/status"), "VmSize"))


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _address_space() -> int:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


def _cgroups(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[tuple[Path, int]]:
    """The limits that a batch system or a container sets on this group or on any above it."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = (
            (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        )
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            file = mount / folder / name
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                yield file.parent, int(text)


def _counter(file: Path, names: str) -> int:
    """A figure in bytes from one of Linux's tables; zero where there is no such table."""
    table = file.read_text() if file.exists() else ""
    found = re.search(rf"^(?:{names}):?\s+(\d+)( kB)?$", table, re.MULTILINE)
    return int(found[1]) * (1024 if found[2] else 1) if found else 0
