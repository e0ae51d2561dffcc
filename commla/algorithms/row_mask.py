"""LU's rows never leave their grid row: a pivot row only moves to the front of its local array."""

import numpy as np

from commla.algorithms.swaps import order_after, swaps_to_front
from commla.comm.shards import Shards
from commla.layout.axis import Axis, Indices


class RowMask:
    """Which rows have been pivots, and where the others lie. All ranks keep the same record."""

    def __init__(self, rows: Axis) -> None:
        self._initial = rows
        self._live = rows  # numbers the rows of the trailing matrix
        self._swaps: list[list[int]] = [[] for _ in rows.sizes]  # within each local array
        self._fronts: list[list[int]] = []  # after each step: how many rows of each part retired
        self._parts: list[Indices] = []  # by step: where each pivot lies

    def retire(self, pivots: Indices) -> tuple[Axis, list[list[int]]]:
        """Record a step's pivots, which are rows of the trailing matrix.

        Returns the trailing rows numbered anew, pivots first, and each part's swaps to match.
        """
        before = self._live
        parts, places = before.locate(pivots)
        step_swaps = [swaps_to_front(places[parts == part]) for part in range(before.count)]
        for swaps, more in zip(self._swaps, step_swaps, strict=True):
            front = len(swaps)
            swaps += [front + place for place in more]
        self._fronts.append([len(swaps) for swaps in self._swaps])
        self._parts.append(parts)
        rest = [size - len(swaps) for size, swaps in zip(before.sizes, step_swaps, strict=True)]
        self._live = Axis.consecutive(tuple(rest))
        if before.count == 1:
            return before, step_swaps
        lengths = np.concatenate([np.ones_like(parts), rest])
        return Axis(lengths, np.concatenate([parts, range(before.count)]), before.count), step_swaps

    def assemble(self, factors: Shards, panels: list[slice]) -> tuple[Shards, Indices]:
        """Bring each panel's rows into their final local order, and number them as in P A.

        Returns the factors and the swaps that LAPACK would report for P.
        """
        local_swaps = [np.array(swaps, np.int64) for swaps in self._swaps]
        # Each panel needs the swaps of all later steps. A call takes long columns, or long rows.
        for k, before, after in zip(panels[1:], self._fronts, self._fronts[1:], strict=False):
            left = factors[:, 0 if factors.row_major else k.start - panels[0].stop : k.start]
            for (part, _), array in left.cells.items():
                front, end = before[part], after[part] if factors.row_major else None
                factors.backend.swap_rows(array[front:], local_swaps[part][front:end] - front)
        if self._initial.count == 1:
            return factors, local_swaps[0]

        held = [
            self._initial.indices(part)[order_after(local_swaps[part], size)]
            for part, size in enumerate(self._initial.sizes)
        ]
        pivot_parts = np.concatenate([np.empty(0, np.int64), *self._parts])
        pivots = np.empty_like(pivot_parts)
        for part, rows in enumerate(held):
            pivots[pivot_parts == part] = rows[: len(local_swaps[part])]
        swaps = np.array(swaps_to_front(pivots), np.int64)
        order = order_after(swaps, self._initial.extent)
        parts, _ = self._initial.locate(order)
        # The rows of a tall matrix that were never pivots are still out of order.
        for (part, _), array in factors.cells.items():
            front = len(local_swaps[part])
            rows, wanted = held[part][front:], order[parts == part][front:]
            by_row = rows.argsort()
            factors.backend.permute_rows(array[front:], by_row[rows[by_row].searchsorted(wanted)])
        return factors.with_rows(Axis(np.ones_like(parts), parts, self._initial.count)), swaps
