"""Between a distributed matrix and one whole host array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.planning import allocating
from commla.backend import HOST, Backend
from commla.layout.constructors import default_layout
from commla.layout.layout import whole
from commla.runtime.context import Context
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView, allocate, moved


def gather(A: MatrixView, root: int | None = None) -> NDArray[Any] | None:
    """The whole matrix on `root`, or on every rank."""
    layout = whole(A.shape, range(A.context.size) if root is None else (root,))
    with allocating(A.context, layout):
        A = moved(A, HOST.device)
        copy = A.new(layout, row_major=A.row_major)
    finish(transfer(Move(A, copy)))
    return copy.local if copy.cells else None


def dealt(array: NDArray[Any], context: Context, backend: Backend) -> MatrixView:
    """Local. A host array that every rank holds, in the default layout."""
    layout = default_layout((array.shape[0], array.shape[1]), context.size)
    M = allocate(context, backend, layout, array.dtype)
    for rows, cols, block in M.blocks():
        mine = array if block.shape == array.shape else array[rows].take(cols, axis=1)
        block[...] = backend.from_host(mine)
    return M


def scatter(
    array: NDArray[Any] | None, dtype: np.dtype[Any], root: int, row_major: bool, out: MatrixView
) -> None:
    """Fill a host matrix from the root's array, whose dtype and order all ranks know."""
    cells = {(0, 0): array} if out.context.rank == root else {}
    source = MatrixView(out.context, HOST, whole(out.shape, (root,)), dtype, cells, row_major)
    finish(transfer(Move(source, out)))
