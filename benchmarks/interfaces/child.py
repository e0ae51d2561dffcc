"""One launch: ScaLAPACK alone, or else commla's three interfaces under `commla exec`."""

import ctypes
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from benchmarks import records
from benchmarks.binding import Scalapack, find_scalapack
from benchmarks.cases import Case, Cyclic
from benchmarks.libraries import commla as native
from benchmarks.libraries import scalapack as calls
from benchmarks.operands import Part
from benchmarks.trial import Trial, Workspace
from commla import scalapack

BLOCK = 64
WORLD = MPI.COMM_WORLD
REPEATS = 5
BRIEF_REPEATS = 40  # for sizes up to
BRIEF_SIZE = 512


class FromPython:
    """`commla.scalapack`, with the methods of the ctypes binding."""

    def __init__(self) -> None:
        self._contexts: dict[tuple[int, int], int] = {}

    def context(self, grid: tuple[int, int]) -> int:
        if grid not in self._contexts:
            self._contexts[grid] = scalapack.blacs_gridinit("R", *grid)
        return self._contexts[grid]

    def bind(self, name: str, *arguments: Any) -> Callable[[], Any]:
        function = getattr(scalapack, name)
        values = [value for argument in arguments for value in self._values(argument)]
        return partial(function, *values[: len(function.__signature__.parameters)])  # less info

    def _values(self, argument: Any) -> list[Any]:
        if not isinstance(argument, Part):
            return [argument]
        (grid, block), lld = argument.layout, max(1, len(argument.rows))
        desc = scalapack.descinit(*argument.shape, block, block, 0, 0, self.context(grid), lld)
        return [argument.local, 1, 1, desc]


def cases(n: int) -> dict[str, Case]:
    cols, rows = MPI.Compute_dims(WORLD.size, 2)
    layouts = (Cyclic((rows, cols), BLOCK),)
    return {
        "pdgemm": Case("matmul", (n, n, n), layouts),
        "pdpotrf": Case("cholesky", (n,), layouts),
        "pdgetrf": Case("lu", (n,), layouts),
        "pdtrsm": Case("solve_triangular", (n, n), layouts),
        "pdgemr2d": Case("redistribute", (n,), layouts, Cyclic((cols, rows), 2 * BLOCK)),
    }


def main() -> None:
    mode, *sizes = sys.argv[1:]
    if (found := find_scalapack()) is None:
        sys.exit("no ScaLAPACK library shares mpi4py's MPI")
    ctypes.CDLL(found.path, ctypes.RTLD_GLOBAL)
    linked = partial(calls.prepare, Scalapack(None))  # by name, as a compiled program calls it
    python = partial(calls.prepare, FromPython())
    libraries = {"native": native.prepare, "Python": python, "drop-in": linked}
    libraries = {"ScaLAPACK": linked} if mode == "alone" else libraries
    seconds = {}
    for n in map(int, sizes):
        for routine, case in cases(n).items():
            workspace = Workspace(case, case.layouts[0])
            trials = [Trial(name, prepare, workspace) for name, prepare in libraries.items()]
            repeats = BRIEF_REPEATS if n <= BRIEF_SIZE else REPEATS
            best = np.min([[trial.run() for trial in trials] for _ in range(repeats)], axis=0)
            seconds[f"{routine} {n}"] = dict(zip(libraries, best.tolist(), strict=True))
    if WORLD.rank == 0:
        records.send(seconds=seconds)


if __name__ == "__main__":
    main()
