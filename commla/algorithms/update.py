"""Local products, cut into pieces between which MPI can be polled."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from commla.backend import HOST, Array, Backend, cuda_backend
from commla.comm import settings

Work = Iterator[Callable[[], None]]

MAX_PIECES = 8
MIN_PIECE = 768  # each piece packs one operand again, which costs about 16 / this
MIN_OFFLOADED_SIDE = 512  # a thinner product takes longer to reach a GPU than to compute here


def is_offloaded(*sides: int) -> bool:
    """Whether a product of host arrays goes to the GPU."""
    return settings.current().device != HOST.device and min(sides) >= MIN_OFFLOADED_SIDE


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
    if backend is not HOST:  # it runs while the host polls
        yield partial(backend.gemm, a, b, c, alpha, beta, conj_a, conj_b)
        return
    if is_offloaded(m, n, a.shape[1]):
        gemm, limit = cuda_backend().offloaded_gemm, settings.current().memory_limit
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
