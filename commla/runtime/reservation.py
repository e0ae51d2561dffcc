"""Refusing what would not fit. Linux grants memory that it lacks, and kills on first use."""

import math
from collections import Counter
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from commla.runtime import node

CHECKED_BYTES = 64 << 20  # filling this much takes far longer than the check


class Reservation:
    """The host memory that a rank has asked for in a block of local work, and has not yet used."""

    nbytes = 0
    shape: tuple[int, int] | None = None  # of the last matrix among it

    def broken(self, granted: int) -> MemoryError:
        """The error for an allocation that failed after `granted` bytes."""
        free = min(granted + node.free_address_space(), *node.free_memory().values())
        return refusal(self.nbytes, free, self.shape, "on one rank")

    def check(self, node_leader: int, from_all: Callable[[Any], list[Any]]) -> None:
        """Collective. Raises on all ranks if some node cannot keep its promises."""
        reports = from_all((node_leader, self.nbytes, node.free_memory(), self.shape))
        needed: Counter[tuple[int, int]] = Counter()
        for leader, nbytes, limits, _ in reports:
            needed.update({(leader, limit): nbytes for limit in limits})
        for leader, _, limits, shape in reports:
            for limit, free in sorted(limits.items(), key=itemgetter(1)):
                if needed[leader, limit] > free:
                    raise refusal(needed[leader, limit], free, shape, "on one node")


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
