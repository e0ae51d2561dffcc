"""The MPI child under `wire`: reads the kernel's byte counter around each operation."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mpi4py import MPI

import commla
from benchmarks.binding import find_scalapack
from benchmarks.cases import Case, Operation
from benchmarks.libraries import commla as ours
from benchmarks.libraries import scalapack
from benchmarks.network.cases import cases
from benchmarks.operands import Part
from benchmarks.records import send
from benchmarks.trial import Prepare, Trial, Workspace

WORLD = MPI.COMM_WORLD


def loopback_bytes() -> int:
    """Read while no rank sends."""
    WORLD.Barrier()
    line = next(x for x in Path("/proc/net/dev").read_text().splitlines() if "lo:" in x)
    WORLD.Barrier()
    return int(line.split(":")[1].split()[0])


def count(library: str, prepare: Prepare, case: Case) -> dict[str, float]:
    """Of a second call: on new connections TCP sends some data twice. Results are checked."""
    figures: dict[str, float] = {}

    def counting(operation: Operation, parts: list[Part]) -> Callable[[], Any]:
        call = prepare(operation, parts)

        def counted_call() -> Any:
            before, start = loopback_bytes(), time.perf_counter()
            with commla.traffic() as sent:
                result = call()
            figures["wire"] = loopback_bytes() - before
            figures["seconds"] = time.perf_counter() - start
            figures["traffic"] = WORLD.allreduce(sent.off_node_bytes)
            return result

        return counted_call

    trial = Trial(library, counting, Workspace(case, case.layouts[0]))
    trial.run()
    figures["first"] = figures["wire"]
    trial.run()
    return figures


def main() -> None:
    libraries: dict[str, Prepare] = {"commla": ours.prepare}
    if rival := find_scalapack():
        libraries["ScaLAPACK"] = partial(scalapack.prepare, rival)
    WORLD.alltoall(range(WORLD.size))  # connections are made at first use
    rows = {
        case.name: {name: count(name, prepare, case) for name, prepare in libraries.items()}
        for case in cases(WORLD.size)
    }
    if WORLD.rank == 0:
        send(rows=rows)


if __name__ == "__main__":
    main()
