"""Finds a ScaLAPACK library that shares mpi4py's MPI, and calls it through ctypes."""

import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from ctypes.util import find_library
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from scipy.linalg import cython_blas

from benchmarks.cases import DTYPES
from benchmarks.operands import Part


class Scalapack:
    """A ScaLAPACK library with 32-bit integers, on the world communicator.

    Without a path, routines are found by name in the whole process, as a compiled program's are.
    """

    def __init__(self, path: str | None, mode: int = ctypes.DEFAULT_MODE) -> None:
        self.path = path
        self._library = ctypes.CDLL(path, mode)
        self._contexts: dict[tuple[int, int], int] = {}
        if not self._shares("MPI_Init", MPI.__file__):
            raise OSError(f"{path} is linked to a different MPI library from mpi4py's")

    @property
    def shares_blas(self) -> bool:
        """With commla, which calls SciPy's."""
        return self._shares("dgemm_", cython_blas.__file__)

    def _shares(self, symbol: str, other_path: str) -> bool:
        ours = _address(self._library, symbol)
        return ours is not None and ours == _address(ctypes.CDLL(other_path), symbol)

    def context(self, grid: tuple[int, int]) -> int:
        if grid not in self._contexts:
            handle = ctypes.c_int()
            self._library.Cblacs_get(-1, 0, ctypes.byref(handle))
            self._library.Cblacs_gridinit(ctypes.byref(handle), b"Row", *grid)
            self._contexts[grid] = handle.value
        return self._contexts[grid]

    def bind(self, name: str, *arguments: Any) -> Callable[[], Any]:
        """A Fortran call, ready to run. A `Part` stands for the arguments A, IA, JA and DESCA."""
        routine, dtype = self._library[f"{name}_"], np.dtype(DTYPES[name[1]])
        real = np.ctypeslib.as_ctypes_type(np.finfo(dtype).dtype)
        routine.restype = real if name.endswith("lange") else None
        pointers = [p for argument in arguments for p in self._pointers(argument, dtype)]
        lengths = [ctypes.c_size_t(len(text)) for text in arguments if isinstance(text, str)]
        return partial(routine, *pointers, *lengths)

    def _pointers(self, argument: Any, dtype: np.dtype[Any]) -> list[Any]:
        match argument:
            case str():
                return [argument.encode()]
            case int():
                return [ctypes.byref(ctypes.c_int(argument))]
            case float():
                argument = np.array([argument], dtype)
            case Part(corner=(top, left), layout=(grid, block), storage=storage):
                fields = [1, self.context(grid), *argument.whole_shape, block, block, 0, 0]
                descriptor = np.array([*fields, argument.lld], dtype=np.intc)
                items = storage, top + 1, left + 1, descriptor
                return [p for item in items for p in self._pointers(item, dtype)]
        return [argument.ctypes.data_as(ctypes.c_void_p)]


def beside_drop_in(path: str) -> tuple[Scalapack, Scalapack]:
    """ScaLAPACK alone and ScaLAPACK behind the drop-in, in a process under `commla exec`.

    The drop-in also takes the calls that ScaLAPACK makes to itself. So the first is a second copy
    of the library, which is bound to its own symbols.
    """
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    with tempfile.TemporaryDirectory() as folder:
        alone = Scalapack(
            shutil.copy(path, Path(folder, "libpeer.so")).as_posix(), os.RTLD_DEEPBIND
        )
    return alone, Scalapack(None)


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


def _address(library: ctypes.CDLL, symbol: str) -> int | None:
    """SciPy's wheels rename the symbols of their BLAS, so there `dgemm_` has none."""
    return ctypes.cast(getattr(library, symbol, None), ctypes.c_void_p).value
