"""This process's share of its node: cores and memory."""

import math
import os
import re
import resource
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy.linalg.blas import dsyrk
from threadpoolctl import ThreadpoolController

from commla.runtime import launcher

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)
AVX512_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}  # as OpenBLAS names them
PROCESSORS, MEMORY_INFO = Path("/proc/cpuinfo"), Path("/proc/meminfo")
MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
BLAS_BUFFER_BYTES = 136 << 20  # OpenBLAS maps 128 MiB by default, and 32 MiB in each of two wheels

_has_blas_buffers = False


def cores() -> frozenset[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def cpu_quota() -> float:
    """The cores' worth of time that a container allows, which the affinity mask doesn't show."""
    quotas = [math.inf]
    for folder in _cgroup_folders("cpu", MEMBERSHIP, CGROUPS):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"  # version 2, or version 1
        match " ".join(_read(folder / name) for name in names).split():
            case [quota, period] if quota.isdigit():
                quotas.append(int(quota) / int(period))
    return min(quotas)


@cache
def blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def ranks_on_my_cores(neighbours: Sequence[frozenset[int]]) -> int:
    """How many ranks compete for this one's cores, given the cores of those it knows."""
    mine = cores()
    sharing = sum(1 for theirs in neighbours if theirs & mine)
    unbound = len(mine) == os.cpu_count()
    return max(sharing, launcher.ranks_on_node()) if unbound else sharing


def share_out_threads(sharing: int, ranks_on_node: int) -> int:
    """Shrink the BLAS thread pools to this rank's share, unless the user has sized them."""
    quota = cpu_quota() / max(ranks_on_node, launcher.ranks_on_node())
    share = max(1, int(min(len(cores()) / sharing, quota)))
    pools = blas_pools().lib_controllers
    if not any(os.getenv(name) for name in THREAD_VARIABLES):
        for pool in pools:
            pool.set_num_threads(min(share, pool.num_threads))
    return max((int(pool.num_threads) for pool in pools), default=1)


@cache
def favours_small_products() -> bool:
    """Whether this is OpenBLAS with AVX-512 on an AMD processor.

    Its packing kernel was written for Intel's, and here its kernel for small products is faster.
    """
    kernels = {getattr(pool, "architecture", None) for pool in blas_pools().lib_controllers}
    if not (kernels and kernels <= AVX512_KERNELS and PROCESSORS.exists()):
        return False
    with PROCESSORS.open() as lines:  # the whole file takes long on many cores
        return "AuthenticAMD" in lines.read(100)


def take_blas_buffers() -> bool:
    """Whether there was room. OpenBLAS maps a buffer at its first use, and spins if it cannot."""
    global _has_blas_buffers
    if not _has_blas_buffers and free_address_space() >= BLAS_BUFFER_BYTES:
        a = np.ones((2, 2))
        dsyrk(1, a.T @ a)  # NumPy's BLAS, and then SciPy's
        _has_blas_buffers = True
    return _has_blas_buffers


def memory_share(ranks_on_node: int) -> int:
    """The bytes that one rank may use. This ignores what is free now, so that plans repeat."""
    limits = [limit for _, limit in _cgroups()]
    share = min([_physical_memory(), *limits]) // max(ranks_on_node, launcher.ranks_on_node())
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


def _cgroups(membership: Path = MEMBERSHIP, root: Path = CGROUPS) -> Iterator[tuple[Path, int]]:
    """The limits on memory that a batch system or a container sets."""
    for folder in _cgroup_folders("memory", membership, root):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit():
            yield folder, int(limit)


def _cgroup_folders(controller: str, membership: Path, root: Path) -> Iterator[Path]:
    """Those of this process's group, and of all above it."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / controller if controllers else root  # version 1, or version 2
            group = Path(path.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))


def _read(file: Path) -> str:
    return file.read_text().strip() if os.access(file, os.R_OK) else ""


def _counter(file: Path, names: str) -> int:
    """A figure in bytes from one of Linux's tables; zero where there is no such table."""
    found = re.search(rf"^(?:{names}):?\s+(\d+)( kB)?$", _read(file), re.MULTILINE)
    return int(found[1]) * (1024 if found[2] else 1) if found else 0
