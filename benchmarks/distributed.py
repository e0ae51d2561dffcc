"""The MPI child: times commla, ScaLAPACK and the limit."""

import sys
from collections import defaultdict
from functools import partial

from mpi4py import MPI

from benchmarks import machine
from benchmarks.binding import Scalapack, find_scalapack
from benchmarks.cases import Case, Cyclic, select
from benchmarks.libraries import commla, scalapack
from benchmarks.limit import Limit
from benchmarks.records import Row, Settings, send
from benchmarks.timing import sample
from benchmarks.trial import Prepare, Trial, Workspace

HOPELESS = 1.4
"""The sweep drops a grid whose best time so far is this many times the best grid's."""


def best_layout(case: Case, prepare: Prepare) -> Cyclic:
    if len(case.layouts) == 1:
        return case.layouts[0]
    times: dict[Cyclic, float] = {}
    for layout in case.layouts:
        on_this_grid = [seconds for tried, seconds in times.items() if tried.grid == layout.grid]
        if not on_this_grid or min(on_this_grid) <= HOPELESS * min(times.values()):
            times[layout] = sample(Trial("ScaLAPACK", prepare, Workspace(case, layout)).run)
    return min(times, key=times.__getitem__)


def measure(case: Case, rival: Prepare | None, limit: Limit, repeats: int) -> Row:
    layout = best_layout(case, rival) if rival else case.layouts[0]
    space = Workspace(case, layout)
    ours = Trial("commla", commla.prepare, space)
    theirs = Trial("ScaLAPACK", rival, space) if rival else None
    first_call = ours.run()

    # Taking turns exposes all three to the same noise.
    times = defaultdict(list)
    for _ in range(repeats):
        times["limit"].append(sample(partial(limit.seconds, case, space.inputs[0], space.parts[0])))
        times["commla"].append(sample(ours.run))
        if theirs:
            times["scalapack"].append(sample(theirs.run))

    return Row(
        name=case.name,
        layout=f"{layout} to {case.target}" if case.target else str(layout),
        commla=min(times["commla"]),
        first_call=first_call,
        residual=ours.residual,
        bytes_moved=MPI.COMM_WORLD.allreduce(ours.bytes_sent),
        limit=min(times["limit"]),
        scalapack=min(times["scalapack"], default=None),
        scalapack_residual=theirs.residual if theirs else None,
    )


def main(settings: Settings) -> None:
    world = MPI.COMM_WORLD
    if world.size != settings.ranks:
        raise RuntimeError(
            f"asked for {settings.ranks} ranks but got {world.size}: "
            "does the launcher belong to mpi4py's MPI library?"
        )
    library = Scalapack(settings.scalapack) if settings.scalapack else find_scalapack()
    rival = partial(scalapack.prepare, library) if library else None
    limit = Limit(768 if settings.quick else 2048)

    rows = []
    for case in select(settings.ranks, settings.quick, settings.only):
        rows.append(measure(case, rival, limit, settings.repeats))
        if world.rank == 0:
            print(f"{case.name}: commla {rows[-1].commla:.3g} s", file=sys.stderr, flush=True)

    nodes = len(set(world.allgather(MPI.Get_processor_name())))
    if world.rank == 0:
        setup = {
            "Processor": machine.processor(),
            "Ranks": f"{world.size} on {nodes} node{'s' * (nodes > 1)}",
            "MPI": " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split()),
            "BLAS, each rank": machine.blas(),
            "ScaLAPACK": library.path if library else "not found",
        }
        send(setup=setup, rows=rows)


if __name__ == "__main__":
    main(Settings.decode(sys.argv[1]))
