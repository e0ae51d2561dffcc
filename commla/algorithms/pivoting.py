"""Choosing a panel's pivots and factoring it, among the ranks that hold it alone.

They are on the critical path, so they wait for each other and do nothing else meanwhile.
"""

import numpy as np

from commla.algorithms.row_mask import pivot_numbers
from commla.backend import Array, Backend
from commla.backend.getrf import quotient
from commla.backend.swaps import order_after
from commla.layout.axis import Indices, paired
from commla.transfer.team import Team

DOUBLE = np.dtype(np.float64)  # row numbers travel as these
MAX_MULTIPLIER = 8  # partial pivoting keeps |L| <= 1, and a tournament on usual data below 4


def factor_panel(
    team: Team, backend: Backend, panel: Array, rows: Indices, heights: list[int], root: int
) -> tuple[Array, Array]:
    """Overwrite this rank's `rows` of a panel with those of L. All ranks have so many `heights`.

    Returns the diagonal block's factors, and a column of the pivots' numbers and LAPACK's `info`.
    A team of one also swaps the pivot rows to the front. In a larger one, they are left undefined.
    """
    if team.size > 1:
        found = _tournament_pivoting(team, backend, panel, rows, heights, root)
        return found or _partial_pivoting(team, backend, panel, rows, root)
    width, (swaps, info) = panel.shape[1], backend.lu(panel)
    numbers = pivot_numbers(rows, order_after(swaps, len(panel))[:width], info)
    return panel[:width], backend.from_host(numbers)


def _tournament_pivoting(
    team: Team, backend: Backend, panel: Array, rows: Indices, heights: list[int], root: int
) -> tuple[Array, Array] | None:
    """Leaves the panel as it was, and returns None, if the winners make poor pivots.

    That happens when the panel is close to singular: rounding then decides the games.
    """
    L = backend.allocate(panel.shape, panel.dtype)
    LU11, numbers = _tournament(team, backend, panel, rows, heights, root, L)
    (team.broadcast(LU11, root) + team.broadcast(numbers, root)).wait()
    # L = A U11^-1
    backend.copy(panel, L)
    backend.solve_triangular(LU11.T, L.T, lower=True)
    is_poor = bool(numbers[-1, 0]) or not backend.is_bounded(L, MAX_MULTIPLIER)
    if _is_vetoed(team, backend, is_poor, root):
        return None
    backend.copy(L, panel)
    return LU11, numbers


def _is_vetoed(team: Team, backend: Backend, objects: bool, root: int) -> bool:
    objections = backend.from_host(np.array([[float(objects)]]))
    team.sum_now(objections, root)
    team.broadcast_now(objections, root)
    return bool(objections[0, 0])


def _tournament(
    team: Team,
    backend: Backend,
    panel: Array,
    live: Indices,
    heights: list[int],
    root: int,
    scratch: Array,
) -> tuple[Array, Array]:
    """Each rank picks its best rows by partial pivoting, and winners meet until one set is left.

    Returns the LU factors of those rows and their numbers at the root, and room for them elsewhere.
    """
    width, dtype = panel.shape[1], panel.dtype

    def play(rows: Array, factors: Array) -> tuple[Indices, int]:
        backend.copy(rows, factors)
        swaps, info = backend.lu(factors)
        return order_after(swaps, len(rows))[:width], info

    def chosen(rows: Array, best: Indices, spare_rows: int = 0) -> Array:
        winners = backend.allocate((len(best) + spare_rows, rows.shape[1]), rows.dtype)
        backend.copy_rows(rows, winners, paired(best))
        return winners

    best, info = play(panel, scratch)
    rows, numbers = chosen(panel, best), backend.from_host(pivot_numbers(live, best, 0))
    meetings, host = team.fan_in(root, heights, width)
    for seats in meetings:
        height = seats[-1][1].stop
        stacks = [backend.allocate((height, width), dtype), backend.allocate((height, 1), DOUBLE)]
        team.stack([rows, numbers[:-1]], stacks, seats).wait()
        best, info = play(stacks[0], scratch := backend.allocate((height, width), dtype))
        rows, numbers = chosen(stacks[0], best), chosen(stacks[1], best, spare_rows=1)
    if host is None:
        numbers[width, 0] = info
        return scratch[:width], numbers
    (team.send(rows, host) + team.send(numbers[:-1], host)).wait()
    return backend.allocate((width, width), dtype), backend.allocate((width + 1, 1), DOUBLE)


def _partial_pivoting(
    team: Team, backend: Backend, panel: Array, rows: Indices, root: int
) -> tuple[Array, Array]:
    """One search across the ranks for each column: slow, but as stable as LAPACK."""
    width, edges, me = panel.shape[1], list(range(team.size + 1)), team.me
    LU11, claims = (
        backend.allocate((width, width), panel.dtype),
        backend.allocate((team.size, 2), DOUBLE),
    )
    live, pivots, info = np.arange(len(panel)), np.zeros(width), 0
    for j in range(width):
        claim = np.full((1, 2), -1.0)  # a rank without live rows still plays, and always loses
        if len(live):
            best = live[int(abs(panel[live, j]).argmax())]
            claim[0] = float(abs(panel[best, j])), rows[best]
        team.gather(backend.from_host(claim), claims, edges, root).wait()
        team.broadcast_now(claims, root)
        winner, u = int(claims[:, 0].argmax()), LU11[j : j + 1]
        pivots[j] = float(claims[winner, 1])
        if winner == me:
            u[0], live = panel[best], live[live != best]
        team.broadcast_now(u, winner)
        if u[0, j] == 0:
            info = info or j + 1
            continue
        multipliers = backend.allocate((len(panel), 1), panel.dtype, zeroed=True)
        multipliers[live, 0] = panel[live, j] = quotient(panel[live, j], u[0, j])
        backend.gemm(multipliers, u[:, j + 1 :].copy(), panel[:, j + 1 :], -1, 1)
    return LU11, backend.from_host(np.append(pivots, info)[:, None])
