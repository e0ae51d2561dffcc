"""Finding out whether a square matrix is exactly triangular, symmetric or Hermitian."""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.algorithms.planning import slab_bytes, slabs
from commla.runtime.tasks import finish
from commla.transfer.moves import fetch
from commla.transfer.view import MatrixView

PATTERNS = ("upper triangular", "lower triangular", "hermitian", "symmetric")
CORNER = np.s_[0:8, 0:8]  # which is all that is read of most general matrices


def find_pattern(A: MatrixView) -> str:
    """The first of PATTERNS that holds, or "general"."""
    holds = np.ones(len(PATTERNS), np.int64)
    for window in chain([CORNER], slabs(A, slab_bytes(A, copies=4))):
        holds &= A.context.allreduce(_holds_in(A, window), "min")
        if not holds.any():
            return "general"
    return PATTERNS[holds.argmax()]


def _holds_in(A: MatrixView, window: tuple[slice, slice]) -> NDArray[Any]:
    """For each pattern, whether this rank's entries of the window fit it."""
    here, backend = A[window], A.backend
    (there,) = finish(fetch((A.T[window], here.layout)))
    holds = np.ones(len(PATTERNS), np.int64)
    for cell, array in here.cells.items():
        rows = here.layout.rows.indices(cell[0]) + window[0].start
        cols = here.layout.cols.indices(cell[1]) + window[1].start
        for i, j in backend.strips(array):
            a, image = array[i, j], there.cells[cell][i, j]
            image = image if here.conj == there.conj else image.conj()
            below = backend.from_host(rows[i])[:, None] > backend.from_host(cols[j])
            misfits = below & (a != 0), below & (image != 0), a != image.conj(), a != image
            holds &= [not entries.any() for entries in misfits]
    return holds
