"""Hager's and Higham's estimate of the condition number, from a few solves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Solve = Callable[[NDArray[Any]], NDArray[Any]]

MAX_ITERATIONS = 4


def inverse_norm(
    solve: Solve, solve_adjoint: Solve, n: int, dtype: np.dtype[Any], refine_above: float
) -> float:
    """A lower bound on the 1-norm of the inverse, seldom off by more than a small factor.

    One iteration gives the order of magnitude; more follow only above `refine_above`.
    """
    # The alternating vector catches the matrices that are blind to the constant one.
    alternating = np.linspace(1, 2, n) * (-1) ** np.arange(n)
    x = np.stack([np.ones(n), alternating], axis=1)
    y = solve((x / abs(x).sum(axis=0)).astype(dtype))
    with np.errstate(all="ignore"):
        estimate = float(abs(y).sum(axis=0).max())
        for _ in range(MAX_ITERATIONS):
            size = abs(y[:, :1])
            gradient = solve_adjoint(np.where(size > 0, y[:, :1] / size, 1).astype(dtype))
            y = solve(np.eye(n, 1, -int(abs(gradient).argmax()), dtype))
            previous, estimate = estimate, float(np.maximum(estimate, abs(y).sum()))
            if not previous < estimate > refine_above:
                break
    return estimate
