"""Hager's and Higham's estimate of the condition number, from a few solves."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.gather import dealt, gather
from commla.algorithms.solve import Factored

MAX_ITERATIONS = 4
SAFE_MARGIN = 1e4  # by which an estimate must fall short of 1 / eps to need no refining


@lru_cache(maxsize=16)
def probe(n: int) -> NDArray[np.float64]:
    """A fixed random column. To underestimate the condition n k times, it needs odds of 1 in k."""
    return np.random.default_rng(0).standard_normal((n, 1))


def is_surely_regular(probed_condition: float, n: int, dtype: np.dtype[Any]) -> bool:
    return SAFE_MARGIN * n * probed_condition * float(np.finfo(dtype).eps) <= 1


def estimate_condition(A: Factored, norm: float) -> float:
    """A lower bound in the 1-norm, given the matrix's, that is close wherever it nears 1 / eps."""
    T = A.triangles[0].T
    n, suspicious = T.shape[0], 1 / (SAFE_MARGIN * float(np.finfo(T.dtype).eps))
    if n == 0:
        return 1

    def solve(factored: Factored, b: NDArray[Any]) -> NDArray[Any]:
        X = dealt(b.astype(T.dtype), T.context, T.backend)
        factored.solve(X, X)
        return np.asarray(gather(X))

    x = probe(n)
    y = solve(A, x / abs(x).sum())
    with np.errstate(all="ignore"):
        estimate = float(abs(y).sum())
        for _ in range(0 if is_surely_regular(norm * estimate, n, T.dtype) else MAX_ITERATIONS):
            size = abs(y)
            gradient = solve(A.H, np.where(size > 0, y / size, 1))
            y = solve(A, np.eye(n, 1, -int(abs(gradient).argmax())))
            previous, estimate = estimate, float(np.maximum(estimate, abs(y).sum()))
            if not (previous < estimate and norm * estimate > suspicious):
                break
    return norm * estimate
