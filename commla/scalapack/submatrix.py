"""A caller's local array, offsets and descriptor, and this rank's entries within it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from commla.backend import Array, backend_of
from commla.backend.blas import is_column_major
from commla.checks import require_unmasked
from commla.scalapack.descriptors import Dealing, Descriptor


class Submatrix(NamedTuple):
    """`A(ia:ia+m-1, ja:ja+n-1)`, from the point of view of one place in the grid."""

    descriptor: Descriptor
    top: int  # counted from zero
    left: int
    shape: tuple[int, int]
    place: tuple[int, int]

    @property
    def dealings(self) -> tuple[Dealing, Dealing]:
        rows, cols, _ = self.descriptor
        return rows.part(self.top, self.shape[0]), cols.part(self.left, self.shape[1])

    @property
    def corner(self) -> tuple[int, int] | None:
        """`(ia, ja)`, which mean nothing if the submatrix is empty."""
        return (self.top + 1, self.left + 1) if all(self.shape) else None

    @property
    def local_slices(self) -> tuple[slice, slice]:
        (rows, cols, _), (row, col), (m, n) = self.descriptor, self.place, self.shape
        return (
            slice(rows.held(row, self.top), rows.held(row, self.top + m)),
            slice(cols.held(col, self.left), cols.held(col, self.left + n)),
        )

    @property
    def cell(self) -> tuple[int, int]:
        rows, cols = self.dealings
        row, col = self.place
        return (row - rows.source) % rows.processes, (col - cols.source) % cols.processes

    def view(self, name: str, array: Any, dtype: np.dtype[Any]) -> Array | None:
        """This rank's entries, if it has any, within a flat or a two-dimensional local array."""
        rows, cols = self.local_slices
        if rows.start == rows.stop or cols.start == cols.stop:
            return None
        require_unmasked(name, array)
        xp, lld = backend_of(array).xp, self.descriptor.lld
        if not isinstance(array, xp.ndarray) or array.dtype != dtype:
            given = getattr(array, "dtype", type(array).__name__)
            raise TypeError(f"{name} must be an array of {dtype}, got {given}")
        if array.ndim == 1 and array.flags.c_contiguous:
            if array.size < (needed := lld * cols.stop):
                raise ValueError(f"{name} must have at least {needed} entries, got {array.size}")
            array = array[:needed].reshape(cols.stop, lld).T
        if array.ndim != 2 or array.shape[0] < rows.stop or array.shape[1] < cols.stop:
            raise ValueError(
                f"{name} must be flat and contiguous, or have at least {rows.stop} rows and "
                f"{cols.stop} columns, got shape {array.shape}"
            )
        view = array[rows, cols]
        if not (is_column_major(view) or is_column_major(view.T)):
            raise ValueError(f"{name} must be in Fortran or C order, got strides {array.strides}")
        return view
