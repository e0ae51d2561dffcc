"""LU's rows never leave their grid row: a pivot row only moves to the front of its local array."""

import numpy as np

from commla.algorithms.swaps import order_after, swap, swaps_to_front
from commla.comm.shards import Shards
from commla.layout.axis import Axis, Indices


class RowMask:
    """Which rows have been pivots, and where the others lie. All ranks keep the same record."""

    def __init__(self, rows: Axis) -> None:
        self._initial = rows
        self._live = rows  # numbers the rows of the trailing matrix
        self._held = [rows.indices(part) for part in range(rows.count)]  # in local order
        self._swaps: list[list[int]] = [[] for _ in self._held]  # within each local array
        self._fronts: list[list[int]] = []  # by step: how many rows of each part had retired
        self._pivot_rows = [np.empty(0, np.int64)]

    def retire(self, pivots: Indices) -> tuple[Axis, list[list[int]]]:
        """Record a step's pivots, which are rows of the trailing matrix.

        Returns the trailing rows numbered anew, pivots first, and each part's swaps to match.
        """
        parts, places = self._live.locate(pivots)
        fronts = [len(swaps) for swaps in self._swaps]
        originals, step_swaps = np.empty(len(pivots), np.int64), []
        for part, front in enumerate(fronts):
            live, chosen = self._held[part][front:], parts == part
            originals[chosen] = live[places[chosen]]
            step_swaps.append(swaps_to_front(places[chosen]))
            swap(live, step_swaps[part])
            self._swaps[part] += [front + place for place in step_swaps[part]]
        self._fronts.append(fronts)
        self._pivot_rows.append(originals)

        before = self._live
        rest = tuple(
            size - len(swaps) for size, swaps in zip(before.sizes, step_swaps, strict=True)
        )
        self._live = Axis.consecutive(rest)
        if before.count == 1:
            return before, step_swaps
        lengths = np.concatenate([np.ones_like(parts), rest])
        return Axis(lengths, np.concatenate([parts, range(before.count)]), before.count), step_swaps

    def assemble(self, factors: Shards, panels: list[slice]) -> tuple[Shards, Indices]:
        """Bring each panel's rows into their final local order, and number them as in P A.

        Returns the factors and the swaps that LAPACK would report for P.
        """
        swaps = np.array(swaps_to_front(np.concatenate(self._pivot_rows)), np.int64)
        order = order_after(swaps, self._initial.extent)
        parts, _ = self._initial.locate(order)
        for cell, array in factors.cells.items():
            part = cell[0]
            local_swaps = np.array(self._swaps[part], np.int64)
            for k, fronts in zip(panels, self._fronts, strict=True):
                front = fronts[part]
                panel = factors[:, k].cells[cell]
                factors.backend.swap_rows(panel[front:], local_swaps[front:] - front)
            # The rows of a tall matrix that were never pivots are still out of order.
            front = len(local_swaps)
            held, wanted = self._held[part][front:], order[parts == part][front:]
            if not np.array_equal(held, wanted):
                by_row = held.argsort()
                factors.backend.permute_rows(
                    array[front:], by_row[held[by_row].searchsorted(wanted)]
                )
        return factors.with_rows(Axis(np.ones_like(parts), parts, self._initial.count)), swaps
