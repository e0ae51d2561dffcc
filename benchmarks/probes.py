"""Residuals from random probe vectors: O(n²) work in NumPy and plain MPI."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.linalg import norm
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

if TYPE_CHECKING:  # importing it would start MPI in the driver
    from mpi4py import MPI

Array = NDArray[Any]
Block = tuple[Array, Array, Array]  # rising global rows, rising global columns, and the entries

STRIP_WIDTH = 128
ROUNDINGS = 50  # allowed for each √n


class Matrix(LinearOperator):
    """A matrix whose blocks are spread over ranks. It multiplies vectors that all of them hold."""

    def __init__(
        self, shape: tuple[int, int], dtype: Any, blocks: Sequence[Block], comm: "MPI.Comm"
    ) -> None:
        super().__init__(dtype, shape)
        self.blocks, self.comm = blocks, comm

    def mapped(self, function: Callable[[Array], Array]) -> "Matrix":
        return self._with([(rows, cols, function(array)) for rows, cols, array in self.blocks])

    def diagonal_entries(self) -> Array:
        entries = np.zeros(min(self.shape), self.dtype)
        for rows, cols, array in self.blocks:
            common, i, j = np.intersect1d(rows, cols, assume_unique=True, return_indices=True)
            entries[common] = array[i, j]
        return self._summed(entries)

    def triangle(self, lower: bool, *, unit: bool = False) -> LinearOperator:
        diagonal = np.ones(min(self.shape), self.dtype) if unit else self.diagonal_entries()
        return self._strict_triangle(lower) + _diagonal_matrix(diagonal, *self.shape)

    def mirrored(self, lower: bool, *, conjugate: bool = True) -> LinearOperator:
        strict = self._strict_triangle(lower)
        diagonal = _diagonal_matrix(self.diagonal_entries(), *self.shape)
        return strict + diagonal + (strict.H if conjugate else strict.T)

    def lower_times_upper(self) -> LinearOperator:
        """The product of the LU factors that it holds."""
        m, n = self.shape
        return self.triangle(True, unit=True) @ identity(n, m) @ self.triangle(False)

    def _strict_triangle(self, lower: bool) -> "Matrix":
        if lower:
            return self._with([piece for block in self.blocks for piece in _below_diagonal(*block)])
        pieces = [piece for i, j, x in self.blocks for piece in _below_diagonal(j, i, x.T)]
        return self._with([(j, i, x.T) for i, j, x in pieces])

    def _with(self, blocks: Sequence[Block]) -> "Matrix":
        return Matrix(self.shape, self.dtype, blocks, self.comm)

    def _matvec(self, x: Array) -> Array:
        x, y = x.astype(self.dtype).ravel(), np.zeros(self.shape[0], self.dtype)
        for rows, cols, array in self.blocks:
            y[rows] += array @ x[cols]
        return self._summed(y)

    def _rmatvec(self, x: Array) -> Array:
        x, y = x.astype(self.dtype).ravel().conj(), np.zeros(self.shape[1], self.dtype)
        for rows, cols, array in self.blocks:
            y[cols] += x[rows] @ array
        return self._summed(y).conj()

    def _summed(self, vector: Array) -> Array:
        self.comm.Allreduce(vector, total := np.empty_like(vector))
        return total


def tolerance(dtype: Any, n: int) -> float:
    return ROUNDINGS * float(np.finfo(dtype).eps) * n**0.5


def magnitude(A: LinearOperator) -> float:
    """An estimate of the Frobenius norm."""
    return float(norm(A @ _probe(A.shape[1])))


def gain(A: LinearOperator) -> float:
    """The factor by which A lengthens a typical vector."""
    return magnitude(A) / float(norm(_probe(A.shape[1])))


def difference(actual: LinearOperator, expected: LinearOperator) -> float:
    x = _probe(expected.shape[1])
    y = expected @ x
    return float(norm(actual @ x - y) / norm(y))


def backward_error(A: LinearOperator, X: LinearOperator, B: LinearOperator) -> float:
    z = _probe(X.shape[1])
    x = X @ z
    return float(norm(A @ x - B @ z) / (gain(A) * norm(x)))


def inverse_error(A: LinearOperator, X: LinearOperator) -> float:
    """A stable inversion promises a small residual on one side only."""
    unit = identity(*A.shape)
    return min(backward_error(A, X, unit), backward_error(A.T, X.T, unit))


def row_sums(A: LinearOperator) -> Array:
    return A @ np.ones(A.shape[1])


def identity(rows: int, cols: int) -> LinearOperator:
    return _diagonal_matrix(np.ones(min(rows, cols)), rows, cols)


def row_swaps(pivots: Array, n: int) -> LinearOperator:
    """The permutation that swaps each row i with row `pivots[i]`, in turn."""
    rows = list(range(n))
    for i, j in enumerate(pivots.tolist()):
        rows[i], rows[j] = rows[j], rows[i]
    order, inverse = np.array(rows), np.argsort(rows)
    return LinearOperator((n, n), lambda x: x[order], lambda x: x[inverse], dtype=float)


def _diagonal_matrix(entries: Array, rows: int, cols: int) -> LinearOperator:
    def scaled(factors: Array, x: Array, length: int) -> Array:
        head = factors * x.ravel()[: len(factors)]
        return np.concatenate([head, np.zeros(length - len(head))])

    return LinearOperator(
        (rows, cols),
        lambda x: scaled(entries, x, rows),
        lambda x: scaled(entries.conj(), x, cols),
        dtype=entries.dtype,
    )


def _below_diagonal(rows: Array, cols: Array, array: Array) -> Iterator[Block]:
    """Only the thin pieces that the diagonal crosses are copied."""
    for start in range(0, len(cols), STRIP_WIDTH):
        j, strip = cols[start : start + STRIP_WIDTH], array[:, start : start + STRIP_WIDTH]
        top, bottom = np.searchsorted(rows, [j[0], j[-1]], side="right")
        yield rows[top:bottom], j, np.where(rows[top:bottom, None] > j, strip[top:bottom], 0)
        yield rows[bottom:], j, strip[bottom:]


def _probe(n: int) -> Array:
    """No entry is near zero, so every column counts."""
    x = np.random.default_rng(n).uniform(-1, 1, n)
    return x + np.sign(x)
