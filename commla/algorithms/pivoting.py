"""Choosing a panel's pivots and factoring it.

The panel is overwritten with its rows of L, and with L and U in the pivot rows; no row moves.
"""

from typing import NamedTuple

import numpy as np

from commla.algorithms.swaps import order_after
from commla.comm.shards import Shards
from commla.comm.transfer import Move, fetch, transfer
from commla.layout.axis import Axis, Indices
from commla.layout.layout import Layout, whole
from commla.layout.owners import Owners
from commla.plan.factor import diagonal_block

FAN_IN = 4  # ranks whose winners meet in one game
MAX_MULTIPLIER = 8  # partial pivoting keeps |L| <= 1, and a tournament on usual data below 4


class Pivots(NamedTuple):
    rows: Indices
    info: int  # the first zero pivot, counted from one; zero if there is none


async def factor_panel(panel: Shards) -> Pivots:
    """Every rank learns the pivots."""
    if panel.layout.rows.count > 1 and (pivots := await _tournament_pivoting(panel)):
        return pivots
    return await _partial_pivoting(panel)


async def _partial_pivoting(panel: Shards) -> Pivots:
    """LAPACK's factorization, on one rank."""
    (height, width), root = panel.shape, int(panel.layout.ranks[0, 0])
    (column,) = await fetch((panel, whole(panel.shape, (root,))))
    outcome = np.zeros(width + 1, np.int64)
    if column.cells:
        swaps, outcome[width] = panel.backend.lu(column.local)
        outcome[:width] = order_after(swaps, height)[:width]
        panel.backend.swap_rows(column.local, swaps, undo=True)
    await panel.context.broadcast(outcome, root)
    if panel.layout.rows.count > 1:
        await transfer(Move(column, panel))
    return Pivots(outcome[:width], int(outcome[width]))


async def _tournament_pivoting(panel: Shards) -> Pivots | None:
    """Leaves the panel as it was, and returns None, if the winners make poor pivots.

    That happens when the panel is close to singular: rounding then decides the games.
    """
    backend, width = panel.backend, panel.shape[1]
    winners, numbers = await _tournament(panel)
    (LU11,) = await fetch((winners, diagonal_block(panel.layout, width)))
    outcome = np.zeros(width + 1, np.int64)
    if numbers.cells:
        outcome[:width] = backend.to_host(numbers.local)[:, 0]
    if LU11.cells:
        # L = A U11^-1
        L = panel.copy().local
        backend.solve_triangular(LU11.local.T, L.T, lower=True)
        trusted = backend.largest(L) <= MAX_MULTIPLIER and LU11.local.diagonal().all()
        outcome[width] = not trusted
    outcome = await panel.context.maximum(outcome)
    if outcome[width]:
        return None
    if LU11.cells:
        ((part, _),) = panel.cells
        parts, places = panel.layout.rows.locate(outcome[:width])
        panel.local[...] = L
        panel.local[places[parts == part]] = LU11.local[np.flatnonzero(parts == part)]
    return Pivots(outcome[:width], 0)


async def _tournament(panel: Shards) -> tuple[Shards, Shards]:
    """Each rank picks its best rows by partial pivoting, and winners meet until one set is left.

    Returns the LU factors of those rows and their numbers in the panel, on one rank.
    """
    backend, width = panel.backend, panel.shape[1]
    rows, numbers = panel, panel.new(_with_width(panel.layout, 1), np.dtype(np.float64))
    for cell, column in numbers.cells.items():
        column[:, 0] = backend.from_host(panel.layout.rows.indices(cell[0]))
    while True:
        axis = Axis.consecutive(tuple(min(size, width) for size in rows.layout.rows.sizes))
        factors = rows.copy()
        best = {}
        for cell, array in factors.cells.items():
            swaps, _ = backend.lu(array)
            best[cell] = order_after(swaps, len(array))[:width]
        rows, numbers = (
            M.holding(M.layout, {cell: M.cells[cell][best[cell]] for cell in best}).with_rows(axis)
            for M in (rows, numbers)
        )
        if axis.count == 1:
            return factors[:width], numbers
        games = -(-axis.count // FAN_IN)
        hosts = Layout(axis.regrouped(games), rows.layout.cols, Owners(rows.layout.ranks[:games]))
        rows, numbers = await fetch((rows, hosts), (numbers, _with_width(hosts, 1)))


def _with_width(layout: Layout, width: int) -> Layout:
    return Layout(layout.rows, Axis.even(width, 1), layout.owners)
