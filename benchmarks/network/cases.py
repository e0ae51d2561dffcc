"""The operations whose bytes are counted, from and to block 64 on the squarest grid."""

import math
from typing import NamedTuple

import commla
from benchmarks.cases import Case, Cyclic

BLOCK = 64


class Network(NamedTuple):
    ranks: int
    nodes: int
    rate: str | None = None  # shared by all ranks, as tc spells it

    def __str__(self) -> str:
        nodes = f" as {self.nodes} nodes" if self.nodes < self.ranks else ""
        return f"{self.ranks} ranks{nodes}" + (f" at {self.rate}" if self.rate else "")


def cases(ranks: int) -> list[Case]:
    side = math.isqrt(ranks)
    layouts = (Cyclic((side, side), BLOCK),)
    return [
        Case("matmul", (2048, 2048, 2048), layouts),
        Case("matmul_t", (544, 544, 16384), layouts),
        Case("matmul", (4096, 4096, 128), layouts),
        Case("cholesky", (2048,), layouts),
        Case("lu", (2048,), layouts),
    ]


def predicted(case: Case, network: Network) -> int:
    """The bytes that cross between nodes."""

    def layout(*shape: int) -> commla.Layout:
        return commla.block_cyclic((shape[0], shape[1]), BLOCK, case.layouts[0].grid)

    where = {"ranks": network.ranks, "ranks_per_node": network.ranks // network.nodes}
    if len(case.size) == 1:
        shape = case.size * 2
        plan = commla.predict(case.operation, shape, layouts=[layout(*shape)] * 2, **where)
    else:
        m, n, k = case.size
        a = layout(k, m).T if case.operation == "matmul_t" else layout(m, k)
        plan = commla.predict("matmul", case.size, layouts=[a, layout(k, n), layout(m, n)], **where)
    return plan.tier_bytes["node"]
