"""ScaLAPACK's `ipiv`: for a rank's rows of A, the global rows that they were swapped with."""

from typing import Any

import numpy as np

from commla.backend import backend_of
from commla.backend.swaps import order_after
from commla.checks import require_unmasked
from commla.layout.axis import Indices
from commla.scalapack.descriptors import Submatrix
from commla.transfer.view import MatrixView


class Pivots:
    """The stretch of a caller's `ipiv` that belongs to a submatrix's first min(m, n) rows."""

    all_swaps: Indices  # of those rows, once they have been stored or collected

    def __init__(self, ipiv: Any, place: Submatrix, A: MatrixView) -> None:
        require_unmasked("ipiv", ipiv)
        rows = A.layout.rows.indices(place.cell[0])
        self.rows = rows[rows < min(A.shape)]
        self.first_row = place.top + 1
        self.context, self.count = A.context, A.shape[0]
        start = place.local_slices[0].start
        if not len(self.rows):
            ipiv, start = np.empty(0, np.intc), 0
        self.backend, stop = backend_of(ipiv), start + len(self.rows)
        is_vector = isinstance(ipiv, self.backend.xp.ndarray) and ipiv.ndim == 1
        if not (is_vector and ipiv.dtype.kind == "i" and ipiv.itemsize >= 4 and ipiv.size >= stop):
            raise ValueError(f"ipiv must be a vector of at least {stop} integers of 32 or 64 bits")
        self.entries = ipiv[start:stop]

    @property
    def swaps(self) -> Indices:
        """Those of this rank's rows, counted from zero within the submatrix."""
        return self.backend.to_host(self.entries).astype(np.int64) - self.first_row

    def are_rows(self) -> bool:
        return bool(((swaps := self.swaps) >= 0).all() and (swaps < self.count).all())

    def store(self, swaps: Indices) -> None:
        self.entries[...] = self.backend.from_host(swaps[self.rows] + self.first_row)
        self.all_swaps = swaps

    def collect(self) -> None:
        """Collective. Each column of the grid has a copy of `ipiv`, and they must be equal."""
        extremes = np.full((2, self.count), -self.count, np.int64)
        extremes[:, self.rows] = self.swaps, -self.swaps
        highest, negated_lowest = self.context.allreduce(extremes, "max")
        if len(differing := np.flatnonzero(highest != -negated_lowest)):
            i, first = differing[0], self.first_row
            raise ValueError(
                f"ranks disagree about ipiv: for row {first + i}, one has "
                f"{first - negated_lowest[i]} and another {first + highest[i]}"
            )
        self.all_swaps = highest

    def order(self) -> Indices:
        """The row of A that is each row of P A."""
        return order_after(self.all_swaps, self.count)
