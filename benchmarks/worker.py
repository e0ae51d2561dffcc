"""The MPI child: measures the cases for its number of ranks, and sends each row as it ends."""

import json
import sys
import warnings

import mpi4py
import numpy as np
import scipy
from mpi4py import MPI

import commla
from benchmarks import machine
from benchmarks.binding import Scalapack, beside_drop_in, find_scalapack
from benchmarks.measure import Bench
from benchmarks.records import Settings, send
from benchmarks.suites import select

WORLD = MPI.COMM_WORLD


def describe(bench: Bench, found: Scalapack | None) -> dict[str, str]:
    nodes = len(set(WORLD.allgather(MPI.Get_processor_name())))
    modules = commla, np, scipy, mpi4py
    return {
        "Processor": machine.processor(),
        "Job": f"{WORLD.size} rank{'s' * (WORLD.size > 1)} on {nodes} node{'s' * (nodes > 1)}",
        "MPI": " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split()),
        "BLAS of each rank": machine.blas(),
        "SciPy's threads": str(bench.node.threads),
        "ScaLAPACK": found.path if found else "none",
        "Python": sys.version.split()[0],
        "Packages": ", ".join(f"{module.__name__} {module.__version__}" for module in modules),
    }


def main(settings: Settings, ranks: int, start: int, retry: bool, preloaded: bool) -> None:
    """Begin at case `start`, which on a `retry` runs without ScaLAPACK."""
    if WORLD.size != ranks:
        raise RuntimeError(
            f"asked for {ranks} ranks but got {WORLD.size}: "
            "does the launcher belong to mpi4py's MPI library?"
        )
    warnings.simplefilter("ignore", commla.LinAlgWarning)
    found = None
    if "scalapack" not in settings.skip:
        found = Scalapack(settings.scalapack) if settings.scalapack else find_scalapack()
    bench = Bench(settings, *beside_drop_in(found.path) if found and preloaded else (found, None))
    setup = describe(bench, found)
    if WORLD.rank == 0:
        send(setup=setup)
    cases = [case for case in select(settings) if case.ranks == ranks][start:]
    for number, case in enumerate(cases):
        row = bench.measure(case, with_scalapack=not (retry and number == 0))
        if WORLD.rank == 0:
            send(row=row)


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    main(Settings(**job.pop("settings")), **job)
