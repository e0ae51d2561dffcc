"""Keep small factorizations on a real grid, and record the grids that ran.

The planner leaves a small matrix to LAPACK on one rank, where a test would check little but a
gather. This is the one place where tests reach into the factorization drivers. It starts no MPI,
so that it also works inside a compiled program.
"""

import contextlib
import math
from collections import Counter
from unittest import mock

import commla
from commla.algorithms import pivoting, working_copy
from commla.backend.dry import DryBackend
from commla.runtime.dry_run import DryRun

TOURNAMENT = "tournament"


def grid_for(ranks):
    """The grid of a factorization that names none. Below four ranks, the planner chooses."""
    if ranks < 4:
        return None
    layers = 2 if ranks >= 8 and ranks % 2 == 0 else 1
    rows = math.isqrt(ranks // layers)
    return rows, ranks // layers // rows, layers


def is_spread(plan):
    """Whether the panels go round the grid, so that each of its rows and columns updates."""
    return len(plan.panels()) > max(plan.grid.shape[:2])


def narrow_width(A, grid):
    """Enough panels to go round the grid, in A's own blocks if it can be: A may stay in place."""
    width = max(1, min(A.shape) // (max(grid[:2]) + 2))
    block = A.layout.cols.block or 1
    return width // block * block or width


@contextlib.contextmanager
def watching(steer=True, record=None):
    """Counts each `(kind, grid)` that is factored, and each panel whose tournament stood.

    A single panel counts as (1, 1, 1), whatever its grid. With `steer`, a factorization takes
    `grid_for` its communicator unless it names a grid, and panels narrow enough to go round that.
    `record`, if given, gets the keys in place of the counter.
    """
    ran = Counter()
    record = record or (lambda key: ran.update([key]))
    planner, tournament = working_copy.factorization_plan, pivoting._tournament_pivoting

    def watched_planner(kind, A, out, overwrite, grid, *rest):
        if isinstance(A.context, DryRun):
            return planner(kind, A, out, overwrite, grid, *rest)
        grid = grid or (grid_for(A.context.size) if steer else None)
        plan = planner(kind, A, out, overwrite, grid, *rest)
        if steer and grid and math.prod(grid) > 1 and not is_spread(plan):
            with commla.options(block_size=narrow_width(A, grid)):
                plan = planner(kind, A, out, overwrite, grid, *rest)
        assert grid in (None, plan.grid.shape), f"asked for {grid}, and got a {plan}"
        record((kind, plan.grid.shape if len(plan.panels()) > 1 else (1, 1, 1)))
        return plan

    def watched_tournament(column, backend, *rest):
        pivots = tournament(column, backend, *rest)
        if pivots and not isinstance(backend, DryBackend):
            record(TOURNAMENT)
        return pivots

    with (
        mock.patch.object(working_copy, "factorization_plan", watched_planner),
        mock.patch.object(pivoting, "_tournament_pivoting", watched_tournament),
    ):
        yield ran


def grids_in(ran):
    return {key[1] for key in ran if key != TOURNAMENT}
