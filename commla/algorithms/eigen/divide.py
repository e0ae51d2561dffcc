"""The eigenpairs of a real tridiagonal matrix, by divide and conquer on the host.

Each rank solves a leaf. From then on it holds whole rows of the eigenvectors, so a merge's
rotations and products are local, and only vectors travel.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError

from commla.algorithms.eigen.secular import NO_CONVERGENCE, Secular, Vector, deflate
from commla.backend import HOST, blas
from commla.layout.axis import Axis, Indices, cut_up
from commla.layout.constructors import block_cyclic
from commla.layout.layout import whole
from commla.runtime.context import Context
from commla.runtime.profile import phase
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView, allocate
from commla.tuning.eigen import ROW_BLOCK

Selection = Callable[[Vector], slice]
"""Which of the rising eigenvalues are wanted."""


@phase("divide and conquer")
def tridiagonal_eigenpairs(
    context: Context, d: Vector, e: Vector, dtype: np.dtype[Any], select: Selection, slab: int
) -> tuple[Vector, MatrixView]:
    """The wanted values, rising, and their vectors as the source of a transfer."""
    n, d = len(d), d.copy()
    edges = Axis.even(n, max(2, min(context.size, n // 2))).edges.tolist()
    for edge in edges[1:-1]:  # T = diag(T1, T2) + |e| u u^T, where u is 1 and ±1 beside the edge
        d[edge - 1 : edge + 1] -= abs(e[edge - 1])
    Z = allocate(
        context, HOST, block_cyclic((n, n), ROW_BLOCK, (context.size, 1)), dtype, zeroed=True
    )
    values = _solve_leaves(d, e, edges, Z)

    def merged(edges: list[int], select: Selection) -> int:
        """Leaves the wanted pairs at the start of their columns, and returns how many there are."""
        half = len(edges) // 2
        for part in edges[: half + 1], edges[half:]:
            if len(part) > 2:
                merged(part, lambda _: slice(None))
        both, edge = slice(edges[0], edges[-1]), edges[half]
        return _merge(Z[both, both], values[both], edge - both.start, e[edge - 1], select, slab)

    count = merged(edges, select)
    order = values[:count].argsort(kind="stable")
    return values[order], Z[:, :count].T.take_rows(order).T


def _solve_leaves(d: Vector, e: Vector, edges: list[int], Z: MatrixView) -> Vector:
    """Fill in Z's diagonal blocks. Returns their eigenvalues."""
    context, values, moves = Z.context, np.zeros(len(d)), []
    for number, (start, stop) in enumerate(pairwise(edges)):
        leaf, solver, cells = slice(start, stop), number % context.size, {}
        if solver == context.rank:
            values[leaf], cells[0, 0] = _stedc(d[leaf], e[start : stop - 1], Z.dtype)
        source = Z.holding(whole((stop - start, stop - start), (solver,)), cells)
        moves.append(Move(source, Z[leaf, leaf]))
    finish(transfer(*moves))
    if np.isnan(values := context.allreduce(values, "sum")).any():
        raise LinAlgError(NO_CONVERGENCE)
    return values


def _stedc(d: Vector, e: Vector, dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """LAPACK's own divide and conquer. If it fails, the values are NaNs."""
    n, values, info = len(d), d.astype(dtype), np.zeros(1, blas.INTEGER)
    Z, work = np.empty((n, n), dtype, "F"), np.empty(1 + 4 * n + n * n, dtype)
    integers = np.empty(3 + 5 * n, blas.INTEGER)
    workspace = work, len(work), integers, len(integers)
    blas.call("stedc", dtype, b"I", n, values, e.astype(dtype), Z, *workspace, info)
    return values * np.nan if info[0] else values, Z


def _merge(Z: MatrixView, d: Vector, edge: int, link: float, select: Selection, slab: int) -> int:
    """Z = Z U, where U diagonalizes D + ρ z z^T and z = Z^T u. Z starts as two diagonal blocks."""
    ((part, _),), vectors = Z.cells, Z.local
    z, split = np.zeros(len(d)), Z.layout.rows.below(part, edge)
    if Z.layout.rows.part_at(edge - 1) == part:
        z[:edge] = vectors[split - 1, :edge]
    if Z.layout.rows.part_at(edge) == part:
        z[edge:] = vectors[split, edge:] if link >= 0 else -vectors[split, edge:]
    z, rho = Z.context.allreduce(z, "sum") * 0.5**0.5, 2 * abs(float(link))
    kept, rotations = deflate(d, z, rho, float(np.finfo(Z.dtype).eps))
    # A column is zero in one half of the rows, unless it has been rotated with one of the other.
    reaches = np.array([np.arange(len(d)) < edge, np.arange(len(d)) >= edge])
    for x, y, c, s in rotations:
        if len(vectors):
            blas.call("rot", Z.dtype, len(vectors), vectors[:, x], 1, vectors[:, y], 1, c, s)
        reaches[:, y] |= reaches[:, x]
    secular = Secular(Z.context, d[kept], z[kept], rho, slab)
    d[kept] = secular.values
    order = d.argsort(kind="stable")
    is_wanted = np.zeros(len(d), bool)
    is_wanted[order[select(d[order])]] = True
    roots = np.flatnonzero(is_wanted[kept])
    is_wanted[kept] = False
    ready = np.flatnonzero(is_wanted)
    count = len(roots) + len(ready)
    d[:count] = np.concatenate([secular.values[roots], d[ready]])

    halves, entries = (vectors[:split], vectors[split:]), [*map(np.flatnonzero, reaches[:, kept])]
    old = [_columns(half, kept[these]) for half, these in zip(halves, entries, strict=True)]
    vectors[:, len(roots) : count] = _columns(vectors, ready)
    for these in cut_up(0, len(roots) if len(vectors) else 0, max(1, slab // max(1, len(kept)))):
        for half, factor, U in zip(
            halves, old, secular.vectors(roots[these], entries, Z.dtype), strict=True
        ):
            HOST.gemm(factor, U, half[:, these], 1, 0)
    return count


def _columns(array: NDArray[Any], indices: Indices) -> NDArray[Any]:
    """A column-major copy."""
    return array.T[indices].T
