"""Times one case in every library, which take turns so that all meet the same noise."""

from dataclasses import replace
from functools import cache, partial

from mpi4py import MPI

import commla
from benchmarks.binding import Scalapack
from benchmarks.cases import Case, Cyclic
from benchmarks.libraries import native, routines, serial
from benchmarks.limit import Limit
from benchmarks.memory import peak_workspace
from benchmarks.operands import Operands
from benchmarks.operations import OPERATIONS
from benchmarks.records import DROP_IN, NATIVE, PYTHON, SCALAPACK, SCIPY, Row, Settings
from benchmarks.search import best_layout
from benchmarks.suites import blank_row, default_repeats, takes_every_interface
from benchmarks.timing import sample
from benchmarks.trial import Trial

WORLD = MPI.COMM_WORLD
LIMIT_ORDER = 2048


class Bench:
    def __init__(
        self, settings: Settings, peer: Scalapack | None, drop_in: Scalapack | None
    ) -> None:
        self.node = serial.Node(WORLD)
        self._settings, self._drop_in = settings, drop_in
        self._peer = partial(routines.prepare, peer, vectors=True) if peer else None
        self._python = routines.FromPython()
        self._limit = Limit(int(LIMIT_ORDER / settings.shrink**0.5))

    def measure(self, case: Case, *, with_scalapack: bool = True) -> Row:
        row, skip = blank_row(case), self._settings.skip
        with_scalapack = bool(
            with_scalapack and self._peer and OPERATIONS[case.operation].scalapack
        )
        case = case.on(best_layout(case, self._peer) if with_scalapack else case.layout)
        trials = self._trials(case, with_scalapack)
        ours = next(iter(trials.values()))
        with_scipy = "scipy" not in skip
        scipy = _scipy_trial(case) if with_scipy and WORLD.rank == 0 else None

        with commla.traffic() as traffic:
            ours.run()
        limits = []
        for _ in range(self._settings.repeats or default_repeats(case)):
            if with_scipy:
                self.node.alone(lambda: sample(scipy.run))
            limits.append(self._limit.seconds(ours.operands))
            for trial in trials.values():
                sample(trial.run)

        row.timings = {name: trial.timing() for name, trial in trials.items()}
        if scipy:
            row.timings[SCIPY] = scipy.timing()
        row.layout, row.limit = str(case.layout), min(limits)
        row.bytes_moved = WORLD.allreduce(traffic.bytes)
        row.local_bytes = max(WORLD.allgather(max(x.local.nbytes for x in ours.operands.parts)))
        row.workspace = None if "memory" in skip else peak_workspace(ours.operands)
        if with_scalapack and (nearest := _nearest_for_scalapack(case)) != case:
            row.scalapack_case = nearest.name
        return row

    def _trials(self, case: Case, with_scalapack: bool) -> dict[str, Trial]:
        """commla's own comes first."""
        operation, nearest = OPERATIONS[case.operation], _nearest_for_scalapack(case)
        operands = cache(partial(Operands, comm=WORLD))
        every = takes_every_interface(case) and "interfaces" not in self._settings.skip
        every = every and not operation.native_only
        trials = {}
        if operation.native:
            trials[NATIVE] = Trial(native.prepare, operands(case))
        if every or not operation.native:
            trials[PYTHON] = Trial(partial(routines.prepare, self._python), operands(case))
        if every and with_scalapack and self._drop_in:
            trials[DROP_IN] = Trial(partial(routines.prepare, self._drop_in), operands(nearest))
        if with_scalapack:
            trials[SCALAPACK] = Trial(self._peer, operands(nearest))
        return trials


def _nearest_for_scalapack(case: Case) -> Case:
    takes_offsets = OPERATIONS[case.operation].scalapack_takes_offsets
    return replace(case, order="F", offset=case.offset if takes_offsets else 0)


def _scipy_trial(case: Case) -> Trial:
    whole = replace(case.on(Cyclic((1, 1), 1)), destination=None, order="F", offset=0)
    return Trial(serial.prepare, Operands(whole, MPI.COMM_SELF))
