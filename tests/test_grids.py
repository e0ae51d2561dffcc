"""The suite's factorizations reach the grids that they are meant to, and no case is left out."""

import numpy as np
import pytest

import commla
from commla import scalapack as sl

from .differential.operations import SCHEDULE
from .differential.trial import Trial
from .grids import TOURNAMENT, grids_in
from .launch import FULL
from .scalapack_support import Stored
from .shares import launches_of
from .support import SIZE, WORLD, definite, spread, squarest

GRIDS = {4: (2, 2, 1), 6: (2, 3, 1), 7: (2, 3, 1), 8: (2, 2, 2)}
N = 20


def through_scalapack(call):
    def factor(a):
        ictxt = sl.blacs_gridinit("R", *squarest())
        assert call(Stored(a, ictxt, block=(32, 32), source=(0, 0), offset=(0, 0))) == 0
        sl.blacs_gridexit(ictxt)

    return factor


CALLS = {
    "cholesky": [
        lambda a: commla.cholesky(spread(a)),
        lambda a: commla.cho_factor(spread(a), overwrite_a=True),
        lambda a: commla.solve(spread(a), np.ones(N), assume_a="pos"),
        lambda a: commla.inv(spread(a), assume_a="pos"),
        through_scalapack(lambda A: sl.pdpotrf("U", N, *A)),
    ],
    "lu": [
        lambda a: commla.lu_factor(spread(a, "single")),
        lambda a: commla.solve(spread(a), np.ones(N), assume_a="gen"),
        lambda a: commla.solve(spread(a), np.ones(N), assume_a="gen", precision="mixed"),
        lambda a: commla.inv(spread(a), assume_a="gen"),
        lambda a: commla.slogdet(spread(a)),
        through_scalapack(lambda A: sl.pdgetrf(N, N, *A, np.zeros(N + 32, np.intc))),
    ],
}


@pytest.mark.mpi
@pytest.mark.ranks(*GRIDS)
def test_every_way_to_factor_takes_the_launchs_grid(factored):
    for kind, calls in CALLS.items():
        for call in calls:
            factored.clear()
            call(definite(N))
            assert factored[kind, GRIDS[SIZE]]
            assert grids_in(factored) == {GRIDS[SIZE]}
            assert bool(WORLD.allreduce(factored[TOURNAMENT])) == (kind == "lu")


@pytest.mark.mpi
@pytest.mark.ranks(4)
@pytest.mark.planner
def test_the_planners_own_choice_is_seen_for_what_it_is(factored):
    commla.lu_factor(spread(definite(N)))
    assert factored == {("lu", (1, 1, 1)): 1}


@pytest.mark.mpi
@pytest.mark.ranks(4, 8)
@pytest.mark.planner
def test_the_differential_test_reaches_grids_layers_and_tournaments():
    labels = set()
    for seed in range(3 * len(SCHEDULE)):
        if SCHEDULE[seed % len(SCHEDULE)][0] == "lu_factor":
            trial = Trial(seed, "small")
            trial.run()
            assert not trial.faults, trial.report()
            labels.update(trial.labels())
    assert set().union(*WORLD.allgather(labels)) >= {"2D", "layered", "tournament"}


@pytest.mark.parametrize("name", "abcdefghijkl")
def test_no_share_hides_a_case(name):
    assert len(launches_of(name, FULL, "quick") - {1, 2}) == 1
    assert launches_of(name, (6, 8), "quick") >= {6}
    assert launches_of(name, FULL, "full") >= {1, 2, 4}
    assert launches_of(name, FULL, "full", is_layered=True) >= {1, 2, 4, 8}
    assert launches_of(name, (1, 2, 6), "full") == {1, 2, 6}
    assert launches_of(name, (2, 7, 8), "full") >= {2, 8}
