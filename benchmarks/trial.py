"""One library's call on one case: restored before each run, and checked after it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

import commla
from benchmarks import check
from benchmarks.cases import Case, Cyclic, Operation
from benchmarks.operands import Part, operands
from benchmarks.timing import timed_together

Prepare = Callable[[Operation, list[Part]], Callable[[], Any]]


class Workspace:
    """A case's inputs in one layout, and the copies of them that a library may overwrite."""

    def __init__(self, case: Case, layout: Cyclic) -> None:
        self.case = case
        self.layout = layout
        self.inputs = operands(case, layout, MPI.COMM_WORLD.rank)
        self.parts = [part.copy() for part in self.inputs]

    def restore(self) -> None:
        for part, original in zip(self.parts, self.inputs, strict=True):
            np.copyto(part.local, original.local)


class Trial:
    def __init__(self, library: str, prepare: Prepare, workspace: Workspace) -> None:
        self.library = library
        self.residual = 0.0
        self.bytes_sent = 0
        self._workspace = workspace
        self._call = prepare(workspace.case.operation, workspace.parts)

    def run(self) -> float:
        space = self._workspace
        space.restore()
        with commla.traffic() as traffic:
            seconds, pivots = timed_together(self._call, MPI.COMM_WORLD)
        residual = check.residual(space.case.operation, space.inputs, space.parts[-1], pivots)
        if not residual <= check.TOLERANCE:
            raise ArithmeticError(
                f"{self.library} got {space.case.name} wrong on {space.layout}: "
                f"residual {residual:.1e}, tolerance {check.TOLERANCE:.0e}"
            )
        self.residual = max(self.residual, residual)
        self.bytes_sent = traffic.bytes
        return seconds
