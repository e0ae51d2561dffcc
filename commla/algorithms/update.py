"""Local products, into a whole array or a lower triangle, in pieces between which MPI is polled.

Compiled, as each step of a factorization cuts two.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import cython
from cython import Py_ssize_t as Index
from cython import bint, cclass, declare

from commla.backend import HOST, Array, Backend, cuda_backend
from commla.layout.staircase import Staircase
from commla.runtime.options import current_options
from commla.runtime.tasks import Work
from commla.transfer.view import MatrixView

MAX_PIECES = declare(Index, 8)
MIN_PIECE = declare(Index, 768)  # each piece packs one operand again, which costs about 16 / this
MIN_PRODUCTS = declare(Index, 1 << 23)  # multiply-adds in a piece, which repay a return to Python
MIN_OFFLOADED_SIDE = 512  # a thinner product takes longer to reach a GPU than to compute here


def is_offloaded(*sides: int) -> bool:
    """Whether a product of host arrays goes to the GPU."""
    return current_options().device != HOST.device and min(sides) >= MIN_OFFLOADED_SIDE


def product_pieces(
    backend: Backend,
    a: Array,
    b: Array,
    c: Array,
    alpha: Any = -1,
    beta: Any = 1,
    conj_a: bool = False,
    conj_b: bool = False,
) -> Work:
    """c = alpha a b + beta c. The cuts depend on the shape alone, so the bits never vary."""
    m: Index = c.shape[0]
    n: Index = c.shape[1]
    if not (m and n):
        return []
    if backend.is_asynchronous or max(m, n) < MIN_OFFLOADED_SIDE:
        return [partial(backend.gemm, a, b, c, alpha, beta, conj_a, conj_b)]
    if is_offloaded(m, n, a.shape[1]):
        gemm, limit = cuda_backend().offloaded_gemm, current_options().memory_limit
        return [partial(gemm, limit, a, b, c, alpha, beta, conj_a, conj_b)]
    by_columns: bint = n >= min(m, 2 * MIN_PIECE)
    length = n if by_columns else m
    count = max(1, min(MAX_PIECES, length // MIN_PIECE))
    size, pieces = -(-length // (count * 48)) * 48, []  # whole register tiles
    for start in range(0, length, size):
        cut = slice(start, start + size)
        operands = (a, b[:, cut], c[:, cut]) if by_columns else (a[cut], b, c[cut])
        pieces.append(partial(backend.gemm, *operands, alpha, beta, conj_a, conj_b))
    return pieces


@cython.final
@cclass
class LowerUpdate:
    """For this rank's one array of a matrix. Nothing above the diagonal changes."""

    backend: Backend
    array: Any
    stairs: Staircase

    def __init__(self, C: MatrixView, side: int) -> None:
        ((cell, self.array),) = C.cells.items()
        self.backend, self.stairs = C.backend, Staircase(C.layout, cell, 0, side)

    def add(
        self,
        a: Array,
        b: Array,
        top: Index,
        left: Index,
        alpha: Any,
        beta: Any,
        conj_a: bool,
        conj_b: bool,
    ) -> Work:
        """c = alpha a b + beta c, where c starts at a local row and column.

        The large patches come last, when the task beside them has usually ended.
        """
        height: Index = len(a)
        depth, width = declare(Index, len(b)), declare(Index, b.shape[1])
        if not (height and width):
            return []
        rows, cols = slice(top, top + height), slice(left, left + width)
        patches, tops = self.stairs.patches(rows, cols)
        c, backend, early = self.array[rows, cols], self.backend, []
        late: list[Any] = []
        small = partial(backend.gemm_lower, a, b, c, alpha, beta, conj_a, conj_b, tops)
        # A large patch is cut into pieces, and small ones are joined until they make one.
        enough = max(height * width // (2 * MAX_PIECES), MIN_PRODUCTS // max(1, depth))
        first, area = declare(Index, 0), declare(Index, 0)
        for last, (y0, y1, x0, x1, crossed) in enumerate(patches.tolist()):
            size: Index = (y1 - y0) * (x1 - x0)
            if not crossed and size >= enough:
                if first < last:
                    early.append(partial(small, patches[first:last]))
                operands = a[y0:y1], b[:, x0:x1], c[y0:y1, x0:x1]
                late += product_pieces(backend, *operands, alpha, beta, conj_a, conj_b)
                first, area = last + 1, 0
            elif (area := area + size) >= enough:
                early.append(partial(small, patches[first : last + 1]))
                first, area = last + 1, 0
        if first < len(patches):
            early.append(partial(small, patches[first:]))
        return early + late
