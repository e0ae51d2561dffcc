"""Local products, into a whole array or a lower triangle, in pieces between which MPI is polled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from commla.backend import HOST, Array, Backend, cuda_backend
from commla.layout.staircase import Staircase
from commla.runtime.options import current_options
from commla.transfer.view import MatrixView

Work = Iterator[Callable[[], None]]

MAX_PIECES = 8
MIN_PIECE = 768  # each piece packs one operand again, which costs about 16 / this
MIN_PRODUCTS = 1 << 24  # multiply-adds in a piece, which repay a return to Python
MIN_OFFLOADED_SIDE = 512  # a thinner product takes longer to reach a GPU than to compute here


def is_offloaded(*sides: int) -> bool:
    """Whether a product of host arrays goes to the GPU."""
    return current_options().device != HOST.device and min(sides) >= MIN_OFFLOADED_SIDE


@np.errstate(all="ignore")
def perform(work: Work) -> None:
    for piece in work:
        piece()


def product_pieces(
    backend: Backend,
    a: Array,
    b: Array,
    c: Array,
    alpha: complex = -1,
    beta: complex = 1,
    conj_a: bool = False,
    conj_b: bool = False,
) -> Work:
    """c = alpha a b + beta c. The cuts depend on the shape alone, so the bits never vary."""
    m, n = c.shape
    if backend is not HOST or max(m, n) < MIN_OFFLOADED_SIDE:  # a GPU runs while the host polls
        yield partial(backend.gemm, a, b, c, alpha, beta, conj_a, conj_b)
        return
    if is_offloaded(m, n, a.shape[1]):
        gemm, limit = cuda_backend().offloaded_gemm, current_options().memory_limit
        yield partial(gemm, limit, a, b, c, alpha, beta, conj_a, conj_b)
        return
    by_columns = n >= min(m, 2 * MIN_PIECE)
    length = n if by_columns else m
    count = max(1, min(MAX_PIECES, length // MIN_PIECE))
    size = max(1, -(-length // (count * 48)) * 48)  # whole register tiles
    for start in range(0, length, size):
        cut = slice(start, start + size)
        operands = (a, b[:, cut], c[:, cut]) if by_columns else (a[cut], b, c[cut])
        yield partial(backend.gemm, *operands, alpha, beta, conj_a, conj_b)


class LowerUpdate:
    """Nothing above the diagonal changes. C is not conjugated, and has one array on a rank."""

    def __init__(self, C: MatrixView, side: int) -> None:
        self.C = C
        self._stairs = {cell: Staircase(C.layout, cell, 0, side) for cell in C.cells}

    def add(
        self, A: MatrixView, B: MatrixView, left: int, alpha: complex, beta: complex = 1
    ) -> Work:
        """C = alpha A B + beta C, for the columns and the rows of C from `left` on."""
        backend, layout = self.C.backend, self.C.layout
        for cell, c in self.C.cells.items():
            rows = layout.rows.local_slice(cell[0], left, left + A.shape[0])
            cols = layout.cols.local_slice(cell[1], left, left + B.shape[1])
            a, b, c = A.local, B.local, c[rows, cols]
            patches, tops = self._stairs[cell].patches(rows, cols)
            small = partial(backend.gemm_lower, a, b, c, alpha, beta, A.conj, B.conj, tops)
            # A large patch is cut into pieces, and small ones are joined until they make one.
            first, area, enough = 0, 0, max(c.size // MAX_PIECES, MIN_PRODUCTS // max(1, len(b)))
            for last, (top, bottom, start, stop, crossed) in enumerate(patches.tolist()):
                if not crossed and min(bottom - top, stop - start) >= MIN_OFFLOADED_SIDE:
                    yield partial(small, patches[first:last])
                    operands = a[top:bottom], b[:, start:stop], c[top:bottom, start:stop]
                    yield from product_pieces(backend, *operands, alpha, beta, A.conj, B.conj)
                    first, area = last + 1, 0
                elif (area := area + (bottom - top) * (stop - start)) >= enough:
                    yield partial(small, patches[first : last + 1])
                    first, area = last + 1, 0
            if first < len(patches):
                yield partial(small, patches[first:])
