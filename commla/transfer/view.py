"""One rank's cells of a distributed matrix: what transfers and algorithms work on.

Compiled, so that a slice costs about as much as NumPy's own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import cython
import numpy as np
from cython import bint, cclass, declare

from commla.backend import HOST, Array, Backend
from commla.layout.axis import Axis, Indices
from commla.layout.layout import Cell, Layout
from commla.runtime.context import Context
from commla.runtime.gpus import placed


@cython.final
@cython.freelist(16)
@cclass
class MatrixView:
    """Transposes, conjugates and slices are views, and nothing here communicates."""

    context: Context = declare(object, visibility="readonly")
    backend: Backend = declare(object, visibility="readonly")
    layout: Layout = declare(object, visibility="readonly")
    dtype: np.dtype[Any] = declare(object, visibility="readonly")
    cells: dict[Cell, Array] = declare(dict, visibility="readonly")
    row_major: bool = declare(
        bint, visibility="readonly"
    )  # on all ranks; entries travel in this order
    conj: bool = declare(bint, visibility="readonly")  # the matrix is the conjugate of the arrays

    def __init__(
        self,
        context: Context,
        backend: Backend,
        layout: Layout,
        dtype: np.dtype[Any],
        cells: dict[Cell, Array],
        row_major: bint = False,
        conj: bint = False,
    ) -> None:
        self.context, self.backend, self.layout, self.dtype = context, backend, layout, dtype
        self.cells, self.row_major, self.conj = cells, row_major, conj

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

    @cython.ccall
    def holding(self, layout: Layout, cells: dict[Cell, Array]) -> MatrixView:
        view: MatrixView = MatrixView.__new__(MatrixView)
        view.context, view.backend, view.dtype = self.context, self.backend, self.dtype
        view.layout, view.cells, view.row_major, view.conj = (
            layout,
            cells,
            self.row_major,
            self.conj,
        )
        return view

    @property
    def T(self) -> MatrixView:
        view = self.holding(self.layout.T, {(j, i): a.T for (i, j), a in self.cells.items()})
        view.row_major = not self.row_major
        return view

    @property
    def H(self) -> MatrixView:
        return self.T.conjugate()

    def conjugate(self) -> MatrixView:
        view = self.holding(self.layout, self.cells)
        view.conj = self.dtype.kind == "c" and not self.conj
        return view

    def __getitem__(self, key: slice | tuple[slice, slice]) -> MatrixView:
        down, across = key if isinstance(key, tuple) else (key, slice(None))
        layout, (m, n) = self.layout, self.layout.shape
        (top, bottom, _), (left, right, _) = down.indices(m), across.indices(n)
        rows, cols = layout.rows, layout.cols
        cells = {
            cell: array[
                rows.local_slice(cell[0], top, bottom), cols.local_slice(cell[1], left, right)
            ]
            for cell, array in self.cells.items()
        }
        return self.holding(
            Layout(rows.sliced(top, bottom), cols.sliced(left, right), layout.owners), cells
        )

    def with_rows(self, rows: Axis) -> MatrixView:
        """The same arrays, with their rows numbered by another axis."""
        return self.holding(Layout(rows, self.layout.cols, self.layout.owners), self.cells)

    def take_rows(self, order: Indices) -> MatrixView:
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
                yield array, *self.layout.rows.common_indices(i, self.layout.cols, j)

    def new(
        self,
        layout: Layout | None = None,
        dtype: np.dtype[Any] | None = None,
        *,
        row_major: bint = False,
        zeroed: bint = False,
        padded: bint = False,
    ) -> MatrixView:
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

    def temporary(self, layout: Layout, dtype: Any = None) -> MatrixView:
        """Another matrix in this order, for the present call alone."""
        view = self.holding(layout, {})
        view.dtype, view.conj = self.dtype if dtype is None else dtype, False
        for cell in layout.owners.cells(self.context.rank):
            view.cells[cell] = view.panel(*layout.cell_shape(cell))
        return view

    def panel(self, height: int, width: int) -> Array:
        """A local array like this matrix's, for the present call alone."""
        workspace = self.context.workspace
        return workspace.temporary(self.backend, (height, width), self.dtype, self.row_major)

    def copy(self, *, temporary: bint = False) -> MatrixView:
        """The same arrays in other memory."""
        cells, backend = {}, self.backend
        for cell, array in self.cells.items():
            if temporary:
                cells[cell] = self.panel(*array.shape)
            else:
                cells[cell] = backend.allocate(array.shape, self.dtype, row_major=self.row_major)
            backend.copy(array, cells[cell])
        return self.holding(self.layout, cells)

    def scale(self, factor: Any) -> None:
        for array in self.cells.values():
            self.backend.scale(array, factor.conjugate() if self.conj else factor)

    def coincides(self, other: MatrixView) -> bool:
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
    row_major: bint = False,
    zeroed: bint = False,
    padded: bint = False,
) -> MatrixView:
    shapes = {cell: layout.cell_shape(cell) for cell in layout.owners.cells(context.rank)}
    nbytes = sum([m * n for m, n in shapes.values()]) * dtype.itemsize
    granted = _promise(context, backend, nbytes, layout.shape)
    try:
        cells = {
            cell: backend.allocate(shape, dtype, row_major=row_major, zeroed=zeroed, padded=padded)
            for cell, shape in shapes.items()
        }
    except MemoryError:
        if backend is not HOST:
            raise
        raise context.reservation.broken(granted) from None
    return MatrixView(context, backend, layout, dtype, cells, row_major)


def try_workspace(context: Context, backend: Backend, nbytes: int) -> None:
    granted = _promise(context, backend, nbytes, None)
    try:
        backend.try_out(nbytes)
    except (MemoryError, OSError):
        if backend is not HOST:
            raise
        raise context.reservation.broken(granted) from None


def _promise(context: Context, backend: Backend, nbytes: int, shape: tuple[int, int] | None) -> int:
    """Returns what had been granted before. A GPU itself refuses what it cannot hold."""
    promises = context.reservation
    granted = promises.nbytes
    if backend is HOST:
        promises.nbytes += nbytes
        promises.shape = shape or promises.shape
    return granted


def sharing_memory(matrices: Sequence[MatrixView]) -> Iterator[tuple[int, int]]:
    """Pairs `i < j` of matrices that share memory on this rank, perhaps more than once each."""
    spans = [
        (*M.backend.address_range(array), number, array)
        for number, M in enumerate(matrices)
        for array in M.cells.values()
        if array.size
    ]
    spans.sort(key=lambda span: span[0])
    reaching = spans[:0]  # the earlier arrays whose addresses reach up to this one
    for span in spans:
        start, _, number, array = span
        reaching = [earlier for earlier in reaching if earlier[1] > start]
        for _, _, other, earlier_array in reaching:
            if other != number and matrices[number].backend.aliases(array, earlier_array):
                yield min(number, other), max(number, other)
        reaching.append(span)


def aliases(one: MatrixView, other: MatrixView) -> bool:
    if len(one.cells) == len(other.cells) == 1:  # the usual case, which small calls cannot wait for
        return one.backend.aliases(one.local, other.local)
    return any(sharing_memory([one, other]))


def moved(M: MatrixView, device: Any) -> MatrixView:
    """Local. The matrix on a device: itself, if it is there already."""
    if M.backend.device == device:
        return M
    context, backend = placed(M.context, device)
    move = M.backend.to_host if backend is HOST else backend.from_host
    cells = {cell: move(array) for cell, array in M.cells.items()}
    return MatrixView(context, backend, M.layout, M.dtype, cells, M.row_major, M.conj)
