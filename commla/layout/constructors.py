"""The layouts that users ask for, and the one they get by default."""

import math
import operator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from commla.layout.axis import Axis, Indices
from commla.layout.layout import Layout, Owners

MAX_BLOCKS = 1 << 27  # along one axis, whose table takes 32 bytes a block


def integers(name: str, value: Any, count: int, *, least: int) -> tuple[int, ...]:
    """Check that an argument is `count` integers, none below `least`."""
    try:
        numbers = tuple(map(operator.index, value))
    except TypeError:
        raise TypeError(f"{name} must be {count} integers, got {value!r}") from None
    if len(numbers) != count or min(numbers) < least:
        raise ValueError(f"{name} must be {count} integers of at least {least}, got {value!r}")
    return numbers


def block_cyclic(
    shape: tuple[int, int],
    block: int | tuple[int, int],
    grid: tuple[int, int],
    *,
    source: tuple[int, int] = (0, 0),
    order: str = "row",
    ranks: ArrayLike | None = None,
) -> Layout:
    """ScaLAPACK's layout: blocks dealt in turn to the rows and the columns of a grid of ranks.

    `source` is the grid position of the first block. Ranks fill the grid in "row" or "column"
    `order`, unless `ranks` gives a `grid`-shaped table. Ranks outside the grid own nothing.
    """
    m, n = integers("shape", shape, 2, least=0)
    mb, nb = integers("block", block if np.ndim(block) else (block, block), 2, least=1)
    pr, pc = integers("grid", grid, 2, least=1)
    first_row, first_col = integers("source", source, 2, least=0)
    if first_row >= pr or first_col >= pc:
        raise ValueError(f"source {source} is outside the grid {grid}")
    if order not in ("row", "col", "column"):
        raise ValueError(f"order must be 'row' or 'column', got {order!r}")
    if (pr > 1 and m > mb * MAX_BLOCKS) or (pc > 1 and n > nb * MAX_BLOCKS):
        raise ValueError(f"shape {shape} has over {MAX_BLOCKS} blocks of {block} along one side")
    if ranks is None:
        table = np.arange(pr * pc).reshape((pr, pc), order="C" if order == "row" else "F")
    else:
        table = _rank_table("ranks", ranks, (pr, pc))
        if len(np.unique(table)) < table.size:
            raise ValueError("ranks must not name a rank twice")
    if first_row or first_col:
        table = np.roll(table, (-first_row, -first_col), axis=(0, 1))
    mb, nb = min(mb, m + 1), min(nb, n + 1)
    return Layout(Axis.cyclic(m, mb, pr), Axis.cyclic(n, nb, pc), Owners(table))


def blocked(row_splits: ArrayLike, col_splits: ArrayLike, owners: ArrayLike) -> Layout:
    """Any rectilinear layout: `owners[i][j]` holds the block between splits `i` and `j`.

    Splits run from 0 to the extent. A rank may own any number of blocks.
    """
    rows, cols = _split_axis("row_splits", row_splits), _split_axis("col_splits", col_splits)
    return Layout(rows, cols, Owners(_rank_table("owners", owners, (rows.count, cols.count))))


@lru_cache(maxsize=16)
def default_layout(shape: tuple[int, int], ranks: int) -> Layout:
    """Block-cyclic, on the grid whose local arrays are closest to square; wide on a tie."""
    m, n = shape
    pr = min(
        (p for p in range(1, ranks + 1) if ranks % p == 0), key=lambda p: m * ranks / p + n * p
    )
    pc = ranks // pr
    # About eight blocks a rank keep triangular work balanced.
    block = 2 ** int(math.log2(min(256, max(16, max(m / pr, n / pc) / 8))))
    return block_cyclic(shape, block, (pr, pc))


def _split_axis(name: str, splits: ArrayLike) -> Axis:
    edges = _integer_array(name, splits)
    if edges.ndim != 1 or len(edges) < 2 or edges[0] != 0 or (np.diff(edges) < 0).any():
        raise ValueError(f"{name} must rise from 0 to the extent, got {splits!r}")
    return Axis.consecutive(tuple(np.diff(edges).tolist()))


def _rank_table(name: str, ranks: ArrayLike, shape: tuple[int, int]) -> Indices:
    table = _integer_array(name, ranks)
    if table.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {table.shape}")
    if table.min() < 0:
        raise ValueError(f"{name} must hold ranks, got {table.min()}")
    return table


def _integer_array(name: str, values: ArrayLike) -> Indices:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    return array.astype(np.int64)
