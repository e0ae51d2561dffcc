"""One seed for each operation. `python -m tests.differential` runs any range of them."""

import pytest

from .differential.operations import SCHEDULE
from .differential.trial import Trial

SEEDS = {name: seed for seed, (name, _) in enumerate(SCHEDULE)}


@pytest.mark.mpi
@pytest.mark.layered
@pytest.mark.planner  # a trial decides that for itself
@pytest.mark.parametrize("seed", SEEDS.values(), ids=lambda seed: f"seed {seed}")
def test_a_random_call_agrees_with_numpy(seed):
    trial = Trial(seed)
    trial.run()
    assert not trial.faults, trial.report()
