"""A matrix as a product of triangles and a permutation, whichever factorization made them."""

from __future__ import annotations

from typing import NamedTuple

from commla.algorithms.permute import permute_rows
from commla.algorithms.triangular import Triangle, solve_triangular
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, transfer
from commla.layout.axis import Indices


class Factored(NamedTuple):
    """A[rows][:, cols] is the product of the triangles; None leaves the order as it is."""

    triangles: tuple[Triangle, ...]
    rows: Indices | None = None
    cols: Indices | None = None

    @staticmethod
    def cholesky(L: Shards) -> Factored:
        return Factored((Triangle(L, lower=True), Triangle(L.H, lower=False)))

    @staticmethod
    def lu(LU: Shards, order: Indices) -> Factored:
        return Factored((Triangle(LU, lower=True, unit=True), Triangle(LU, lower=False)), order)

    @property
    def T(self) -> Factored:
        flipped = (Triangle(T.T, not lower, unit) for T, lower, unit in reversed(self.triangles))
        return Factored(tuple(flipped), self.cols, self.rows)

    @property
    def H(self) -> Factored:
        triangles, rows, cols = self.T
        return Factored(tuple(t._replace(T=t.T.conjugate()) for t in triangles), rows, cols)

    def solve(self, B: Shards, X: Shards) -> None:
        """X = A^-1 B. The two share no memory, or are the same matrix."""
        if self.rows is not None:
            permute_rows(B, self.rows, X)
        elif X is not B:
            finish(transfer(Move(B, X)))
        solve_triangular(self.triangles, X)
        if self.cols is not None:
            permute_rows(X, self.cols.argsort(), X)
