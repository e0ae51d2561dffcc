"""Array descriptors, the layouts that they describe, and a rank's entries of a submatrix."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.backend import Array, backend_of
from commla.backend.blas import is_column_major
from commla.checks import require_unmasked
from commla.layout.axis import Axis
from commla.layout.layout import Layout, Owners
from commla.scalapack.blacs import ProcessGrid, grid_of
from commla.scalapack.indices import numroc

ENTRIES = {  # by the descriptor's type
    1: ("dtype", "ctxt", "m", "n", "mb", "nb", "rsrc", "csrc", "lld"),
    2: ("dtype", "ctxt", "m", "n", "imb", "inb", "mb", "nb", "rsrc", "csrc", "lld"),
}


class IllegalEntry(ValueError):
    def __init__(self, number: int, problem: str) -> None:
        super().__init__(problem)
        self.number = number  # counted from one


class Dealing(NamedTuple):
    """How rows, or columns, are dealt out: a first block to `source`, then the rest in turn."""

    extent: int
    first: int
    block: int
    source: int
    processes: int

    def held(self, process: int, stop: int) -> int:
        """How many of the indices before `stop` a process holds."""
        rest = numroc(
            max(0, stop - self.first), self.block, process, self.source + 1, self.processes
        )
        return rest + (min(stop, self.first) if process == self.source else 0)

    def part(self, start: int, extent: int) -> Dealing:
        """The dealing of `extent` indices from `start` on."""
        if start < self.first:
            return self._replace(extent=extent, first=self.first - start)
        blocks, within = divmod(start - self.first, self.block)
        source = (self.source + 1 + blocks) % self.processes
        return self._replace(extent=extent, first=self.block - within, source=source)

    @property
    def axis(self) -> Axis:
        """Its part 0 is the source's, as in the layouts that factorizations work in."""
        inner = np.arange(self.first, self.extent, self.block)
        lengths = np.diff(inner, prepend=0, append=self.extent)
        return Axis(lengths, np.arange(len(lengths)) % self.processes, self.processes)


class Descriptor(NamedTuple):
    rows: Dealing
    cols: Dealing
    lld: int


def descinit(
    m: int, n: int, mb: int, nb: int, irsrc: int, icsrc: int, ictxt: int, lld: int
) -> NDArray[np.intc]:
    """The descriptor of a block-cyclic matrix. It is local, and checks only within the grid."""
    entries = [1, *map(operator.index, (ictxt, m, n, mb, nb, irsrc, icsrc, lld))]
    if grid := grid_of(ictxt):
        read_descriptor(entries, grid)
    return np.array(entries, np.intc)


def read_descriptor(entries: Sequence[int], grid: ProcessGrid) -> Descriptor:
    """Raises IllegalEntry for the first entry that makes no sense on this rank."""
    if (names := ENTRIES.get(entries[0])) is None:
        raise IllegalEntry(1, f"the type must be 1 or 2, got {entries[0]}")
    if len(entries) < len(names):
        raise IllegalEntry(1, f"type {entries[0]} has {len(names)} entries, got {len(entries)}")
    d = dict(zip(names, entries, strict=False))

    def require(name: str, least: int, most: int | None = None) -> None:
        if d[name] < least or (most is not None and d[name] > most):
            allowed = f"at least {least}" if most is None else f"from {least} to {most}"
            raise IllegalEntry(names.index(name) + 1, f"{name} must be {allowed}, got {d[name]}")

    for name in names[2:-3]:
        require(name, 1 if name.endswith("b") else 0)
    require("rsrc", 0, grid.shape[0] - 1)
    require("csrc", 0, grid.shape[1] - 1)
    rows = Dealing(d["m"], d.get("imb", d["mb"]), d["mb"], d["rsrc"], grid.shape[0])
    cols = Dealing(d["n"], d.get("inb", d["nb"]), d["nb"], d["csrc"], grid.shape[1])
    has_columns = cols.held(grid.place[1], cols.extent) > 0
    require("lld", max(1, has_columns * rows.held(grid.place[0], rows.extent)))
    return Descriptor(rows, cols, d["lld"])


@lru_cache(maxsize=16)
def dealt_layout(rows: Dealing, cols: Dealing, ranks: Sequence[int]) -> Layout:
    """The layout on a grid whose places, row by row, are taken by `ranks`."""
    table = np.reshape(ranks, (rows.processes, cols.processes))
    owners = Owners(np.roll(table, (-rows.source, -cols.source), axis=(0, 1)))
    return Layout(rows.axis, cols.axis, owners)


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
