"""Choosing a panel's pivots and factoring it.

The panel is overwritten with its rows of L, and with L and U in the pivot rows. If one rank holds
it, those are swapped to the front; otherwise no row moves.
"""

from typing import NamedTuple

import numpy as np

from commla.backend.getrf import quotient
from commla.backend.swaps import order_after
from commla.layout.axis import Axis, Indices
from commla.layout.layout import Layout, whole
from commla.transfer.moves import fetch
from commla.transfer.view import MatrixView
from commla.tuning.factor import next_level

DOUBLE = np.dtype(np.float64)  # row numbers travel as these
MAX_MULTIPLIER = 8  # partial pivoting keeps |L| <= 1, and a tournament on usual data below 4


class Pivots(NamedTuple):
    rows: Indices
    info: int  # the first zero pivot, counted from one; zero if there is none


async def factor_panel(panel: MatrixView) -> Pivots:
    """Every rank learns the pivots."""
    if panel.layout.rows.count == 1:
        return await _announced(panel, _local_pivoting(panel) if panel.cells else None)
    return await _tournament_pivoting(panel) or await _announced(
        panel, await _partial_pivoting(panel)
    )


async def _announced(panel: MatrixView, pivots: Pivots | None) -> Pivots:
    """The pivots that the panel's first rank has."""
    outcome = np.zeros(panel.shape[1] + 1, np.int64)
    if pivots:
        outcome[:-1], outcome[-1] = pivots
    await panel.context.broadcast(outcome, panel.layout.owners.table.item(0))
    return Pivots(outcome[:-1], int(outcome[-1]))


def _local_pivoting(panel: MatrixView) -> Pivots:
    """LAPACK's factorization of a panel that one rank holds."""
    swaps, info = panel.backend.lu(panel.local)
    return Pivots(order_after(swaps, panel.shape[0])[: len(swaps)], info)


async def _partial_pivoting(panel: MatrixView) -> Pivots:
    """One search across the ranks for each column: slow, but as stable as LAPACK."""
    backend, layout, width = panel.backend, panel.layout, panel.shape[1]
    players = tuple(layout.ranks[:, 0].tolist())
    one_each = Layout(Axis.even(len(players), len(players)), layout.cols, layout.owners)
    row, claim = panel.new(one_each), panel.new(_with_width(one_each, 2), DOUBLE)
    numbers = layout.rows.indices(players.index(panel.context.rank)) if panel.cells else None
    live = np.arange(0 if numbers is None else len(numbers))
    pivots, info = np.zeros(width, np.int64), 0
    for j in range(width):
        if numbers is not None:  # a rank without live rows still plays, and always loses
            claim.local[...] = -1
            if len(live):
                best = live[int(abs(panel.local[live, j]).argmax())]
                row.local[0] = panel.local[best]
                claim.local[0, 0], claim.local[0, 1] = abs(panel.local[best, j]), numbers[best]
        rows, claims = await fetch(*((M, whole(M.shape, players)) for M in (row, claim)))
        if numbers is not None:
            winner = int(claims.local[:, 0].argmax())
            u, pivots[j] = rows.local[winner], int(claims.local[winner, 1])
            live = live[numbers[live] != pivots[j]]
            if u[j] == 0:
                info = info or j + 1
                continue
            multipliers = backend.allocate((len(numbers), 1), panel.dtype, zeroed=True)
            multipliers[live, 0] = panel.local[live, j] = quotient(panel.local[live, j], u[j])
            u12 = rows.local[winner : winner + 1, j + 1 :]
            backend.gemm(multipliers, u12, panel.local[:, j + 1 :], -1, 1)
    return Pivots(pivots, info)


async def _tournament_pivoting(panel: MatrixView) -> Pivots | None:
    """Leaves the panel as it was, and returns None, if the winners make poor pivots.

    That happens when the panel is close to singular: rounding then decides the games.
    """
    backend, width = panel.backend, panel.shape[1]
    winners, numbers = await _tournament(panel)
    (LU11,) = await fetch((winners, panel.layout.diagonal_block(width)))
    distrusted = np.zeros(1, np.int8)
    if LU11.cells:
        # L = A U11^-1
        L = panel.copy().local
        backend.solve_triangular(LU11.local.T, L.T, lower=True)
        trusted = backend.largest(L) <= MAX_MULTIPLIER and LU11.local.diagonal().all()
        distrusted[0] = not trusted
    if await panel.context.maximum(distrusted):
        return None
    found = Pivots(backend.to_host(numbers.local)[:, 0].astype(int), 0) if numbers.cells else None
    pivots = await _announced(panel, found)
    if LU11.cells:
        ((part, _),) = panel.cells
        parts, places = panel.layout.rows.locate(pivots.rows)
        panel.local[...] = L
        panel.local[places[parts == part]] = LU11.local[np.flatnonzero(parts == part)]
    return pivots


async def _tournament(panel: MatrixView) -> tuple[MatrixView, MatrixView]:
    """Each rank picks its best rows by partial pivoting, and winners meet until one set is left.

    Returns the LU factors of those rows and their numbers in the panel, on one rank.
    """
    backend, width = panel.backend, panel.shape[1]
    rows, numbers = panel, panel.new(_with_width(panel.layout, 1), DOUBLE)
    for cell, column in numbers.cells.items():
        column[:, 0] = backend.from_host(panel.layout.rows.indices(cell[0]))
    while True:
        factors, best_rows, best_numbers = rows.copy(), {}, {}
        for cell, array in factors.cells.items():
            swaps, _ = backend.lu(array)
            best = order_after(swaps, len(array))[:width]
            best_rows[cell], best_numbers[cell] = rows.cells[cell][best], numbers.cells[cell][best]
        axis = Axis.consecutive([min(size, width) for size in rows.layout.rows.sizes])
        winners = Layout(axis, rows.layout.cols, rows.layout.owners)
        numbers = numbers.holding(_with_width(winners, 1), best_numbers)
        if axis.count == 1:
            return factors[:width], numbers
        rows, hosts = rows.holding(winners, best_rows), next_level(winners)
        rows, numbers = await fetch((rows, hosts), (numbers, _with_width(hosts, 1)))


def _with_width(layout: Layout, width: int) -> Layout:
    return Layout(layout.rows, Axis.even(width, 1), layout.owners)
