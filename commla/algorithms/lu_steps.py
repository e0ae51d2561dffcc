"""How LU's columns of L and rows of U are made, and reach the ranks that update with them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from commla.algorithms import pivoting
from commla.algorithms.layers import deal_out, keep_columns
from commla.algorithms.row_mask import PivotRows, RowMask
from commla.backend import Array
from commla.layout.axis import Axis, paired
from commla.layout.layout import Layout, whole
from commla.runtime.tasks import urgent
from commla.transfer.moves import Move, fetch, transfer
from commla.transfer.team import Place
from commla.transfer.view import MatrixView
from commla.tuning.factor import FactorPlan, Seats


class Steps(ABC):
    def __init__(
        self, A: MatrixView, factors: MatrixView, place: Place, plan: FactorPlan, mask: RowMask
    ) -> None:
        self.A, self.factors, self.place, self.plan, self.mask = A, factors, place, plan, mask
        self.a, self.backend, self.cols = A.local, A.backend, A.layout.cols

    @abstractmethod
    async def factor_columns(self, K: slice) -> Array:
        """Retire a batch's pivots. Returns L for this rank's rows that were live, pivots first."""

    @abstractmethod
    async def solve_rows(self, K: slice, L: Array, rest: slice) -> Array:
        """U for the local columns after the last batch, whose pivot rows are at their front."""


class _Panel(NamedTuple):
    k: slice
    pivots: PivotRows
    L11: Array  # at the ranks that solve with it
    depth: slice  # its columns of the batch's L, and its rows of U


class FlatSteps(Steps):
    """Without layers, each block column of a batch is factored where it lies."""

    panels: list[_Panel]

    async def factor_columns(self, K: slice) -> Array:
        a, cols, mask, j, backend = self.a, self.cols, self.mask, self.place.j, self.backend
        batch, top, self.panels = cols.local_slice(j, K.start, K.stop), mask.front, []
        is_copy = self.place.row.size > 1
        L = self.A.panel(len(a) - top, K.stop - K.start) if is_copy else a[top:, batch]
        for k in self.plan.panels(K):
            own, first, done = cols.local_slice(j, k.start, k.stop), mask.front, k.start - K.start
            await urgent(own.start < batch.stop)
            depth = slice(done, k.stop - K.start)
            L11, pivots = await self._factor_panel(k, a[first:, own], L[first - top :, depth])
            self.panels.append(panel := _Panel(k, pivots, L11, depth))
            if done:
                mask.swap(backend, a[first:, batch.start : own.start], first)
            if done and is_copy:
                mask.swap(backend, L[first - top :, :done], first)
            if own.stop < batch.stop:
                after = slice(own.stop, batch.stop)
                mask.swap(backend, a[first:, after], first)
                U12 = self._rows_of_u(first, k.stop - k.start, after)
                await self._eliminate(panel, L, after, U12, len(a), 1)
        return L

    async def solve_rows(self, K: slice, L: Array, rest: slice) -> Array:
        U = self._rows_of_u(self.panels[0].pivots.first, K.stop - K.start, rest)
        for panel in self.panels if U.size else ():
            await self._eliminate(panel, L, rest, U[panel.depth], self.mask.front, None)
        self.panels = []
        return U

    def _rows_of_u(self, first: int, height: int, columns: slice) -> Array:
        if self.place.column.size == 1:
            return self.a[first : first + height, columns]
        return self.A.panel(height, columns.stop - columns.start)

    async def _factor_panel(self, k: slice, panel: Array, L: Array) -> tuple[Array, PivotRows]:
        """The pivots travel with the panel, and its diagonal block to those that need it."""
        place, mask, backend = self.place, self.mask, self.backend
        (root, q), width, is_whole = self.plan.owner(k), L.shape[1], place.column.size == 1
        is_solver = not is_whole and place.i in self.plan.row_solvers(k)
        if place.j == q:
            L11, numbers = pivoting.factor_panel(
                place.column, backend, panel, mask.live, mask.counts, root
            )
            pivots = mask.retire(backend.to_host(numbers))
            if not is_whole:
                mask.swap(backend, panel, pivots.first)
                backend.copy_rows(L11, panel, pivots.mine)
        else:
            L11 = self.A.panel(width, width) if is_solver else L[:width]
            numbers = backend.allocate((width + 1, 1), pivoting.DOUBLE)
        messages = place.row.broadcast(numbers, q)
        if k.stop < self.A.shape[1]:
            messages += place.row.broadcast(panel if place.j == q else L, q)
            if is_solver:
                messages += place.row.broadcast(L11, q)
        await messages
        if place.j != q:
            pivots = mask.retire(backend.to_host(numbers))
        elif place.row.size > 1:
            backend.copy(panel, L)
        return L11, pivots

    async def _eliminate(
        self, panel: _Panel, L: Array, columns: slice, U12: Array, bottom: int, ways: int | None
    ) -> None:
        """U12 = L11^-1 A12 on so many solvers at most, and A22 -= L21 U12 down to a local row."""
        a, backend, column, pivots = self.a, self.backend, self.place.column, panel.pivots
        if column.size == 1:
            backend.solve_triangular(panel.L11, U12, lower=True, unit=True)
        else:
            A12, width = a[pivots.first : pivots.last, columns], U12.shape[1]
            solvers, mine = self.plan.row_solvers(panel.k)[:ways], None
            gathers, broadcasts = column.nothing(), column.nothing()
            for way, solver in enumerate(solvers):
                share = slice(way * width // len(solvers), (way + 1) * width // len(solvers))
                gathers += column.gather(A12[:, share], U12[:, share], pivots.edges, solver)
                broadcasts += column.broadcast(U12[:, share], solver)
                mine = U12[:, share] if solver == column.me else mine
            await gathers
            if mine is not None:
                backend.permute_rows(mine, pivots.order)
                backend.solve_triangular(panel.L11, mine, lower=True, unit=True)
            await broadcasts
            backend.copy_rows(U12, A12, pivots.mine)
        if pivots.last < bottom:
            L21 = L[pivots.last - len(a) :, panel.depth][: bottom - pivots.last]
            backend.gemm(L21, U12, a[pivots.last : bottom, columns], -1, 1)


class LayeredSteps(Steps):
    """A batch is one panel, which is summed onto ranks that solve it. Each layer gets a slice."""

    L11: MatrixView
    pivots: PivotRows

    def _rows(self, M: MatrixView, axis: Axis, local: slice) -> MatrixView:
        """Some local rows of every rank, numbered by an axis."""
        cells = {cell: array[local] for cell, array in M.cells.items()}
        return M.holding(Layout(axis, M.layout.cols, M.layout.owners), cells)

    async def factor_columns(self, K: slice) -> Array:
        mask, place, plan, width = self.mask, self.place, self.plan, K.stop - K.start
        solvers, slices = plan.column_solvers(K, sum(mask.counts)), plan.slices(width)
        L = self.A.panel(len(self.a) - mask.front, slices.size(place.layer))
        q, layer = solvers[0]
        self.L11 = self.A.holding(whole((width, width), (plan.grid.ranks.item(0, q, layer),)), {})
        panel, numbers = None, self.backend.allocate((width + 1, 1), pivoting.DOUBLE)
        if place.j in plan.holders(K):
            panel, numbers = await self._factor_sum(K, solvers, numbers)
        await place.slab.broadcast(numbers, q * slices.count + layer)
        self.pivots = mask.retire(self.backend.to_host(numbers))
        await deal_out(panel, L, solvers, place, plan)
        if place.column.size * len(solvers) > 1:  # or else LAPACK has swapped them
            mask.swap(self.backend, L, self.pivots.first)
        keep_columns(L, self.factors, K, slices, place.layer)
        return L

    async def _factor_sum(
        self, K: slice, solvers: Seats, numbers: Array
    ) -> tuple[MatrixView, Array]:
        """The panel of L and the pivots' numbers, on the solvers. The first also keeps L11."""
        mask, place, backend = self.mask, self.place, self.backend
        column = self._rows(self.A, Axis.consecutive(mask.counts), slice(mask.front, None))[:, K]
        layout = self.plan.on_solvers(column.layout, solvers)
        (panel,) = await fetch((column, layout))
        if team := place.team(layout.ranks[:, 0].tolist()):
            heights = list(layout.rows.sizes)
            top = sum(heights[place.i * len(solvers) : team.me])
            rows = mask.live[top : top + heights[team.me]]
            LU11, numbers = pivoting.factor_panel(team, backend, panel.local, rows, heights, 0)
            if team.me == 0:
                self.L11.cells[0, 0] = LU11
            if team.size > 1:
                chosen = backend.to_host(numbers)[:-1, 0]
                _, theirs, mine = np.intersect1d(chosen, rows, return_indices=True)
                backend.copy_rows(LU11, panel.local, paired(theirs, mine))
        return panel, numbers

    async def solve_rows(self, K: slice, L: Array, rest: slice) -> Array:
        pivots, place, plan, width = self.pivots, self.place, self.plan, K.stop - K.start
        axis = Axis(np.ones_like(pivots.parts), pivots.parts, place.column.size)
        A12, U12 = (
            self._rows(M, axis, slice(pivots.first, pivots.last))[:, K.stop :]
            for M in (self.A, self.factors)
        )
        solvers = plan.wide_row_solvers(K)
        layout = plan.on_solvers(A12.layout, solvers, is_row=True)
        ranks = layout.ranks[0].tolist()
        T, X = await fetch((self.L11, whole((width, width), (ranks[0],))), (A12, layout))
        if (team := place.team(ranks)) and A12.shape[1]:
            L11 = T.local if T.cells else self.A.panel(width, width)
            await team.broadcast(L11, 0)
            self.backend.solve_triangular(L11, X.local, lower=True, unit=True)
        U = self.A.temporary(plan.right(A12.layout.cols, width))
        await deal_out(X, U.local, solvers, place, plan, is_row=True)
        await transfer(Move(U, U12))
        return U.local
