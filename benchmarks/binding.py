"""Finds a ScaLAPACK library that shares mpi4py's MPI, and calls it through ctypes."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from ctypes.util import find_library
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from benchmarks.operands import Part


class Scalapack:
    """A ScaLAPACK library with 32-bit integers, on the world communicator."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._library = ctypes.CDLL(path)
        self._contexts: dict[tuple[int, int], int] = {}
        if _mpi_address(self._library) != _mpi_address(ctypes.CDLL(MPI.__file__)):
            raise OSError(f"{path} is linked to a different MPI library from mpi4py's")

    def context(self, grid: tuple[int, int]) -> int:
        if grid not in self._contexts:
            handle = ctypes.c_int()
            self._library.Cblacs_get(-1, 0, ctypes.byref(handle))
            self._library.Cblacs_gridinit(ctypes.byref(handle), b"Row", *grid)
            self._contexts[grid] = handle.value
        return self._contexts[grid]

    def bind(self, name: str, *arguments: Any) -> Callable[[], None]:
        """A Fortran call, ready to run. A `Part` stands for the four arguments A, 1, 1, DESCA."""
        routine = self._library[f"{name}_"]
        routine.restype = None
        pointers = [pointer for argument in arguments for pointer in self._pointers(argument)]
        lengths = [ctypes.c_size_t(len(text)) for text in arguments if isinstance(text, str)]
        return partial(routine, *pointers, *lengths)

    def _pointers(self, argument: Any) -> list[Any]:
        match argument:
            case str():
                return [argument.encode()]
            case int():
                return [ctypes.byref(ctypes.c_int(argument))]
            case float():
                return [ctypes.byref(ctypes.c_double(argument))]
            case Part(shape, (grid, block), rows, _, local):
                fields = [1, self.context(grid), *shape, block, block, 0, 0, max(1, len(rows))]
                descriptor = np.array(fields, dtype=np.intc)
                return [p for item in (local, 1, 1, descriptor) for p in self._pointers(item)]
        return [argument.ctypes.data_as(ctypes.c_void_p)]


def find_scalapack() -> Scalapack | None:
    for path in _candidates():
        try:
            return Scalapack(path)
        except OSError as error:
            if MPI.COMM_WORLD.rank == 0:
                print(f"skipping ScaLAPACK: {error}", file=sys.stderr)
    return None


def _candidates() -> Iterator[str]:
    directory = Path(sys.prefix, "lib")
    for suffix in ("so", "dylib"):
        yield from map(str, directory.glob(f"libscalapack.{suffix}"))
    # An environment with its own MPI, such as the mpich wheel, cannot use the system's ScaLAPACK.
    if sys.prefix == "/usr" or not any(directory.glob("libmpi.*")):
        flavor = "openmpi" if MPI.get_vendor()[0] == "Open MPI" else "mpich"
        yield from filter(None, map(find_library, (f"scalapack-{flavor}", "scalapack")))


def _mpi_address(library: ctypes.CDLL) -> int | None:
    return ctypes.cast(library.MPI_Init, ctypes.c_void_p).value
