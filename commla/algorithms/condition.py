"""Hager's and Higham's estimate of the condition number, from a few solves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.factored import Factored
from commla.algorithms.gather import dealt, gather

MAX_ITERATIONS = 4
SAFE_MARGIN = 1e4  # a first estimate this far below 1 / eps needs no refining


def estimate_condition(A: Factored, norm: float, reserved: int = 0) -> float:
    """A lower bound in the 1-norm, given the matrix's, seldom off by more than a small factor.

    One iteration gives the order of magnitude; more follow only for a large condition.
    """
    T, adjoint = A.triangles[0].T, A.H
    n, suspicious = T.shape[0], 1 / (SAFE_MARGIN * float(np.finfo(T.dtype).eps))
    if n == 0:
        return 1

    def solve(factored: Factored, b: NDArray[Any]) -> NDArray[Any]:
        X = dealt(b.astype(T.dtype), T.context, T.backend)
        factored.solve(X, X, reserved)
        return np.asarray(gather(X))

    # The alternating vector catches the matrices that are blind to the constant one.
    x = np.ones((n, 2))
    x[:, 1] += np.arange(n) / n
    x[::2, 1] *= -1
    y = solve(A, x / abs(x).sum(axis=0))
    with np.errstate(all="ignore"):
        estimate = float(abs(y).sum(axis=0).max())
        for _ in range(MAX_ITERATIONS):
            size = abs(y[:, :1])
            gradient = solve(adjoint, np.where(size > 0, y[:, :1] / size, 1))
            y = solve(A, np.eye(n, 1, -int(abs(gradient).argmax())))
            previous, estimate = estimate, float(np.maximum(estimate, abs(y).sum()))
            if not (previous < estimate and norm * estimate > suspicious):
                break
    return norm * estimate
