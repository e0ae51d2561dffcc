"""mpi4py's MPI, loaded at its first use, so that layouts and predictions need no MPI library."""

from __future__ import annotations

import ctypes
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from commla.runtime import launcher


class _OnDemand:
    def __getattr__(self, name: str) -> Any:
        launcher.require_startable_library()
        value = getattr(import_module("mpi4py.MPI"), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    from mpi4py import MPI

    Comm = MPI.Intracomm
else:
    MPI, Comm = _OnDemand(), object

__all__ = ["MPI", "Comm", "library_version", "require_matching_launcher"]


def library_version() -> str:
    return " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())


def require_matching_launcher() -> None:
    """Under a launcher of another MPI, every process would run the whole job alone."""
    if MPI.COMM_WORLD.size == 1 and launcher.processes() > 1:
        raise RuntimeError(launcher.mismatch(f"each is alone in {library_version()}"))


MPICH_LIBRARY = "libmpi.so.12"  # the name by which mpi4py's wheels ask for it


def from_fortran_handle(handle: int, mpich_alias: str) -> Comm:
    """The program's communicator. Its MPI is already loaded, so that is the one mpi4py finds.

    Some MPICH builds, such as Debian's, go by another name. `mpich_alias` is an empty library with
    the usual one: it satisfies the loader, and the functions still come from the program.
    """
    if "mpi4py.MPI" not in sys.modules:
        import_module("mpi4py").rc(initialize=False, finalize=False, errors="default")
        try:
            ctypes.CDLL(MPICH_LIBRARY, os.RTLD_NOLOAD)
        except OSError:
            ctypes.CDLL(mpich_alias)
    return MPI.Intracomm(MPI.Comm.f2py(handle))
