"""Adding products to a lower triangle. Nothing above the diagonal is ever written."""

from functools import partial

from commla.algorithms.update import Work, product_pieces
from commla.backend import Array
from commla.comm.shards import Shards
from commla.layout.axis import Indices
from commla.plan.staircase import Staircase


class LowerUpdate:
    """A rank has at most one array of C, and C is not a conjugated view."""

    def __init__(self, C: Shards, side: int) -> None:
        self.C = C
        self._stairs = {cell: Staircase(C.layout, cell, 0, side) for cell in C.cells}

    def add(self, A: Shards, B: Shards, left: int, alpha: complex, beta: complex = 1) -> Work:
        """C = alpha A B + beta C, for the columns and the rows of C from `left` on."""
        backend, layout, conjugates = self.C.backend, self.C.layout, (A.conj, B.conj)

        def add_crossed(a: Array, b: Array, c: Array, tops: Indices) -> None:
            product = backend.allocate(c.shape, c.dtype, row_major=self.C.row_major)
            backend.gemm(a, b, product, alpha, 0, *conjugates)
            backend.add_lower(product, c, tops, beta)

        for cell, c in self.C.cells.items():
            rows = layout.rows.local_slice(cell[0], left, left + A.shape[0])
            cols = layout.cols.local_slice(cell[1], left, left + B.shape[1])
            a, b, c = A.local, B.local, c[rows, cols]
            for down, across, tops in self._stairs[cell].patches(rows, cols):
                operands = a[down], b[:, across], c[down, across]
                if tops is None:
                    yield from product_pieces(backend, *operands, alpha, beta, *conjugates)
                else:
                    yield partial(add_crossed, *operands, tops)
