"""The eigenproblem of D + ρ z z^T, with a diagonal D and ρ >= 0, in which two halves are merged."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError

from commla.backend import blas
from commla.layout.axis import Indices, cut_up
from commla.runtime.context import Context

Vector = NDArray[np.float64]
DOUBLE = np.dtype(np.float64)
NO_CONVERGENCE = "the eigenvalues did not converge"


class Rotation(NamedTuple):
    """Of two columns: x, y = c x + s y, c y - s x."""

    x: int
    y: int
    c: float
    s: float


def deflate(d: Vector, z: Vector, rho: float, epsilon: float) -> tuple[Indices, list[Rotation]]:
    """Drop what is an eigenpair already, or is after a rotation. Changes d and z to suit.

    Returns the indices that are left, along which d rises strictly, and the rotations.
    """
    tolerance = 4 * epsilon * max(abs(d).max(), abs(z).max())
    order = d.argsort(kind="stable")
    kept: list[int] = []
    rotations, poles, weights = [], d.tolist(), z.tolist()
    for y in order[rho * abs(z[order]) > tolerance].tolist():
        if kept:
            x = kept[-1]
            length = math.hypot(weights[x], weights[y])
            c, s, gap = weights[y] / length, -weights[x] / length, poles[y] - poles[x]
            if abs(gap * c * s) <= tolerance:
                rotations.append(Rotation(kept.pop(), y, c, s))
                poles[x], poles[y] = poles[x] + gap * s * s, poles[y] - gap * s * s
                weights[x], weights[y] = 0, length
        kept.append(y)
    d[:], z[:] = poles, weights
    return np.array(kept, np.int64), rotations


class Secular:
    """The eigenpairs after deflation. Making one is collective, and the ranks share the work.

    A root is kept as its distance from the nearest pole, so that its distances from all poles are
    accurate. With the z for which those roots are exact, the vectors are orthogonal: M. Gu and
    S. C. Eisenstat, SIAM J. Matrix Anal. Appl. 16(1), 1995.
    """

    values: Vector

    def __init__(self, context: Context, d: Vector, z: Vector, rho: float, slab: int) -> None:
        self.d, self.dense, k = d, None, len(d)
        if k <= 2:  # for which LAPACK's laed4 gives no distances
            self.values, self.dense = context.from_root(
                np.linalg.eigh(np.diag(d) + rho * np.outer(z, z))
            )
            return
        # Each entry has one writer, so these sums are exact.
        roots, distances, value = np.zeros((2, k)), np.empty(k), np.empty(1)
        info = np.zeros(1, blas.INTEGER)
        for i in range(context.rank, k, context.size):
            blas.call("laed4", DOUBLE, k, i + 1, d, z, distances, rho, value, info)
            near = i + (i + 1 < k and abs(distances[i + 1]) < abs(distances[i]))
            roots[:, i] = d[near], np.nan if info[0] else -distances[near]
        self.poles, self.offsets = context.allreduce(roots, "sum")
        if np.isnan(self.offsets).any():
            raise LinAlgError(NO_CONVERGENCE)
        self.values, exact = self.poles + self.offsets, np.zeros(k)
        share = context.rank * k // context.size, (context.rank + 1) * k // context.size
        for rows in cut_up(*share, max(1, slab // k)):
            # ρ z_j^2 = Π (λ_i - d_j) / Π (d_i - d_j), where the second product leaves out i = j
            gaps = d[rows, None] - d
            np.fill_diagonal(gaps[:, rows], 1)
            ratios = np.subtract.outer(d[rows], self.poles)
            ratios -= self.offsets
            ratios /= gaps
            exact[rows] = np.sqrt(abs(ratios.prod(axis=1)))
        self.z = np.copysign(context.allreduce(exact, "sum"), z)

    def vectors(self, roots: Indices, entries: list[Indices], dtype: Any) -> list[NDArray[Any]]:
        """Some eigenvectors as columns, each array with one list of their entries."""
        if self.dense is not None:
            return [np.asfortranarray(self.dense[np.ix_(x, roots)], dtype) for x in entries]
        rows = self.d - self.poles[roots, None]
        rows -= self.offsets[roots, None]
        np.divide(self.z, rows, out=rows)
        rows *= 1 / np.sqrt(np.vecdot(rows, rows))[:, None]
        return [rows.take(x, axis=1).astype(dtype, copy=False).T for x in entries]
