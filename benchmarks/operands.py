"""The input matrices, made without commla so that they can judge its results."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from benchmarks.cases import Case, Cyclic

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

STRIP_ENTRIES = 1 << 16


@dataclass(frozen=True)
class Part:
    """One rank's part of a block-cyclic matrix, with its global row and column indices."""

    shape: tuple[int, int]
    layout: Cyclic
    rows: Indices
    cols: Indices
    local: Array

    def copy(self) -> "Part":
        return replace(self, local=self.local.copy(order="F"))

    def strips(self) -> Iterator[tuple[Indices, Array]]:
        """A few columns at a time, so that temporaries stay in cache."""
        width = max(1, STRIP_ENTRIES // max(1, len(self.rows)))
        for start in range(0, len(self.cols), width):
            yield self.cols[start : start + width], self.local[:, start : start + width]


def operands(case: Case, layout: Cyclic, rank: int) -> list[Part]:
    """The case's matrices in argument order. Outputs hold noise, so a skipped write shows."""
    match case.operation, case.size:
        case "matmul", (m, n, k):
            shapes = [(m, k), (k, n), (m, n)]
        case "matmul_t", (m, n, k):
            shapes = [(k, m), (k, n), (m, n)]
        case "cholesky" | "lu", (n,):
            shapes = [(n, n)]
        case "redistribute" | "transpose", (n,):
            shapes = [(n, n), (n, n)]
        case _:
            n, k = case.size
            shapes = [(n, n), (n, k)]
    layouts = [layout] * (len(shapes) - 1) + [case.target or layout]
    parts = [_allocate(*pair, rank) for pair in zip(shapes, layouts, strict=True)]
    definite = case.operation in ("cholesky", "cho_solve", "solve_triangular")
    for seed, part in enumerate(parts):
        _fill(part, seed, definite=definite and seed == 0)
    return parts


def _allocate(shape: tuple[int, int], layout: Cyclic, rank: int) -> Part:
    rows, cols = (
        np.flatnonzero(np.arange(extent) // layout.block % count == coordinate)
        for extent, count, coordinate in zip(
            shape, layout.grid, divmod(rank, layout.grid[1]), strict=True
        )
    )
    return Part(shape, layout, rows, cols, np.empty((len(rows), len(cols)), order="F"))


def _fill(part: Part, seed: int, definite: bool) -> None:
    # The fraction of u[i] v[j] behaves as a random entry, yet is cheap and the same in any layout.
    random = np.random.default_rng(seed)
    u = random.uniform(1e3, 2e3, part.shape[0])
    v = u if definite else random.uniform(1e3, 2e3, part.shape[1])
    local_u = u[part.rows, None]
    for cols, strip in part.strips():
        np.multiply(local_u, v[cols], out=strip)
        strip -= np.rint(strip)
    if definite:
        _, i, j = np.intersect1d(part.rows, part.cols, return_indices=True)
        part.local[i, j] += part.shape[0]
