"""Refusing what would not fit. Linux grants memory that it lacks, and kills on first use."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from commla.comm import node

CHECKED_BYTES = 64 << 20  # filling this much takes far longer than the check


class Promises:
    """The host memory that a rank has asked for in a block of local work, and has not yet used."""

    nbytes = 0
    shape: tuple[int, int] | None = None  # of the last matrix among it

    def broken(self, granted: int) -> MemoryError:
        """The error for an allocation that failed after `granted` bytes."""
        free = min(granted + node.free_address_space(), node.free_memory())
        return refusal(self.nbytes, free, self.shape, "on one rank")

    def check(self, node_leader: int, from_all: Callable[[Any], list[Any]]) -> None:
        """Collective. Raises on all ranks if some node cannot keep its promises."""
        reports = from_all((node_leader, self.nbytes, node.free_memory(), self.shape))
        needed: Counter[int] = Counter()
        for leader, nbytes, _, _ in reports:
            needed[leader] += nbytes
        leader, _, free, shape = max(reports, key=lambda x: needed[x[0]] / max(1, x[2]))
        if needed[leader] > free:
            raise refusal(needed[leader], free, shape, "on one node")


def refusal(needed: int, free: int, shape: tuple[int, int] | None, where: str) -> MemoryError:
    purpose = f"a matrix of shape {shape}" if shape else "workspace"
    text = f"this call needs {_size(needed)} {where} for {purpose}"
    if free >= needed:
        return MemoryError(f"{text}, and the system refused it")
    remedy = f"a memory_limit below {_size(free)}"
    if shape:
        remedy = f"a shape of about {tuple(int(side * math.sqrt(free / needed)) for side in shape)}"
    return MemoryError(f"{text}, and there is room for {_size(free)}: {remedy} would fit")


def _size(nbytes: int) -> str:
    return f"{nbytes / 1e9:,.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:,.0f} MB"
