"""The operations whose bytes are counted, from and to block 64 on the squarest grid."""

import math
from typing import NamedTuple

import commla
from benchmarks.cases import Case, Cyclic

BLOCK = 64
FACTORIZATIONS = {"potrf": "cholesky", "getrf": "lu"}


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
        Case("gemm", "NN", (2048, 2048, 2048), layouts),
        Case("gemm", "TN", (544, 544, 16384), layouts),
        Case("gemm", "NN", (4096, 4096, 128), layouts),
        Case("potrf", "L", (2048,), layouts),
        Case("getrf", "", (2048, 2048), layouts),
    ]


def title(case: Case) -> str:
    """The same on any number of ranks."""
    return case.name.removesuffix(f"-{case.layout}")


def predicted(case: Case, network: Network) -> int:
    """The bytes that cross between nodes."""

    def layout(*shape: int) -> commla.Layout:
        return commla.block_cyclic((shape[0], shape[1]), BLOCK, case.layout.grid)

    where = {"ranks": network.ranks, "ranks_per_node": network.ranks // network.nodes}
    if case.operation in FACTORIZATIONS:
        shape = case.size[:1] * 2
        plan = commla.predict(
            FACTORIZATIONS[case.operation], shape, layouts=[layout(*shape)] * 2, **where
        )
    else:
        m, n, k = case.size
        a = layout(k, m).T if case.options == "TN" else layout(m, k)
        plan = commla.predict("matmul", case.size, layouts=[a, layout(k, n), layout(m, n)], **where)
    return plan.tier_bytes["node"]
