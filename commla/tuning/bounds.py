"""Lower bounds on the entries that must move, for work and data that are spread evenly."""

import math


def matmul_bound(m: int, n: int, k: int, ranks: int, memory: float) -> float:
    """What each rank must receive, if it has room for `memory` entries of workspace.

    It must touch the surface of its share of the m x n x k box, or in
    tight memory 2 mnk / (P sqrt(S)) entries, less what it holds.
    """
    z, y, x = sorted((m, n, k))
    if z == 0:
        return 0
    if ranks <= x / y:
        touched = (x * y + x * z) / ranks + y * z
    elif ranks <= x * y / z**2:
        touched = 2 * math.sqrt(x * y * z**2 / ranks) + x * y / ranks
    else:
        touched = 3 * (x * y * z / ranks) ** (2 / 3)
    held = (x * y + x * z + y * z) / ranks
    return max(
        0, touched - held, 2 * x * y * z / ranks / math.sqrt(memory + held) - 2 * (memory + held)
    )


def factorization_bound(kind: str, m: int, n: int, ranks: int, memory: float) -> float:
    """The same argument for the updates of LU or Cholesky.

    Cholesky has half of LU's, and both their operands come from one matrix, which gains sqrt(2).
    """
    k = min(m, n)
    if k == 0:
        return 0
    products, held = (m * n * k - (m + n) * k * k / 2 + k**3 / 3) / ranks, 2 * m * n / ranks
    if kind == "cholesky":
        products, held = products / 2 / math.sqrt(2), held / 2
    tight = 2 * products / math.sqrt(memory + held) - 2 * (memory + held)
    return max(0, 3 * products ** (2 / 3) - held, tight)
