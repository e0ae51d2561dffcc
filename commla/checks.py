"""Checking a public call's arguments, on all ranks together."""

from __future__ import annotations

import operator
import zlib
from collections.abc import Sequence
from numbers import Number
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from commla.algorithms.gather import dealt
from commla.algorithms.planning import require_room
from commla.backend import HOST, Backend
from commla.layout.constructors import default_layout, integers
from commla.layout.grid import GridShape
from commla.layout.layout import Layout, whole
from commla.provenance import Provenance, count_call
from commla.runtime.agreement import Agreement
from commla.runtime.context import Context
from commla.runtime.gpus import connect, on_gpus, placed
from commla.runtime.mpi import Comm
from commla.runtime.options import current_options
from commla.runtime.reservation import refusal
from commla.transfer.view import MatrixView, aliases, allocate
from commla.tuning.inverse import longest_side, step_bytes

AMPLE_BYTES = 64 << 20  # for a step's smallest plan, at any size


def supported_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype in which commla holds values of `dtype`."""
    dtype = np.dtype(dtype)
    if dtype.char in "fdFD":
        return np.dtype(dtype.char)
    if dtype.char == "e":
        return np.dtype(np.float32)
    if dtype.kind in "biu":
        return np.dtype(np.float64)
    raise TypeError(f"dtype must be float32, float64, complex64 or complex128, got {dtype}")


def require_castable(source: DTypeLike, target: DTypeLike) -> None:
    if np.dtype(source).kind == "c" and np.dtype(target).kind != "c":
        raise TypeError(f"cannot store {np.dtype(source)} values as {np.dtype(target)}")


def require_unmasked(name: str, value: object) -> None:
    """NumPy's conversions drop a mask, and so bring out the values under it."""
    items = value if isinstance(value, list | tuple) else (value,)
    if any(isinstance(item, np.ma.MaskedArray) for item in items):
        raise ValueError(f"{name} is a masked array, and commla has no masks: pass its filled()")


def view_of(value: object) -> MatrixView | None:
    provenance = getattr(value, "provenance", None)
    return provenance.view if isinstance(provenance, Provenance) else None


class Call(Agreement):
    """Each method checks one argument, and notes what all ranks must agree on."""

    is_counted = True  # matrices take their names from the calls that are

    def __init__(self, name: str, *arguments: object, comm: Comm | None = None) -> None:
        first = next(filter(None, map(view_of, arguments)), None)
        if first:
            context = first.context
        else:
            context = Context.presumed() if arguments else Context.of(comm, name)
        super().__init__(context, name)
        self.name = name
        context.workspace.copies = 0
        self.backend: Backend = first.backend if first else HOST
        self._uses_gpus = self.backend is not HOST or current_options().device != HOST.device
        if self.backend is not HOST:
            on_gpus(self.context)

    def __enter__(self) -> Call:
        super().__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._uses_gpus:
            self.facts["the device"] = "cuda"
        super().__exit__(kind, error, _)
        if error is not None:
            return
        if self.is_counted:
            count_call(self.context, self.name)
        if self._uses_gpus:  # only now is it sure that all ranks do
            connect(self.context).check_transport()

    def place_on(self, device: str) -> tuple[Context, Backend]:
        """The context and the backend for a result on `device`."""
        context, backend = placed(self.context, device)
        self.facts["device"] = device
        self._uses_gpus |= backend is not HOST
        return context, backend

    def matrix(self, name: str, value: object) -> MatrixView:
        provenance = getattr(value, "provenance", None)
        if not isinstance(provenance, Provenance):
            raise TypeError(
                f"{name} must be a DistMatrix, got {type(value).__name__}; "
                "commla.scatter makes one from an array"
            )
        M = provenance.view
        if M.context is not self.context and M.context.host is not self.context.host:
            raise ValueError(f"{name} is on another communicator than the first matrix")
        if M.backend is not self.backend:
            raise ValueError(
                f"{name} is on {M.backend.device!r} and the first matrix on "
                f"{self.backend.device!r}: move one of them with .to(device)"
            )
        self.facts[name] = provenance
        return M

    def square(self, name: str, value: object) -> MatrixView:
        M = self.matrix(name, value)
        if M.shape[0] != M.shape[1]:
            raise ValueError(f"expected square matrix, but {name} has shape {M.shape}")
        return M

    def shared_array(self, name: str, value: object) -> NDArray[Any]:
        """A host array that every rank holds."""
        require_unmasked(name, value)
        array = np.asarray(value)
        array = np.asarray(array, supported_dtype(array.dtype), order="C")
        if array.ndim not in (1, 2):
            raise ValueError(f"{name} must be a vector or a matrix, got shape {array.shape}")
        checksum = zlib.crc32(array.data) if self.context.size > 1 and array.size else 0
        self.facts[name] = f"a {array.dtype} array of shape {array.shape} and checksum {checksum}"
        return array

    def pivots(self, value: object, n: int) -> NDArray[np.int64]:
        """SciPy's `piv`, for a matrix of order `n`."""
        require_unmasked("piv", value)
        swaps = np.asarray(value)
        valid = swaps.shape == (n,) and (
            n == 0 or (swaps.dtype.kind in "iu" and 0 <= swaps.min() <= swaps.max() < n)
        )
        if not valid:
            raise ValueError(f"piv must be {n} row numbers from 0 to {n - 1}")
        self.shared_array("piv", swaps)
        return swaps.astype(np.int64)

    def replicated(self, array: NDArray[Any]) -> MatrixView:
        """A two-dimensional shared array, as a source that each rank reads from its own copy."""
        layout = whole((array.shape[0], array.shape[1]), range(self.context.size))
        cells = {(0, 0): self.backend.from_host(array)}
        return MatrixView(self.context, self.backend, layout, array.dtype, cells, row_major=True)

    def operand(self, name: str, value: object, *, row_vector: bool = False) -> MatrixView:
        """A DistMatrix, or a shared array dealt out; a vector is a column or a row."""
        if view_of(value):
            return self.matrix(name, value)
        array = self.shared_array(name, value)
        if array.ndim == 1:
            array = array[None] if row_vector else array[:, None]
        return dealt(array, self.context, self.backend)

    def output(
        self, value: object, shape: tuple[int, int], dtype: DTypeLike, name: str = "out"
    ) -> MatrixView:
        M = self.matrix(name, value)
        if M.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, got {M.shape}")
        if dtype is not M.dtype:
            require_castable(dtype, M.dtype)
        if reason := self.facts[name].origin.why_read_only:
            raise ValueError(f"{name} is read-only: {reason}")
        if not M.is_writable():
            raise ValueError(f"{name} is read-only")
        return M

    def scalar(self, name: str, value: Any) -> complex:
        """As a Python number, which leaves the precision to the matrices."""
        if type(value) in (int, float):  # the usual case, which small calls cannot wait for
            self.facts[name] = real = float(value)
            return real
        require_unmasked(name, value)
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            value = value.item()
        if not isinstance(value, Number):
            raise TypeError(f"{name} must be a number, got {value!r}")
        number: Any = value
        self.facts[name] = result = (
            complex(number) if isinstance(number, complex | np.complexfloating) else float(number)
        )
        return result

    def layout(self, value: object, shape: tuple[int, int] | None = None) -> Layout:
        if not isinstance(value, Layout):
            raise TypeError(f"layout must come from block_cyclic or blocked, got {value!r}")
        if shape is not None and value.shape != shape:
            raise ValueError(f"the layout has shape {value.shape}, and the matrix {shape}")
        if value.owners.span > self.context.size:
            raise ValueError(
                f"the layout names rank {value.owners.span - 1}, "
                f"but the communicator has {self.context.size} ranks"
            )
        self.facts["the layout"] = value
        return value

    def new_matrix(
        self,
        shape: object,
        layout: Layout | None,
        dtype: DTypeLike,
        device: str,
        *,
        zeroed: bool = False,
    ) -> MatrixView:
        """Allocate a matrix from a constructor's arguments."""
        m, n = self.facts["the shape"] = integers("shape", shape, 2, least=0)
        dtype = self.facts["dtype"] = supported_dtype(dtype)
        context, backend = self.place_on(device)
        needed, total = m * n * dtype.itemsize, self.context.total_memory
        if backend is HOST and needed > total:  # before the layout's tables grow with the shape
            raise refusal(needed, total, (m, n), "over all ranks")
        layout = default_layout((m, n), self.context.size) if layout is None else layout
        return allocate(context, backend, self.layout(layout, (m, n)), dtype, zeroed=zeroed)

    def grid(self, value: Sequence[int] | None) -> GridShape | None:
        self.facts["grid"] = None
        if value is None:
            return None
        rows, cols, layers = self.facts["grid"] = integers("grid", value, 3, least=1)
        if rows * cols * layers > self.context.size:
            raise ValueError(
                f"grid {value} needs {rows * cols * layers} ranks, "
                f"but the communicator has {self.context.size}"
            )
        return rows, cols, layers

    def root(self, value: int) -> int:
        self.facts["root"] = root = operator.index(value)
        if not 0 <= root < self.context.size:
            raise ValueError(f"root must be a rank below {self.context.size}, got {root}")
        return root

    def flags(self, **flags: object) -> None:
        self.depends_on(**{name: bool(flag) for name, flag in flags.items()})

    def finite(self, *matrices: MatrixView) -> None:
        if not all(M.backend.is_finite(array) for M in matrices for array in M.cells.values()):
            raise ValueError("array must not contain infs or NaNs")

    def apart(
        self, M: MatrixView, *outputs: MatrixView | None, may_coincide: bool = False
    ) -> MatrixView:
        """`M`, or a copy of it if writing to the outputs would change it on this rank."""
        for out in outputs:
            if out and aliases(M, out) and not (may_coincide and M.coincides(out)):
                return self.copy_of(M)
        return M

    def works_in_steps(self, *matrices: MatrixView) -> None:
        """Refuse now what a later step would refuse, when the output is half written."""
        if self.context.memory_limit < AMPLE_BYTES or self.context.workspace.copies:
            longest = max(longest_side(M.layout) for M in matrices)
            dtype = np.result_type(*(M.dtype for M in matrices))
            require_room(self.context, step_bytes(longest, dtype))

    def overwritable(self, M: MatrixView) -> MatrixView:
        return M if M.is_writable() else self.copy_of(M)

    def copy_of(self, M: MatrixView) -> MatrixView:
        require_room(self.context, M.nbytes)
        self.context.workspace.copies += M.nbytes
        return M.copy()
