"""Random sizes, values, layouts and options, the same on every rank."""

import itertools
import math

import numpy as np

import commla

from ..support import DTYPES, KINDS, make_layout, scalar

SCALES = {"small": 0.91, "medium": 0.05, "lopsided": 0.02, "large": 0.02}
SMALL_EXTENTS = [range(4), range(20), range(1, 100), range(20, 100), (13, 31, 37, 61, 64, 65, 97)]
EXTENTS = {
    "medium": [range(100, 300), (127, 128, 129, 251, 256, 257)],
    "lopsided": [range(257, 400), range(490, 720), (256, 512, 1024)],
    "large": [range(300, 600), range(300, 1301), (384, 509, 512, 513, 769, 1024, 1025)],
}
# The fast paths want a few columns against a large matrix, or one side far longer than the others.
FEW, SHORT = [range(1, 10)], [range(1, 20), range(20, 150), (32, 64, 128)]
LONG = [range(1024, 1300), range(1300, 5000), (1024, 2048, 4096)]
BLOCK_SIZES = {
    "small": [None, None, 3, 8, 17, 32],
    "medium": [None, None, None, 16, 48, 64],
    "lopsided": [None, None, None, 32, 64],
    "large": [None, None, None, None, 64, 100],
}
MEMORY_LIMITS = {
    "small": (1e4, 5e5),
    "medium": (5e4, 4e6),
    "lopsided": (1e5, 1e7),
    "large": (1e6, 2e7),
}


class Draws:
    def __init__(self, rng, size, scale=None):
        self.rng, self.size = rng, size
        self.scale = scale or str(rng.choice([*SCALES], p=[*SCALES.values()]))
        self.dtype, self.mixes_dtypes = self.pick(DTYPES), self.chance(0.25)
        self.alike = self.chance(0.3) and self._cyclic_style()

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def extent(self):
        """Of the case's scale."""
        return self.pick(self.pick(EXTENTS.get(self.scale, SMALL_EXTENTS)))

    def any_extent(self):
        if self.scale == "lopsided":
            return self.pick(self.pick(self.pick([FEW, FEW, SHORT])))
        return self.extent() if self.chance(0.6) else self.pick(self.pick(SMALL_EXTENTS))

    def extents(self, count):
        if self.scale == "lopsided":
            sides = self.pick([(LONG, SHORT, SHORT), (EXTENTS["lopsided"],) * 2 + (FEW,)])[:count]
            return tuple(self.rng.permutation([self.pick(self.pick(s)) for s in sides]).tolist())
        extents = [self.extent(), *(self.any_extent() for _ in range(count - 1))]
        if self.chance(0.25):
            return (extents[0],) * count
        return tuple(self.rng.permutation(extents).tolist())

    def order_and_width(self):
        """Of a square matrix, and of one that it multiplies or is made from."""
        if self.scale != "lopsided":
            return self.extents(2)
        if self.chance():
            return self.extent(), self.any_extent()
        return self.pick(range(1, 300)), self.pick(self.pick(LONG)) // self.pick([1, 1, 4])

    def offset(self, shape):
        """Of a diagonal, which may lie outside the matrix."""
        return self.pick(self.pick([[0], [-1, 1], range(-shape[0] - 1, shape[1] + 2)]))

    def any_dtype(self):
        return self.pick(DTYPES) if self.mixes_dtypes else self.dtype

    def factor(self, dtype):
        return scalar(self.pick([0, 1, 1, -1, 1.2, 0.5 + 2j]), dtype)

    def dense(self, *shape, dtype=None):
        dtype = self.any_dtype() if dtype is None else np.dtype(dtype)
        parts = 2 if dtype.kind == "c" else 1
        values = self.rng.random(parts * math.prod(shape), np.finfo(dtype).dtype)
        return (4 * values - 2).view(dtype).reshape(shape)

    def dominant(self, n):
        """Well conditioned, as are its triangles and bands, with a unit diagonal too."""
        a = self.dense(n, n, dtype=self.dtype) / (8 * math.sqrt(n + 1))
        np.fill_diagonal(a, 1.5 + self.dense(n, dtype=self.dtype) / 8)
        return a

    def definite(self, n):
        a = self.dominant(n)
        return a + a.conj().T

    def general(self, n):
        """Well conditioned, but only with pivoting."""
        return self.dominant(n)[self.rng.permutation(n)]

    def swaps(self, n):
        return self.rng.integers(np.arange(n), n)

    def grid(self):
        sides = itertools.product(range(1, self.size + 1), repeat=3)
        fitting = [grid for grid in sides if math.prod(grid) <= self.size]
        full = [grid for grid in fitting if math.prod(grid) == self.size]
        square = [grid for grid in fitting if min(grid[:2]) > 1] or full
        return self.pick(self.pick([[None], [None], fitting, full, square, square]))

    def rank_table(self, count):
        """`count` of the ranks, as a grid."""
        rows = self.pick([side for side in range(1, count + 1) if count % side == 0])
        ranks = self.rng.permutation(self.size) if self.chance(0.3) else np.arange(self.size)
        return ranks[:count].reshape(rows, -1, order=self.pick("CF"))

    def block(self):
        sides = [1, 2, 5, 8, 16, 32] if self.scale == "small" else [7, 32, 64, 64, 100, 128, 256]
        side = self.pick(sides)
        return side, side if self.chance(0.7) else self.pick(sides)

    def _cyclic_style(self):
        ranks = self.rank_table(self.size if self.chance(0.8) else 1 + self.pick(range(self.size)))
        source = tuple(self.pick(range(side)) if self.chance(0.3) else 0 for side in ranks.shape)
        return {"block": self.block(), "grid": ranks.shape, "source": source, "ranks": ranks}

    def layout(self, shape):
        if self.alike or self.chance():
            return commla.block_cyclic(shape, **(self.alike or self._cyclic_style()))
        return make_layout(self.pick(KINDS), shape, self.size, seed=self.pick(range(1000)))

    def memory_limit(self):
        return int(np.exp(self.rng.uniform(*np.log(MEMORY_LIMITS[self.scale]))))

    def options(self):
        return {
            "block_size": self.pick(BLOCK_SIZES[self.scale]),
            "ranks_per_node": self.pick([None, None, None, 1, 2, 3, 4]),
            "shared_memory": self.chance(0.85),
            "memory_limit": self.memory_limit() if self.chance(0.25) else None,
        }
