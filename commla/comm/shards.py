"""One rank's cells of a distributed matrix: what transfers and algorithms work on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from commla.backend import HOST, Array, Backend
from commla.comm.context import Context
from commla.layout.axis import Axis, Indices
from commla.layout.layout import Layout
from commla.layout.overlap import common_indices
from commla.layout.owners import Cell

T = TypeVar("T")


@dataclass(slots=True, eq=False, repr=False)
class Shards:
    """Transposes, conjugates and slices are views, and nothing here communicates."""

    context: Context
    backend: Backend
    layout: Layout
    dtype: np.dtype[Any]
    cells: dict[Cell, Array]
    row_major: bool = False  # the same on all ranks; it sets the order of entries on the wire
    conj: bool = False  # the matrix is the conjugate of what the arrays hold

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.shape

    @property
    def local(self) -> Array:
        """The array of a rank that has exactly one, as on a grid."""
        (array,) = self.cells.values()
        return array

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.cells.values())

    @property
    def signature(self) -> tuple[object, ...]:
        return (
            self.layout.signature,
            self.dtype.char,
            self.backend.device,
            self.row_major,
            self.conj,
        )

    def holding(self, layout: Layout, cells: dict[Cell, Array]) -> Shards:
        return Shards(
            self.context, self.backend, layout, self.dtype, cells, self.row_major, self.conj
        )

    @property
    def T(self) -> Shards:
        cells = {(j, i): array.T for (i, j), array in self.cells.items()}
        layout, row_major = self.layout.T, not self.row_major
        return Shards(self.context, self.backend, layout, self.dtype, cells, row_major, self.conj)

    @property
    def H(self) -> Shards:
        return self.T.conjugate()

    def conjugate(self) -> Shards:
        view = self.holding(self.layout, self.cells)
        view.conj = self.dtype.kind == "c" and not self.conj
        return view

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Shards:
        rows, cols = key if isinstance(key, tuple) else (key, slice(None))
        m, n = self.layout.shape
        (top, bottom, _), (left, right, _) = rows.indices(m), cols.indices(n)
        layout, row_slices, col_slices = self.layout.sliced(top, bottom, left, right)
        cells = {}
        for cell, array in self.cells.items():
            cells[cell] = array[row_slices[cell[0]], col_slices[cell[1]]]
        return Shards(
            self.context, self.backend, layout, self.dtype, cells, self.row_major, self.conj
        )

    def with_rows(self, rows: Axis) -> Shards:
        """The same arrays, with their rows numbered by another axis."""
        return self.holding(Layout(rows, self.layout.cols, self.layout.owners), self.cells)

    def take_rows(self, order: Indices) -> Shards:
        """`self[order]`, as the source or the target of a transfer."""
        return self.with_rows(self.layout.rows.take(order))

    def blocks(self) -> Iterator[tuple[Indices, Indices, Array]]:
        """Each local array that isn't empty, after its global rows and columns."""
        for (i, j), array in self.cells.items():
            if array.size:
                yield self.layout.rows.indices(i), self.layout.cols.indices(j), array

    def diagonal_entries(self) -> Iterator[tuple[Array, Indices, Indices, Indices]]:
        """Each local array, where the diagonal crosses it, and those entries' global indices."""
        for (i, j), array in self.cells.items():
            if array.size:
                yield array, *common_indices(self.layout.rows, i, self.layout.cols, j)

    def new(
        self,
        layout: Layout | None = None,
        dtype: np.dtype[Any] | None = None,
        *,
        row_major: bool = False,
        zeroed: bool = False,
        padded: bool = False,
    ) -> Shards:
        """Another matrix on the same ranks and device."""
        return allocate(
            self.context,
            self.backend,
            layout or self.layout,
            self.dtype if dtype is None else dtype,
            row_major=row_major,
            zeroed=zeroed,
            padded=padded,
        )

    def copy(self, row_major: bool | None = None) -> Shards:
        """The same arrays in new memory, in their order or in another."""
        order, backend = self.row_major if row_major is None else row_major, self.backend
        cells = {}
        for cell, array in self.cells.items():
            cells[cell] = backend.allocate(array.shape, self.dtype, row_major=order)
            backend.copy(array, cells[cell])
        return Shards(self.context, backend, self.layout, self.dtype, cells, order, self.conj)

    def scale(self, factor: complex) -> None:
        for array in self.cells.values():
            self.backend.scale(array, factor.conjugate() if self.conj else factor)

    def coincides(self, other: Shards) -> bool:
        """Whether each entry of one is, on this rank, the same entry of the other."""
        return self.signature == other.signature and all(
            self.backend.same(array, other.cells[cell]) for cell, array in self.cells.items()
        )

    def is_writable(self) -> bool:
        return all(map(self.backend.is_writable, self.cells.values()))

    def __repr__(self) -> str:
        views = "row-major " * self.row_major + "conjugated " * self.conj
        place = "" if self.backend.device == "cpu" else f" on {self.backend.device!r}"
        return f"a {views}{self.dtype} matrix of shape {self.shape} in {self.layout}{place}"


def allocate(
    context: Context,
    backend: Backend,
    layout: Layout,
    dtype: np.dtype[Any],
    *,
    row_major: bool = False,
    zeroed: bool = False,
    padded: bool = False,
) -> Shards:
    shapes = {cell: layout.cell_shape(cell) for cell in layout.owners.cells(context.rank)}
    nbytes = sum([m * n for m, n in shapes.values()]) * dtype.itemsize
    cells = _promised(
        context,
        backend,
        nbytes,
        layout.shape,
        lambda: {
            cell: backend.allocate(shape, dtype, row_major=row_major, zeroed=zeroed, padded=padded)
            for cell, shape in shapes.items()
        },
    )
    return Shards(context, backend, layout, dtype, cells, row_major)


def try_workspace(context: Context, backend: Backend, nbytes: int) -> None:
    _promised(context, backend, nbytes, None, lambda: backend.try_out(nbytes))


def _promised(
    context: Context,
    backend: Backend,
    nbytes: int,
    shape: tuple[int, int] | None,
    take: Callable[[], T],
) -> T:
    if backend is not HOST:  # a GPU itself refuses what it cannot hold
        return take()
    promises = context.promises
    promises.nbytes += nbytes
    promises.shape = shape or promises.shape
    try:
        return take()
    except (MemoryError, OSError):
        raise promises.broken(promises.nbytes - nbytes) from None
