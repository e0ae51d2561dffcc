"""The course of one seed: choose communicators, make the call, and have one rank judge it."""

import functools
import traceback
import warnings
from collections import Counter

import numpy as np
from mpi4py import MPI

import commla

from .. import device, grids
from ..support import RANK, SIZE, WORLD
from .case import Case
from .operations import SCHEDULE
from .storage import LocalPart, ScalapackMatrix, assembled


def operation_of(seed):
    return SCHEDULE[seed % len(SCHEDULE)][0]


@functools.cache
def split_world(cut, reverse):
    """The ranks below `cut`, or those from it on. It is kept, so that cases reuse its buffers."""
    return WORLD.Split(int(cut <= RANK), -RANK if reverse else RANK)


class Trial:
    """The whole launch takes one case, or two disjoint parts of it take one each."""

    def __init__(self, seed, scale=None):
        rng = np.random.default_rng([seed, SIZE])
        cut = int(rng.integers(1, SIZE + 1)) if rng.random() < 0.3 else SIZE
        comm = split_world(cut, bool(rng.integers(2))) if cut < SIZE else WORLD
        self.is_fresh = rng.random() < 0.03
        self.is_steered = rng.random() < 0.85  # the rest test the planner's own choice
        self.seed, self.is_judge, self.faults = seed, comm.rank == 0, []
        name, self.operation = SCHEDULE[seed % len(SCHEDULE)]
        choices = np.random.default_rng([seed, SIZE, 1 + (cut <= RANK)])
        comm = MPI.Intracomm(comm.Dup()) if self.is_fresh else comm
        self.factored = Counter()
        self.scale, self.case = scale, Case(name, choices, comm, scale)

    def run(self):
        """Afterwards the judge has the faults that any rank of its case found."""
        watching = grids.watching(steer=self.is_steered)
        with warnings.catch_warnings(), self.case.cleanup, watching as self.factored:
            warnings.simplefilter("error", RuntimeWarning)
            steps = self.operation(self.case)
            mine = self._attempt(lambda: local_parts(next(steps)))
            reports = self.case.comm.gather((self.faults, mine))
            if self.is_judge:
                self.faults = [*dict.fromkeys(fault for faults, _ in reports for fault in faults)]
                if not self.faults:
                    self._attempt(lambda: finish(steps, joined([parts for _, parts in reports])))
        if self.is_fresh:
            self.case.comm.Free()

    def _attempt(self, step):
        try:
            return step()
        except Exception:
            self.faults.append(traceback.format_exc())

    def labels(self):
        case = self.case
        is_large = case.scale in ("lopsided", "large")
        facts = {"large": is_large, "aliased": case.aliased, "refused": case.refused}
        ran = grids.grids_in(self.factored)
        facts["2D"] = any(min(rows, cols) > 1 for rows, cols, _ in ran)
        facts["layered"] = any(layers > 1 for _, _, layers in ran)
        facts["tournament"] = self.factored[grids.TOURNAMENT]
        return [
            label for label, true in (facts | {"cases": 1, "failed": self.faults}).items() if true
        ]

    def report(self):
        title = f"seed {self.seed}: {self.case.name} on {self.case.size} of {SIZE} ranks"
        replay = f"python -m tests.differential --ranks {SIZE} --seeds {self.seed}"
        replay += f" --scale {self.scale}" if self.scale else ""
        factored = [f"factored on {grid}" for grid in grids.grids_in(self.factored)]
        return "\n  ".join([title, replay, *self.case.notes, *factored, *self.faults])


def local_parts(result):
    """What this rank holds of a result. Only plain MPI takes it to the judge."""
    if isinstance(result, tuple | list):
        return [*map(local_parts, result)]
    if isinstance(result, commla.DistMatrix | ScalapackMatrix):
        blocks = [(rows, cols, device.get(array)) for rows, cols, array in result.blocks()]
        return LocalPart(result.shape, result.dtype, blocks)
    return result


def joined(parts):
    """The result, from each rank's part of it."""
    if isinstance(parts[0], list):
        return [*map(joined, zip(*parts, strict=True))]
    if isinstance(parts[0], LocalPart):
        return assembled(parts)
    assert len({np.asarray(part).tobytes() for part in parts}) == 1, "the ranks' results differ"
    return parts[0]


def finish(steps, result):
    try:
        steps.send(result)
    except StopIteration:
        return
    raise AssertionError("an operation must yield only once")
