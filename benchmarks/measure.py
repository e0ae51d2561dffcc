"""The MPI child: times one suite's cases in every library, and sends each row as it ends.

A case runs on several nearby sizes that the process has not seen, after a warm-up on another. At
each size the libraries take turns at a first call, and then at a repeat.
"""

import json
import os
import platform
import re
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import mpi4py
import numpy as np
import scipy
from mpi4py import MPI
from scipy.linalg import get_blas_funcs
from threadpoolctl import ThreadpoolController

import commla
from benchmarks import libraries
from benchmarks.binding import Scalapack, beside_drop_in, find_scalapack
from benchmarks.cases import Case, Cyclic, UnseenSizes
from benchmarks.launch import send
from benchmarks.libraries import Call, Library
from benchmarks.operands import Operands
from benchmarks.results import COMMLA, DROP_IN, NATIVE, PEER, SCIPY, Row, Settings, Timing
from benchmarks.suites import SWEEP, TARGETS, blank_row, select

WORLD = MPI.COMM_WORLD

# A case gets more than the fewest sizes while it has used less than its suite's seconds.
FEWEST_SIZES, MOST_SIZES = 3, 9
TARGET_SECONDS, OTHER_SECONDS = 3.0, 0.3
LONG_FLOPS = 3e10  # on a rank. Longer cases are searched and warmed up at half their size
SEARCH_SECONDS, SEARCH_RUNS = 0.05, 5  # for each layout
GEMM_ORDER = 2000
POLL_SECONDS = 0.004


def timed(call: Callable[[], Any], comm: MPI.Comm = WORLD) -> tuple[float, Any]:
    """The slowest rank's seconds, from a barrier, and what the call returned."""
    comm.Barrier()
    start = MPI.Wtime()
    returned = call()
    seconds = MPI.Wtime() - start
    return comm.allreduce(seconds, MPI.MAX), returned


def run(call: Call, calls: int = 1) -> tuple[float, Any]:
    """The mean seconds of so many calls in a row on restored operands, and the last result."""

    def in_a_row() -> Any:
        for _ in range(calls - 1):
            call.run()
        return call.run()

    call.operands.restore()
    seconds, returned = timed(in_a_row, call.operands.comm)
    return seconds / calls, returned


def record(call: Call, timing: Timing, *, repeat: bool) -> None:
    seconds, returned = run(call, call.operands.case.calls if repeat else 1)
    (timing.repeat if repeat else timing.first).append(seconds)
    timing.residuals.append(float(call.residual(returned)))


def best_layout(case: Case, scalapack: Library) -> Cyclic:
    def seconds(layout: Cyclic) -> float:
        call = scalapack(Operands(for_scalapack(case.on(layout)), WORLD))
        times = [run(call)[0]]
        while sum(times) < SEARCH_SECONDS and len(times) < SEARCH_RUNS:
            times.append(run(call)[0])
        return min(times)

    return min(case.layouts, key=seconds)


def for_scalapack(case: Case) -> Case:
    """The nearest case that it takes: Fortran order, and for LAPACK's routines no offsets."""
    offset = case.offset if case.operation.scalapack_takes_offsets else 0
    return replace(case, order="F", offset=offset)


def time_scipy(warm_up: Case, cases: list[Case], timing: Timing) -> None:
    def call(case: Case) -> Call:
        whole = replace(case.on(Cyclic((1, 1), 1)), destination=None, order="F", offset=0)
        return libraries.serial(Operands(whole, MPI.COMM_SELF))

    run(call(warm_up))
    for case in cases:
        record(call(case), timing, repeat=False)


def workspace(case: Case) -> float:
    """The most that a rank allocates in a native call, over the largest local array.

    The communicator is new, so the buffers that commla keeps between calls count too. Memory that
    is mapped directly, such as what a node's ranks share, does not.
    """
    comm = WORLD.Dup()
    call = libraries.native(Operands(case, comm))
    call.operands.restore()
    tracemalloc.start()
    call.run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    comm.Free()
    local = call.operands.parts[0].local.nbytes
    return WORLD.allreduce(peak, MPI.MAX) / WORLD.allreduce(local, MPI.MAX)


class Limit:
    """The least time that a case could take: all ranks at once on a local GEMM, or a copy."""

    def __init__(self, order: int) -> None:
        self._order = order
        self._rates: dict[np.dtype[Any], float] = {}

    def seconds(self, case: Case, timed_cases: list[Case]) -> list[float]:
        """Empty for a case that is neither rich in flops nor a copy, such as a one-column solve."""
        if not case.flops:
            rate = self._copy_rate(case)
            return [other.entries / rate for other in timed_cases]
        if case.flops < 10 * case.entries:
            return []
        # Noise only ever lowers the rate, so the best of the run counts. Long cases add a reading.
        dtype = case.problem.dtype
        if dtype not in self._rates or case.flops > LONG_FLOPS * case.ranks:
            self._rates[dtype] = max(self._gemm_rate(dtype), self._rates.get(dtype, 0))
        return [other.flops / self._rates[dtype] for other in timed_cases]

    def _gemm_rate(self, dtype: np.dtype[Any]) -> float:
        n, flops = (self._order * 5 // 8, 8) if dtype.kind == "c" else (self._order, 2)
        a, b, c = np.random.default_rng(0).random((3, n, n)).astype(dtype)
        gemm = partial(get_blas_funcs("gemm", dtype=dtype), 1, a.T, b.T, c=c.T, overwrite_c=True)
        return WORLD.size * flops * n**3 / min(timed(gemm)[0] for _ in range(3))

    def _copy_rate(self, case: Case) -> float:
        source, target = np.ones((2, case.entries // WORLD.size + 1), case.problem.dtype)
        return case.entries / min(timed(partial(np.copyto, target, source))[0] for _ in range(3))


class Node:
    """Rank 0's node, which SciPy can have to itself."""

    def __init__(self) -> None:
        places = WORLD.allgather((MPI.Get_processor_name(), _affinity()))
        neighbours = [cores for name, cores in places if name == places[0][0]]
        self._cores = set().union(*neighbours)
        self.pools = ThreadpoolController()
        self.count, self.ranks = len({name for name, _ in places}), len(neighbours)
        self.threads = min(self.ranks, len(self._cores) or self.ranks)

    def alone(self, work: Callable[[], object]) -> None:
        """Collective. Rank 0 works, and the others sleep: a blocking MPI call would spin."""
        if WORLD.rank == 0:
            with _pinned(self._cores), self.pools.limit(limits=self.threads):
                work()
        done = WORLD.Ibarrier()
        while not done.Test():
            time.sleep(POLL_SECONDS)


def _affinity() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


@contextmanager
def _pinned(cores: set[int]) -> Iterator[None]:
    """The threads that BLAS starts inherit these cores, even if the launcher bound the rank."""
    if own := _affinity():
        os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        if own:
            os.sched_setaffinity(0, own)


class Bench:
    def __init__(
        self, settings: Settings, scalapack: Scalapack | None, drop_in: Scalapack | None = None
    ) -> None:
        self.node = Node()
        self._settings, self._scalapack = settings, scalapack
        self._routines = partial(libraries.routines, drop_in or libraries.FromPython())
        self._limit = Limit(int(GEMM_ORDER / settings.shrink**0.5))
        self._unseen = UnseenSizes()

    def measure(self, named: Case, *, with_peer: bool = True) -> Row:
        row, case = blank_row(named), named.shrunk(self._settings.shrink)
        is_native = self._settings.interface == NATIVE and case.operation.native
        contenders = {COMMLA: libraries.native if is_native else self._routines}
        if with_peer and (peer := self._peer(case)):
            contenders[PEER] = peer
        with_scipy = "scipy" not in self._settings.skip and case.operation.scipy and case.calls == 1
        with_scipy = with_scipy and not (case.suite == SWEEP and PEER in contenders)

        is_long = case.flops > LONG_FLOPS * case.ranks
        warm_up = self._another(case.shrunk(2) if is_long else case)
        layout = case.layout
        if PEER in contenders and len(case.layouts) > 1:
            layout = best_layout(warm_up, contenders[PEER])
        case, warm_up = case.on(layout), warm_up.on(layout)
        for call in self._calls(contenders, warm_up).values():
            run(call)

        row.timings = {name: Timing() for name in contenders}
        timed_cases, start = [], time.perf_counter()
        while self._wants_more(case, len(timed_cases), time.perf_counter() - start):
            timed_cases.append(self._another(case))
            self._take_turns(contenders, timed_cases[-1], row, swapped=len(timed_cases) % 2 == 0)
        # SciPy comes last, so that no other call is timed on cores that it has just left.
        if with_scipy:
            row.timings[SCIPY] = Timing()
            self.node.alone(partial(time_scipy, warm_up, timed_cases, row.timings[SCIPY]))

        row.layout = str(layout) + (f" to {case.destination}" if case.destination else "")
        row.sizes = [list(other.size) for other in timed_cases]
        row.limits = self._limit.seconds(case, timed_cases) if case.calls == 1 else []
        if is_native and case.suite == TARGETS and case.operation.name in ("potrf", "getrf"):
            row.workspace = workspace(timed_cases[-1])
        if PEER in contenders and for_scalapack(case) != case:
            row.notes.append("†")
        return row

    def _peer(self, case: Case) -> Library | None:
        if case.operation.mpi:
            return libraries.mpi
        if case.operation.scalapack and self._scalapack:
            return partial(libraries.routines, self._scalapack, vectors=True)
        return None

    def _another(self, case: Case) -> Case:
        return case if case.calls > 1 else self._unseen.near(case)

    def _wants_more(self, case: Case, done: int, seconds: float) -> bool:
        if self._settings.samples:
            return done < self._settings.samples
        allowed = TARGET_SECONDS if case.suite == TARGETS else OTHER_SECONDS
        return WORLD.bcast(done < FEWEST_SIZES or (done < MOST_SIZES and seconds < allowed))

    def _calls(self, contenders: dict[str, Library], case: Case) -> dict[str, Call]:
        """On the very same arrays, where both take them."""
        operands = cache(partial(Operands, comm=WORLD))
        ours = for_scalapack(case) if self._settings.interface == DROP_IN else case
        cases = {COMMLA: ours, PEER: for_scalapack(case)}
        return {name: library(operands(cases[name])) for name, library in contenders.items()}

    def _take_turns(
        self, contenders: dict[str, Library], case: Case, row: Row, *, swapped: bool
    ) -> None:
        calls = self._calls(contenders, case)
        for repeat in (False, True) if case.calls == 1 else (True,):
            for name in reversed(calls) if swapped else calls:
                record(calls[name], row.timings[name], repeat=repeat)


def describe(node: Node, scalapack: Scalapack | None) -> tuple[dict[str, str], list[str]]:
    """The set-up, and the ways in which it is not fair."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    pools = node.pools.select(user_api="blas").info()
    blas = {f"{p['internal_api']} {p['version']} for {p.get('architecture', '?')}" for p in pools}
    threads = max((pool["num_threads"] for pool in pools), default=1)
    setup = {
        "Processor": model[1] if model else platform.machine(),
        "Job": f"ranks {WORLD.size}, nodes {node.count}",
        "MPI": " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split()),
        "BLAS": "; ".join(sorted(blas)) or "unknown",
        "Threads": f"{threads} for a rank, {node.threads} for SciPy",
        "Packages": ", ".join(f"{m.__name__} {m.__version__}" for m in (commla, np, scipy, mpi4py)),
        "Python": platform.python_version(),
    }
    unfair = []
    if not scalapack:
        unfair.append("There is no ScaLAPACK on mpi4py's MPI to compare with.")
    elif scalapack.shares_blas:
        setup["ScaLAPACK"] = f"{scalapack.path}, on commla's BLAS and MPI"
    else:
        setup["ScaLAPACK"] = f"{scalapack.path}, on commla's MPI but another BLAS"
        unfair.append(
            "ScaLAPACK runs on another BLAS than commla, so the ratios compare those too."
        )
    if threads > 1:
        unfair.append(f"A rank's BLAS has {threads} threads, where one was asked for.")
    if node.ranks > node.threads:
        unfair.append(f"{node.ranks} ranks share {node.threads} cores.")
    return setup, unfair


def main(settings: Settings, suite: str, start: int, retry: bool) -> None:
    """Begin at the suite's case `start`, which on a `retry` runs without its peer."""
    if WORLD.size != settings.ranks:
        raise RuntimeError(
            f"asked for {settings.ranks} ranks but got {WORLD.size}: "
            "does the launcher belong to mpi4py's MPI library?"
        )
    warnings.simplefilter("ignore", commla.LinAlgWarning)
    found = None
    if "scalapack" not in settings.skip:
        found = Scalapack(settings.scalapack) if settings.scalapack else find_scalapack()
    if settings.interface != DROP_IN:
        bench = Bench(settings, found)
    elif found:
        bench = Bench(settings, *beside_drop_in(found.path))
    else:
        raise RuntimeError("the drop-in needs a ScaLAPACK to stand in front of")
    setup, unfair = describe(bench.node, found)
    if WORLD.rank == 0:
        send(setup=setup, warnings=unfair)
    cases = [case for case in select(settings) if case.suite == suite][start:]
    for number, case in enumerate(cases):
        row = bench.measure(case, with_peer=not (retry and number == 0))
        if WORLD.rank == 0:
            send(row=row)


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    main(Settings(**job.pop("settings")), **job)
