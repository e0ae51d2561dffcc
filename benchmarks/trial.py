"""One library's call on one case: restored before each run, and checked after it."""

from typing import Any

import numpy as np

from benchmarks.libraries.base import Prepare
from benchmarks.operands import Operands
from benchmarks.probes import tolerance
from benchmarks.records import Timing
from benchmarks.timing import timed_together


class Trial:
    def __init__(self, prepare: Prepare, operands: Operands) -> None:
        self.operands = operands
        self.call = prepare(operands)
        self._inputs = [part.as_matrix(operands.comm) for part in operands.inputs]
        self._seconds: list[float] = []
        self._residuals: list[float] = []

    def run(self) -> float:
        """The slowest rank's seconds for one call."""
        operands = self.operands
        calls = operands.case.calls if self._seconds else 1

        def repeated() -> Any:
            for _ in range(calls - 1):
                self.call.run()
            return self.call.run()

        operands.restore()
        seconds, returned = timed_together(repeated, operands.comm)
        result = self.call.result(returned)
        self._residuals.append(operands.operation.residual(operands.problem, result, *self._inputs))
        self._seconds.append(seconds / calls)
        return seconds / calls

    def require_correct(self) -> None:
        case, residual = self.operands.case, self.timing().residual
        if not residual <= tolerance(self.operands.problem.dtype, max(case.size)):
            raise ArithmeticError(f"{case.name} came out wrong: residual {residual:.1e}")

    def timing(self) -> Timing:
        worst = float(np.max(self._residuals))  # unlike max(), this keeps a NaN
        return Timing(min(self._seconds), self._seconds[0], worst)
