"""The MPI child: times first calls in both libraries, and sends each operation's seconds."""

import json
import sys
from functools import partial
from pathlib import Path
from statistics import median

import commla
from benchmarks import libraries
from benchmarks.binding import find_scalapack
from benchmarks.cases import Case
from benchmarks.cluster.cases import PEER_BLOCKS, TARGETS
from benchmarks.launch import send
from benchmarks.libraries import Library
from benchmarks.measure import WORLD, run
from benchmarks.operands import Operands
from benchmarks.probes import tolerance


def seconds(library: Library, warm_up: Case, cases: list[Case]) -> float:
    """The median of first calls. The last result is checked."""
    run(library(Operands(warm_up, WORLD)))
    times = []
    for case in cases:
        call = library(Operands(case, WORLD))
        time, returned = run(call)
        times.append(time)
    if not (residual := call.residual(returned)) <= tolerance(case.problem.dtype, max(case.size)):
        raise ArithmeticError(f"{case.name} has a residual of {residual:.1e}")
    return median(times)


def save_timeline(library: Library, case: Case, path: Path) -> None:
    call = library(Operands(case, WORLD))
    call.operands.restore()
    WORLD.Barrier()
    with commla.profile(timeline=True) as profile:
        call.run()
    commla.save_timeline(path, profile)


def main(
    names: list[str], n: int, prefix: str, samples: int, with_peer: bool, timelines: str | None
) -> None:
    scalapack = find_scalapack() if with_peer else None
    for name in names:
        case = partial(TARGETS[name].case, ranks=WORLD.size, prefix=prefix)
        sizes = [n + 1 + 2 * sample for sample in range(samples)]
        ours = libraries.native
        if not case(n).operation.native:
            ours = partial(libraries.routines, libraries.FromPython())
        reply = {"commla": seconds(ours, case(n // 2), [case(size) for size in sizes])}
        if scalapack:
            peer = partial(libraries.routines, scalapack, vectors=True)
            reply["peer"] = min(
                seconds(peer, case(n // 4, block=block), [case(s, block=block) for s in sizes])
                for block in PEER_BLOCKS
            )
        if timelines:
            save_timeline(ours, case(n - 1), Path(timelines) / f"{name}-{WORLD.size}.json")
        if WORLD.rank == 0:
            send(name=name, **reply)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
