"""What is timed on the virtual cluster, and the speed over ScaLAPACK's that is wanted."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.cases import Case, Cyclic, grids
from benchmarks.suites import OPERATIONS

BLOCK, PEER_BLOCKS = 64, (64, 128)
ORDER_PER_ROOT = 1000  # weak scaling: n = 4000 on 16 ranks, and 8000 on 64


class Target(NamedTuple):
    title: str
    operation: str
    options: str
    size: Callable[[int], tuple[int, ...]]
    floor: float
    goal: float

    def case(self, n: int, ranks: int, prefix: str, block: int = BLOCK) -> Case:
        layout = Cyclic(grids(ranks)[0], block)
        return Case(OPERATIONS[self.operation], self.options, self.size(n), (layout,), prefix)


TARGETS = {
    "matmul": Target("matmul AᵀB", "gemm", "TN", lambda n: (n, n, n), 1.35, 1.75),
    "long-k": Target("Long-k matmul", "gemm", "TN", lambda n: (n // 8, n // 8, 8 * n), 1.35, 2),
    "cholesky": Target("Cholesky", "potrf", "L", lambda n: (n,), 1.3, 2),
    "lu": Target("LU", "getrf", "", lambda n: (n, n), 2, 4),
    "triangular": Target("Triangular solve, n columns", "trsm", "LLNN", lambda n: (n, n), 1.3, 2),
    "one-column": Target(
        "Triangular solve, one column", "trsm", "LLNN", lambda n: (n, 1), 0.7, 1.2
    ),
    "transposition": Target("Transposition", "tran", "", lambda n: (n, n), 2.5, 4),
    "potri": Target("`potri`", "potri", "L", lambda n: (n,), 1.1, 2),
    "getri": Target("`getri`", "getri", "", lambda n: (n,), 1.1, 2),
    "syrk": Target("`syrk`", "syrk", "LN", lambda n: (n, n), 1.1, 2),
    "qr": Target("Square QR", "qr", "", lambda n: (n, n), 1.1, 2),
}
