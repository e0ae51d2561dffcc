"""Run an example on SciPy in one process, by standing in for the calls that it makes to commla."""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

TILE_ENTRIES = 1 << 15  # temporaries stay in cache, as they do in commla


def from_function(f: Callable[..., Any], shape: tuple[int, int], device: str) -> np.ndarray:
    i, j = np.indices(shape, sparse=True)
    a = np.empty(shape, f(i[:1], j[:, :1]).dtype, order="F")
    width = max(1, TILE_ENTRIES // shape[0])
    for left in range(0, shape[1], width):
        a.T[left : left + width] = f(i.T, j.T[left : left + width])
    return a


def add_to_diagonal(a: np.ndarray, value: float) -> None:
    a[np.diag_indices_from(a)] += value


class CholeskyFactor(NamedTuple):
    c: np.ndarray
    lower: bool

    def slogdet(self) -> SimpleNamespace:
        return SimpleNamespace(logabsdet=2 * np.log(self.c.diagonal()).sum())


def cho_factor(a: np.ndarray, out: np.ndarray, **keywords: bool) -> CholeskyFactor:
    return CholeskyFactor(*scipy.linalg.cho_factor(a, overwrite_a=out is a, **keywords))


if __name__ == "__main__":
    own = {f.__name__: f for f in (from_function, add_to_diagonal, cho_factor)}
    sys.modules["commla"] = SimpleNamespace(**vars(scipy.linalg) | own)
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
