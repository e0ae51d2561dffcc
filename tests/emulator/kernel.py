"""What axpby.cu does with its table, in NumPy."""

import re

import numpy as np

from . import streams
from .runtime import at

BOX_WORDS = 16


class RawKernel:
    def __init__(self, code, name):
        macros = dict(re.findall(r"#define (\w+) (\w+)", code))
        self.tile = int(macros["TILE"])
        self.source, self.target = (
            np.dtype({"float": "fF", "double": "dD"}[macros[f"{side}_REAL"]][parts == "2"])
            for side in ("SOURCE", "TARGET")
            for parts in [macros[f"{side}_PARTS"]]
        )

    def __call__(self, grid, block, args):
        table, count, conjugate, *parts = args
        alpha, beta = (complex(x, y) if y else float(x) for x, y in (parts[:2], parts[2:]))
        words = at(table.data.ptr, table.shape, np.int64)
        streams.current().submit(lambda: self._run(grid, words, count, conjugate, alpha, beta))

    @np.errstate(all="ignore")
    def _run(self, grid, words, count, conjugate, alpha, beta):
        tiles = 0
        for box in words[: count * BOX_WORDS].reshape(count, -1).tolist():
            first_tile, m, n, _, is_flipped, tops = box[:6]
            assert first_tile == tiles
            tiles += -(-m // self.tile) * -(-n // self.tile)
            source, reads = _entries(words, box[6:11], m, n, self.source)
            target, writes = _entries(words, box[11:], m, n, self.target)
            if tops:
                height, width = (n, m) if is_flipped else (m, n)
                belongs = np.arange(height)[:, None] >= words[tops : tops + width]
                reads, writes = (x[belongs.T if is_flipped else belongs] for x in (reads, writes))
            values = source[reads].astype(np.result_type(source, target))
            values = values.conj() if conjugate else values
            values = values if alpha == 1 else alpha * values if alpha else np.zeros_like(values)
            target[writes] = values + beta * target[writes] if beta else values
        assert grid == (tiles,)


def _entries(words, side, m, n, dtype):
    """The memory from a box's address on, and the places of its entries in that."""
    places = (
        _offsets(words, *side[1:3], m)[:, None] + _offsets(words, *side[3:], n)
    ) // dtype.itemsize
    low, high = int(places.min()), int(places.max())
    return at(side[0] + low * dtype.itemsize, (high - low + 1,), dtype), places - low


def _offsets(words, stride, indices, count):
    return (words[indices : indices + count] if indices else np.arange(count)) * stride
