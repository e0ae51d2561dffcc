"""The running program, as the drop-in sees it: its ScaLAPACK, its grids and its arguments."""

import ctypes
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from commla.dropin.declarations import prototype
from commla.runtime.mpi import from_fortran_handle
from commla.scalapack.blacs import ProcessGrid
from commla.scalapack.descriptors import ENTRIES
from commla.scalapack.signatures import Parameter, Routine

GRID_COMMUNICATOR = 10  # for blacs_get, whose Fortran form gives MPI's own Fortran handle
ASSUMED_SIZE = 1 << 46  # bytes: as for Fortran's A(*), only the caller knows where an array ends


class Program:
    def __init__(self, ffi: Any, lib: Any, mpich_alias: str) -> None:
        self.ffi, self.lib, self._mpich_alias = ffi, lib, mpich_alias
        self._blacs = cache(self._find_blacs)
        if not lib.dlsym(lib.RTLD_DEFAULT, b"blacs_gridinfo_"):
            _expose_private_scalapack()

    def original(self, routine: Routine) -> Callable[..., Any]:
        """The routine in the program's ScaLAPACK. Fortran also takes each string's length."""
        declaration = prototype(routine, "(*)", *["size_t"] * routine.letters)
        return self._function(self.lib.RTLD_NEXT, f"{routine.name}_", declaration)

    def rank(self) -> int:
        return self._call_blacs("pinfo", outputs=2)[0]

    def grid(self, ictxt: int) -> ProcessGrid | None:
        """Asked anew in every call, because BLACS reuses the numbers of freed contexts."""
        rows, cols, row, col = self._call_blacs("gridinfo", ictxt, outputs=4)
        if not (0 <= row < rows and 0 <= col < cols):
            return None
        (handle,) = self._call_blacs("get", ictxt, GRID_COMMUNICATOR, outputs=1)
        return ProcessGrid(from_fortran_handle(handle, self._mpich_alias), (rows, cols), (row, col))

    def arguments(self, routine: Routine, pointers: Sequence[Any]) -> dict[str, Any]:
        """The values behind a call's pointers; arrays are views of the program's memory."""
        pairs = zip(routine.parameters.values(), pointers, strict=True)
        return {p.name: self._value(p, pointer, routine.dtype) for p, pointer in pairs}

    def _value(self, parameter: Parameter, pointer: Any, dtype: np.dtype[Any]) -> Any:
        match parameter.kind:
            case "letter":
                return pointer[0].decode("latin-1")
            case "scalar" if dtype.kind == "c" and not parameter.restriction:
                return complex(pointer[0], pointer[1])
            case "descriptor":
                return self.ffi.unpack(pointer, len(ENTRIES.get(pointer[0], ENTRIES[1])))
            case "array" | "integers":
                dtype = dtype if parameter.kind == "array" else np.dtype(np.intc)
                memory = self.ffi.buffer(pointer, ASSUMED_SIZE)
                return np.frombuffer(memory, dtype) if pointer else None
        return pointer[0]

    def _call_blacs(self, name: str, *inputs: int, outputs: int) -> list[int]:
        count = len(inputs) + outputs
        values = self.ffi.new(f"int[{count}]", inputs)
        self._blacs(name, count)(*(values + i for i in range(count)))
        return list(values[len(inputs) : count])

    def _find_blacs(self, name: str, count: int) -> Any:
        declaration = f"void (*)({', '.join(['int *'] * count)})"
        return self._function(self.lib.RTLD_DEFAULT, f"blacs_{name}_", declaration)

    def _function(self, scope: Any, symbol: str, declaration: str) -> Any:
        """A missing function is an error only if it is called."""

        def missing(*_: object) -> None:
            raise LookupError(
                f"{symbol} was not found: the program must be linked to a shared ScaLAPACK "
                "library, which comes after commla's"
            )

        address = self.lib.dlsym(scope, symbol.encode())
        return self.ffi.cast(declaration, address) if address else missing


def _expose_private_scalapack() -> None:
    """A plugin's or an extension module's ScaLAPACK, and its MPI, are hidden from other lookups."""
    paths = re.findall(
        r"(?m) (/.*/[^/]*(?:scalapack|blacs)[^/]*)$", Path("/proc/self/maps").read_text()
    )
    for path in dict.fromkeys(paths):
        with suppress(OSError):  # a mapped file that is no library
            ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_GLOBAL)
