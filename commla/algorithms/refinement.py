"""Iterative refinement, with each correction chosen to leave the least residual (GCR).

Plain refinement needs factors that err by less than 1 / cond(A), which TF32 factors of a large
matrix seldom do. This spends a step on each direction in which they err by more.

For a matrix that is said to be positive definite, the corrections are conjugate instead (CG). Their
steps then test that claim, which rounded factors cannot: while every z^H A z is positive, the
residual's part along a negative eigenvector cannot shrink, so a random column cannot converge.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.condition import probe
from commla.algorithms.planning import allocating, require_room, room
from commla.algorithms.reductions import column_products, over_columns
from commla.layout.constructors import default_layout
from commla.runtime.profile import phase
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView

Operator = Callable[[MatrixView, MatrixView], None]
"""Writes the image of its first argument to its second."""

MAX_ITERATIONS = 40
MAX_DIRECTIONS = 10  # kept at once, each in two matrices
OTHER_MATRICES = 5  # B, X, R, R in single precision, and a temporary


class Outcome(NamedTuple):
    iterations: int
    backward_error: float | None  # None if it did not converge
    condition: float  # a lower bound


class Refinement:
    """Each column is refined by itself. A further, random one probes the matrix's condition."""

    @np.errstate(all="ignore")
    def __init__(
        self, B: MatrixView, dtype: np.dtype[Any], single: np.dtype[Any], definite: bool
    ) -> None:
        (n, k), context = B.shape, B.context
        self.definite, self.shows_indefinite = definite, False
        layout = default_layout((n, k + 1), context.size)
        nbytes = layout.largest_cell * dtype.itemsize
        require_room(context, (OTHER_MATRICES + 2) * nbytes)
        # Half of the room stays for the factorization, the solves and the products.
        matrices = room(context) // 2 // nbytes
        self.depth = max(1, min(MAX_DIRECTIONS, (matrices - OTHER_MATRICES) // 2))
        self.workspace_bytes = (OTHER_MATRICES + 2 * self.depth) * nbytes
        with allocating(context, layout, self.workspace_bytes - 3 * nbytes, B.backend):
            self.B, self.X = B.new(layout, dtype), B.new(layout, dtype, zeroed=True)
            self.low = B.new(layout, single)
        finish(transfer(Move(B, self.B[:, :k])))
        for rows, _, column in self.B[:, k:].blocks():
            column[...] = B.backend.from_host(probe(n)[rows])
        # Columns of about one cannot overflow when they are squared.
        exponents = np.frexp(over_columns(self.B, abs, "max"))[1]
        self.sizes = 2.0 ** exponents.clip(-1000, 1000)
        self.B.local[...] *= self._mine(1 / self.sizes)

    @phase("refinement")
    @np.errstate(all="ignore")
    def run(self, multiply: Operator, solve: Operator, norm: float) -> Outcome:
        """Solve for a matrix that has this 1-norm, and that `solve` inverts roughly."""
        B, X, R = self.B, self.X, self.B.copy()
        epsilon, b_norms = float(np.finfo(B.dtype).eps), _one_norms(B)

        def backward_errors() -> NDArray[Any]:
            return _ratio(_one_norms(R), norm * _one_norms(X) + b_norms)

        iterations, previous, error = 0, math.inf, 1.0
        while epsilon < error < previous / 2 and iterations < MAX_ITERATIONS:
            directions: list[tuple[MatrixView, MatrixView]] = []
            for _ in range(self.depth):
                if not (active := backward_errors() > epsilon / 2).any():
                    break
                directions.append(self._step(R, active, directions, multiply, solve))
                if self.shows_indefinite:
                    return Outcome(iterations + len(directions), None, 0)
            iterations += len(directions)
            # The steps' residual drifts from the true one, by which alone a solution is judged.
            multiply(X, R)
            R.local[...] = B.local - R.local
            previous, error = error, float(backward_errors().max())
        # Where rounding in the residual stops the progress, LAPACK's dsgesv has this bound.
        converged = error <= math.sqrt(B.shape[0]) * epsilon
        condition = norm * float(_one_norms(X)[-1] / b_norms[-1])
        return Outcome(iterations, error if converged else None, condition)

    def _step(
        self,
        R: MatrixView,
        active: NDArray[np.bool_],
        directions: list[tuple[MatrixView, MatrixView]],
        multiply: Operator,
        solve: Operator,
    ) -> tuple[MatrixView, MatrixView]:
        """Correct the `active` columns along Z, with Q = A Z.

        The Zs are orthonormal in the inner product of A if it is definite, and else of A^H A.
        """
        Z, Q = R.new(), R.new()
        self.low.local[...] = R.local * self._mine(_ratio(active, _one_norms(R)))
        solve(self.low, self.low)
        Z.local[...] = self.low.local
        if self.definite:
            for earlier_z, earlier_q in directions:
                Z.local[...] -= earlier_z.local * self._mine(column_products(earlier_q, Z))
            multiply(Z, Q)
        else:
            multiply(Z, Q)
            for earlier_z, earlier_q in directions:
                along = self._mine(column_products(earlier_q, Q))
                Z.local[...] -= earlier_z.local * along
                Q.local[...] -= earlier_q.local * along
        dual = Z if self.definite else Q
        squares = column_products(dual, Q).real
        self.shows_indefinite = bool((squares < 0).any())
        inverse_lengths = self._mine(_ratio(active, np.sqrt(squares)))
        Z.local[...] *= inverse_lengths
        Q.local[...] *= inverse_lengths
        along = self._mine(column_products(dual, R))
        self.X.local[...] += Z.local * along
        R.local[...] -= Q.local * along
        return Z, Q

    @np.errstate(all="ignore")
    def store(self, X: MatrixView, factor: float) -> None:
        """X = factor times the solution."""
        self.X.local[...] *= self._mine(self.sizes * factor)
        finish(transfer(Move(self.X[:, :-1], X)))

    def _mine(self, by_column: NDArray[Any]) -> Any:
        """The values of this rank's columns, as a row on the device."""
        ((_, part),) = self.B.cells
        return self.B.backend.from_host(by_column[None, self.B.layout.cols.indices(part)])


def _one_norms(M: MatrixView) -> NDArray[Any]:
    return over_columns(M, abs, "sum")


def _ratio(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """x / y, where anything over zero is zero."""
    return np.where(y == 0, 0, x / y)
