"""Arrays that have a shape but no memory, and kernels that do nothing: for a dry run."""

from typing import Any

import numpy as np

from commla.backend.base import Array, DType
from commla.backend.host import HostBackend


def _nothing(*_: Any, **__: Any) -> int:
    return 0


class DryBackend(HostBackend):
    axpby = copy = gemm = gemm_lower = cholesky = solve_triangular = staticmethod(_nothing)  # type: ignore[assignment]
    swap_rows = permute_rows = copy_rows = staticmethod(_nothing)  # type: ignore[assignment]

    def is_bounded(self, a: Array, bound: float) -> bool:
        return True

    def _columns(self, shape: tuple[int, int], dtype: DType, zeroed: bool, padded: bool) -> Array:
        return np.ndarray(shape, dtype, bytearray(dtype.itemsize), strides=(0, 0))

    def lu(self, a: Array) -> tuple[Array, int]:
        return np.arange(min(a.shape)), 0
