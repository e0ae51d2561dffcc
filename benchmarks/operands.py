"""The input matrices, made without commla so that they can judge its results."""

from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from benchmarks.cases import Case, Cyclic, Operand
from benchmarks.probes import Array, Matrix

STRIP_ENTRIES = 1 << 15
DIAGONAL = 2
COLLIDING, PADDING = 128, 8  # a leading dimension that is a multiple of the first gets the second
GRADING, GRADING_FLOOR = 0.7, 1e-4


@dataclass(frozen=True)
class Part:
    """One rank's part of a view, which starts at `corner` of a block-cyclic matrix."""

    shape: tuple[int, int]
    corner: tuple[int, int]
    layout: Cyclic
    rows: Array  # of `local`, counted within the view
    cols: Array
    storage: Array  # the local array of the whole matrix
    lld: int  # its leading dimension, for a descriptor

    @property
    def whole_shape(self) -> tuple[int, int]:
        return self.corner[0] + self.shape[0], self.corner[1] + self.shape[1]

    @property
    def local(self) -> Array:
        height, width = self.storage.shape
        return self.storage[height - len(self.rows) :, width - len(self.cols) :]

    def as_matrix(self, comm: MPI.Comm) -> Matrix:
        return Matrix(self.shape, self.storage.dtype, [(self.rows, self.cols, self.local)], comm)


class Operands:
    """A case's inputs, and the `parts` that a library gets: copies of those it may overwrite."""

    def __init__(self, case: Case, comm: MPI.Comm) -> None:
        self.case, self.comm = case, comm
        self.operation, self.problem = case.operation, case.problem
        self.inputs, self.parts = [], []
        operands = self.operation.operands(self.problem)
        for number, operand in enumerate(operands, 1):
            layout = (
                case.destination if case.destination and number == len(operands) else case.layout
            )
            corner = (case.offset * number, case.offset * (number + 1))
            part = self._allocate(operand.shape, corner, layout)
            _fill(part, operand, seed=number)
            self.inputs.append(part)
            if operand.written:
                part = self._allocate(operand.shape, corner, layout)
            self.parts.append(part)

    def restore(self) -> None:
        """Comes before each call, the first one too."""
        for part, original in zip(self.parts, self.inputs, strict=True):
            if part is not original:
                np.copyto(part.storage, original.storage)

    def _allocate(self, shape: tuple[int, int], corner: tuple[int, int], layout: Cyclic) -> Part:
        place = divmod(self.comm.rank, layout.grid[1])
        rows, cols = (
            np.flatnonzero(np.arange(start + extent) // layout.block % count == mine) - start
            for extent, start, count, mine in zip(shape, corner, layout.grid, place, strict=True)
        )
        # A rank can hold a power of two of the rows although the matrix has none.
        lld = len(rows) if len(rows) % COLLIDING else len(rows) + PADDING
        storage = np.zeros((lld, len(cols)), self.problem.dtype, order=self.case.order)[: len(rows)]
        return Part(shape, corner, layout, rows[rows >= 0], cols[cols >= 0], storage, lld)


def _fill(part: Part, operand: Operand, seed: int) -> None:
    """Outputs hold noise too, so that a skipped write shows."""
    local, (m, n) = part.local, part.shape
    random = np.random.default_rng(seed)
    for component in (local.real, local.imag) if np.iscomplexobj(local) else (local,):
        u, v = random.uniform(1e3, 2e3, m)[part.rows], random.uniform(1e3, 2e3, n)[part.cols]
        if component.strides[0] < component.strides[1]:
            _fill_with_noise(component.T, v, u, scale=n**-0.5)
        else:
            _fill_with_noise(component, u, v, scale=n**-0.5)
    _, i, j = np.intersect1d(part.rows, part.cols, assume_unique=True, return_indices=True)
    match operand.kind:
        case "dominant":
            local[i, j] = DIAGONAL + local[i, j].real
        case "graded":
            local *= np.maximum(GRADING ** np.minimum(part.cols, 100), GRADING_FLOOR)
        case "rank one":
            np.multiply.outer(
                random.random(m)[part.rows], random.random(n)[part.cols] / n, out=local
            )
            local[i, j] += DIAGONAL


def _fill_with_noise(array: Array, u: Array, v: Array, scale: float) -> None:
    """The fraction of u[i] v[j] behaves as a random entry, yet is the same in any layout."""
    height = max(1, STRIP_ENTRIES // max(1, len(v)))
    for start in range(0, len(u), height):
        strip = np.multiply.outer(u[start : start + height], v)
        strip -= np.rint(strip)
        np.multiply(strip, scale, out=array[start : start + height])
