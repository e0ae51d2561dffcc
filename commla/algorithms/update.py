"""Local products, cut into pieces between which MPI can be polled."""

from collections.abc import Callable, Iterator
from functools import partial

from commla.backend import Array, Backend

Work = Iterator[Callable[[], None]]

MAX_PIECES = 8
MIN_PIECE = 768  # each piece packs one operand again, which costs about 16 / this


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
    by_columns = n >= min(m, 2 * MIN_PIECE)
    length = n if by_columns else m
    count = max(1, min(MAX_PIECES, length // MIN_PIECE))
    size = max(1, -(-length // (count * 48)) * 48)  # whole register tiles
    for start in range(0, length, size):
        cut = slice(start, start + size)
        operands = (a, b[:, cut], c[:, cut]) if by_columns else (a[cut], b, c[cut])
        yield partial(backend.gemm, *operands, alpha, beta, conj_a, conj_b)
