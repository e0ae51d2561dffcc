"""The MPI child under `wire`: reads the kernel's byte counter around each operation."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from mpi4py import MPI

import commla
from benchmarks.binding import find_scalapack
from benchmarks.cases import Case
from benchmarks.libraries import native, routines
from benchmarks.libraries.base import Call, Prepare
from benchmarks.network.cases import cases, title
from benchmarks.operands import Operands
from benchmarks.records import send
from benchmarks.trial import Trial

WORLD = MPI.COMM_WORLD


def loopback_bytes() -> int:
    """Read while no rank sends."""
    WORLD.Barrier()
    line = next(x for x in Path("/proc/net/dev").read_text().splitlines() if "lo:" in x)
    WORLD.Barrier()
    return int(line.split(":")[1].split()[0])


def count(prepare: Prepare, case: Case) -> dict[str, float]:
    """Of a second call: on new connections TCP sends some data twice. Results are checked."""
    figures: dict[str, float] = {}

    def counting(operands: Operands) -> Call:
        call = prepare(operands)

        def counted_call() -> Any:
            before, start = loopback_bytes(), time.perf_counter()
            with commla.traffic() as sent:
                result = call.run()
            figures["wire"] = loopback_bytes() - before
            figures["seconds"] = time.perf_counter() - start
            figures["traffic"] = WORLD.allreduce(sent.off_node_bytes)
            return result

        return call._replace(run=counted_call)

    trial = Trial(counting, Operands(case, WORLD))
    trial.run()
    figures["first"] = figures["wire"]
    trial.run()
    trial.require_correct()
    return figures


def main() -> None:
    libraries: dict[str, Prepare] = {"commla": native.prepare}
    if rival := find_scalapack():
        libraries["ScaLAPACK"] = partial(routines.prepare, rival)
    WORLD.alltoall(range(WORLD.size))  # connections are made at first use
    rows = {
        title(case): {name: count(prepare, case) for name, prepare in libraries.items()}
        for case in cases(WORLD.size)
    }
    if WORLD.rank == 0:
        send(rows=rows)


if __name__ == "__main__":
    main()
