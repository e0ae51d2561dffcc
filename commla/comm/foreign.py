"""Communicators of a compiled program that has Python embedded in it."""

import ctypes
import os
import sys
from importlib import import_module

from commla.comm.mpi import MPI, Comm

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
