"""An order of the columns in which partial pivoting does about as well as complete pivoting.

Partial pivoting keeps L well conditioned, but not U with its rows scaled to a unit diagonal. An
inverse X from such factors has a small X A - I, and an A X - I that is larger by up to that
condition number: 10^7 for a smooth kernel, whose first columns are nearly parallel.

The pivot rows of A^T Ω, for a random orthogonal Ω, name columns of A that are far from parallel.
"""

import math

import numpy as np

from commla.algorithms.gather import dealt
from commla.algorithms.inverse import sweep_plan
from commla.algorithms.lu import lu
from commla.algorithms.matmul import matmul
from commla.algorithms.solve import permute_rows
from commla.backend.swaps import order_after
from commla.layout.axis import Indices
from commla.layout.grid import GridShape
from commla.runtime.profile import phase
from commla.transfer.view import MatrixView


@phase("column order")
def column_order(AT: MatrixView, grid: GridShape | None) -> Indices:
    """For the square matrix A, from its transpose or its adjoint, which is overwritten."""
    _mix_columns(AT)
    _, swaps, _ = lu(AT, AT, True, grid)
    return order_after(swaps, len(swaps))


def _mix_columns(A: MatrixView) -> None:
    """A = A Ω, in O(n² log n): shuffle the columns, rotate them in groups, and repeat."""
    n, rng, columns = A.shape[1], np.random.default_rng(0), A.T
    width, nbytes = sweep_plan(A)
    width = max(2, width)
    for _ in range(math.ceil(math.log(max(1, n), width))):
        permute_rows(columns, rng.permutation(n), columns)
        for left in range(0, n, width):
            group = A[:, left : left + width]
            size = group.shape[1]
            if left == 0 or size < width:
                rotation = np.linalg.qr(rng.standard_normal((size, size)))[0].astype(A.dtype)
                G = dealt(rotation, A.context, A.backend)
            with A.context.workspace.reserve(nbytes):
                matmul(group.copy(), G, group)
