"""Communicators of a compiled program that has Python embedded in it."""

import sys
from importlib import import_module

from commla.comm.mpi import MPI, Comm


def from_fortran_handle(handle: int) -> Comm:
    """The program's communicator. Its MPI is already loaded, so that is the one mpi4py finds."""
    if "mpi4py.MPI" not in sys.modules:
        import_module("mpi4py").rc(initialize=False, finalize=False, errors="default")
    return MPI.Intracomm(MPI.Comm.f2py(handle))
