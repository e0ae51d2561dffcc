"""The single-process child: times SciPy with every core."""

import sys

import numpy as np
import scipy

from benchmarks import machine
from benchmarks.cases import Case, select
from benchmarks.libraries.scipy import prepare
from benchmarks.operands import operands
from benchmarks.records import Settings, send
from benchmarks.timing import sample, timed


def measure(case: Case, repeats: int) -> float:
    inputs = operands(case, case.layouts[0], rank=0)
    parts = [part.copy() for part in inputs]
    call = prepare(case.operation, parts)

    def run() -> float:
        for part, original in zip(parts, inputs, strict=True):
            np.copyto(part.local, original.local)
        return timed(call)[0]

    return min(sample(run) for _ in range(repeats))


def main(settings: Settings) -> None:
    cases = select(1, settings.quick, settings.only)
    seconds = {case.name: measure(case, settings.repeats) for case in cases}
    setup = {
        "SciPy": f"{scipy.__version__} with NumPy {np.__version__}, cores {machine.cores()}",
        "BLAS, SciPy": machine.blas(),
    }
    send(setup=setup, seconds=seconds)


if __name__ == "__main__":
    main(Settings.decode(sys.argv[1]))
