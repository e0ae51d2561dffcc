"""Whether the MPI library takes pointers to GPU memory. Giving one to any other is a crash."""

import ctypes
import os
from collections.abc import Mapping
from functools import cache

from commla.comm.mpi import MPI, library_version


@cache
def mpi_takes_device_memory() -> bool | None:
    """None if the library cannot say."""
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return verdict(library_version(), None if query is None else bool(query()), os.environ)


def verdict(library: str, claim: bool | None, environment: Mapping[str, str]) -> bool | None:
    """From the library's name and version, and its answer to MPIX_Query_cuda_support."""
    if "CRAY MPICH" in library.upper():
        return environment.get("MPICH_GPU_SUPPORT_ENABLED") == "1"
    if claim and library.startswith("Open MPI"):
        switch = environment.get("OMPI_MCA_opal_cuda_support", "").lower()
        if switch in ("0", "false"):
            return False
        # Before version 5 the answer is about the build, and a file may have switched CUDA off.
        if library.startswith(("Open MPI v3.", "Open MPI v4.")) and switch not in ("1", "true"):
            return None
    return claim
