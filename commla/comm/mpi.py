"""mpi4py's MPI, loaded at its first use, so that layouts and predictions need no MPI library."""

import sys
from importlib import import_module
from types import TracebackType
from typing import TYPE_CHECKING, Any


class _OnDemand:
    def __getattr__(self, name: str) -> Any:
        value = getattr(import_module("mpi4py.MPI"), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    from mpi4py import MPI

    Comm = MPI.Intracomm
else:
    MPI, Comm = _OnDemand(), object

__all__ = ["MPI", "Comm", "abort_on_uncaught_exceptions", "library_version"]


def library_version() -> str:
    return " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split())


def abort_on_uncaught_exceptions() -> None:
    """Make a rank that dies end the job, or the others would wait for it forever."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous(kind, error, trace)
        running = "mpi4py.MPI" in sys.modules and MPI.Is_initialized() and not MPI.Is_finalized()
        if running and MPI.COMM_WORLD.size > 1 and not hasattr(sys, "ps1"):
            import_module("mpi4py.run").set_abort_status(error)

    sys.excepthook = hook
