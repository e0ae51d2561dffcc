"""A matrix as a product of triangles and a permutation, whichever factorization made them."""

from __future__ import annotations

from typing import NamedTuple

from commla.algorithms.planning import column_slabs, slab_bytes
from commla.algorithms.trsm import Triangle, solve_triangular
from commla.layout.axis import Indices
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView


class Factored(NamedTuple):
    """A[rows][:, cols] is the product of the triangles; None leaves the order as it is."""

    triangles: tuple[Triangle, ...]
    rows: Indices | None = None
    cols: Indices | None = None

    @staticmethod
    def cholesky(L: MatrixView) -> Factored:
        return Factored((Triangle(L, lower=True), Triangle(L.H, lower=False)))

    @staticmethod
    def lu(LU: MatrixView, order: Indices) -> Factored:
        return Factored((Triangle(LU, lower=True, unit=True), Triangle(LU, lower=False)), order)

    @property
    def T(self) -> Factored:
        flipped = (Triangle(T.T, not lower, unit) for T, lower, unit in reversed(self.triangles))
        return Factored(tuple(flipped), self.cols, self.rows)

    @property
    def H(self) -> Factored:
        triangles, rows, cols = self.T
        return Factored(tuple(t._replace(T=t.T.conjugate()) for t in triangles), rows, cols)

    def solve(self, B: MatrixView, X: MatrixView) -> None:
        """X = A^-1 B. The two share no memory, or are the same matrix."""
        if self.rows is not None:
            permute_rows(B, self.rows, X)
        elif X is not B:
            finish(transfer(Move(B, X)))
        solve_triangular(self.triangles, X)
        if self.cols is not None:
            permute_rows(X, self.cols.argsort(), X)


def permute_rows(source: MatrixView, order: Indices, target: MatrixView) -> None:
    """target = source[order]. The two share no memory, or are the same matrix."""
    if target.layout.rows.count == 1:  # every rank has whole columns
        if target is not source:
            finish(transfer(Move(source, target)))
        for array in target.cells.values():
            target.backend.permute_rows(array, order)
        return
    # A column depends on no other, so a copy of a few at a time suffices.
    for cols in column_slabs(source, slab_bytes(source)):
        finish(transfer(Move(source[:, cols].copy().take_rows(order), target[:, cols])))
