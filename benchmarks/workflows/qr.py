"""The MPI child: Q and R of a tall matrix, in place, by commla and by pdgeqrf with pdorgqr."""

import sys
from functools import partial

from mpi4py import MPI

from benchmarks.binding import find_scalapack
from benchmarks.cases import Case, Cyclic
from benchmarks.libraries import native, routines
from benchmarks.operands import Operands
from benchmarks.search import best_layout
from benchmarks.trial import Trial

BLOCKS = (64, 32, 16, 8)  # ScaLAPACK gets the best of these
TARGET = 2

world = MPI.COMM_WORLD


def main(m: int, n: int, repeats: int) -> None:
    case = Case("qr", "", (m, n), tuple(Cyclic((world.size, 1), block) for block in BLOCKS))
    contenders = [native.prepare]
    if library := find_scalapack():
        contenders.append(partial(routines.prepare, library))
        case = case.on(best_layout(case, contenders[1]))
    operands = Operands(case, world)
    trials = [Trial(prepare, operands) for prepare in contenders]
    for trial in trials * repeats:
        trial.run()
        trial.require_correct()
    ours, *theirs = (trial.timing().seconds for trial in trials)
    rival = "ScaLAPACK not found"
    if theirs:
        ratio = theirs[0] / ours
        rival = f"ScaLAPACK {theirs[0]:.3f} s, {ratio:.2f} times as long; {TARGET} times: "
        rival += "met" if ratio >= TARGET else "MISSED"
    if world.rank == 0:
        print(f"qr of {m} × {n} on {case.layout}: commla {ours:.3f} s, {rival}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
