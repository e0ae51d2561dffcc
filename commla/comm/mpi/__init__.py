"""mpi4py's MPI, loaded at its first use, so that layouts and predictions need no MPI library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from commla.comm.mpi import launcher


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
