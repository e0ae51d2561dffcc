"""Adding products to a lower triangle, by GEMMs that reach a little over the diagonal."""

from commla.algorithms.update import Work, product_pieces
from commla.backend import Array
from commla.comm.shards import Shards
from commla.plan.staircase import staircase


class LowerUpdate:
    """What the products overwrite above the diagonal is saved once, until `restore` puts it back.

    That is at most `side` entries for each local column. A rank has at most one array of C, and
    C is not a conjugated view.
    """

    def __init__(self, C: Shards, side: int, left: int = 0) -> None:
        """Only the columns from `left` on will get products."""
        self.C, col_slices = C, C.layout.cols.sliced(left, C.shape[1])[1]
        self._saved: list[tuple[slice, slice, Array]] = []
        for cell, c in C.cells.items() if left < C.shape[1] else ():
            self._stairs = staircase(C.layout, cell, 0, side)
            for rows, cols, crossed in self._stairs.patches(col_slices[cell[1]]):
                if crossed:
                    top = slice(rows.start, rows.start + crossed)
                    self._saved.append((top, cols, c[top, cols].copy(order="K")))

    def add(self, A: Shards, B: Shards, left: int, alpha: complex, beta: complex = 1) -> Work:
        """C = alpha A B + beta C, for the columns and the rows of C from `left` on."""
        C, bottom, right = self.C, left + A.shape[0], left + B.shape[1]
        _, row_slices, col_slices = C.layout.sliced(left, bottom, left, right)
        scaling = alpha, beta, A.conj, B.conj
        for (i, j), c in C.cells.items():
            a, b, top, first = A.local, B.local, row_slices[i].start, col_slices[j].start
            for rows, cols, _ in self._stairs.patches(col_slices[j], row_slices[i].stop):
                down = slice(rows.start - top, rows.stop - top)
                across = slice(cols.start - first, cols.stop - first)
                yield from product_pieces(C.backend, a[down], b[:, across], c[rows, cols], *scaling)

    def restore(self, columns: int) -> None:
        """Restore the upper triangle in so many first columns, which get no further products."""
        backend, col_slices = self.C.backend, self.C.layout.cols.sliced(0, columns)[1]
        for (_, j), c in self.C.cells.items():
            done = col_slices[j].stop
            for rows, cols, saved in [patch for patch in self._saved if patch[1].start < done]:
                ready = slice(cols.start, min(cols.stop, done))  # the others may be in a GEMM now
                above = backend.from_host(~self._stairs.mask(rows, ready))
                backend.xp.copyto(c[rows, ready], saved[:, : done - cols.start], where=above)
            self._saved = [patch for patch in self._saved if patch[1].stop > done]
