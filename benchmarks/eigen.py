"""Time first calls of `eigh` and `svd` beside ScaLAPACK and ELPA, and print a Markdown table.

Run it under mpiexec, or under `benchmarks/cluster/run`. ELPA is left out if it isn't installed.
"""

import argparse
import ctypes
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from mpi4py import MPI

import commla
from benchmarks.binding import Scalapack, find_scalapack
from benchmarks.cases import Cyclic, grids
from benchmarks.measure import WORLD, Node, timed
from benchmarks.operands import Part
from benchmarks.probes import tolerance
from benchmarks.report import markdown

ELPA_API = 20260202
WARM_UP = 450


class Job(NamedTuple):
    title: str
    n: int
    share: float  # of the eigenvectors that are wanted, from the lowest on
    floor: float
    prefix: str = "d"
    is_svd: bool = False

    @property
    def count(self) -> int:
        return int(self.share * self.n)


JOBS = {
    "small": Job("All pairs", 1800, 1, 1.1),
    "all": Job("All pairs", 4000, 1, 1.1),
    "complex": Job("All pairs, complex", 2000, 1, 1.1, "z"),
    "tenth": Job("The lowest tenth", 4000, 0.1, 1.15),
    "values": Job("Values only", 4000, 0, 1.3),
    "svd": Job("SVD with vectors", 2000, 1, 2.5, is_svd=True),
}

Solver = Callable[[Job, commla.DistMatrix, Cyclic], Callable[[], Any]]
"""Prepares a call that may destroy the matrix, and that returns at least the wanted values."""


def matrix(job: Job, layout: Cyclic) -> commla.DistMatrix:
    shape, dtype = (job.n, job.n), {"d": float, "z": complex}[job.prefix]
    A = commla.random(
        shape, layout=commla.block_cyclic(shape, layout.block, layout.grid), dtype=dtype
    )
    A -= A.mean()
    if not job.is_svd:
        commla.mirror(A)
    return A


def keywords(job: Job) -> dict[str, Any]:
    subset = (0, job.count - 1) if 0 < job.share < 1 else None
    return {"eigvals_only": not job.share, "subset_by_index": subset, "check_finite": False}


def by_commla(job: Job, A: commla.DistMatrix, _: Cyclic) -> Callable[[], Any]:
    if job.is_svd:
        return lambda: commla.svd(A, check_finite=False)[1]
    solve = partial(commla.eigh, A, **keywords(job))
    return (lambda: solve()[0]) if job.share else solve


def by_scalapack(library: Scalapack, job: Job, A: commla.DistMatrix, layout: Cyclic) -> Callable:
    """Divide and conquer for all pairs, and otherwise MRRR."""
    a, z, vt = (
        Part(A.shape, (0, 0), layout, A.rows, A.cols, np.array(A.local, order="F"), len(A.local))
        for _ in "azv"
    )
    n, is_complex, w = job.n, job.prefix == "z", np.empty(job.n)
    room, info = 4 * A.local.size + 400 * n + 4 * n * layout.block, np.zeros(1, np.intc)
    work = [np.ones(room, A.dtype), room, *[np.ones(room), room] * is_complex]
    work += [np.ones(40 * n, np.intc), 40 * n, info]
    stem = f"p{job.prefix}{'he' if is_complex else 'sy'}ev"
    if job.is_svd:
        call = library.bind("pdgesvd", "V", "V", n, n, a, w, z, vt, *work[:2], info)
    elif job.share == 1:
        call = library.bind(stem + "d", "V", "L", n, a, w, z, *work)
    else:
        letters, found = "VI" if job.share else "NA", np.zeros((2, 1), np.intc)
        bounds = 0.0, 0.0, 1, max(1, job.count)
        call = library.bind(stem + "r", *letters, "L", n, a, *bounds, *found, w, z, *work)
    return lambda: (call(), w)[1]


def by_elpa(
    library: ctypes.CDLL, stages: int, job: Job, A: commla.DistMatrix, layout: Cyclic
) -> Callable[[], Any]:
    error = ctypes.byref(ctypes.c_int())
    library.elpa_allocate.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(library.elpa_allocate(error))
    row, col = divmod(WORLD.rank, layout.grid[1])
    settings = {
        "na": job.n,
        "nev": job.count or job.n,
        "local_nrows": A.local.shape[0],
        "local_ncols": A.local.shape[1],
        "nblk": layout.block,
        "mpi_comm_parent": WORLD.py2f(),
        "process_row": row,
        "process_col": col,
    }
    for name, value in settings.items():
        library.elpa_set_integer(handle, name.encode(), value, error)
    library.elpa_setup(handle)
    library.elpa_set_integer(handle, b"solver", stages, error)
    a, w = np.array(A.local, order="F"), np.empty(job.n)
    arrays, kind = [a, w, a.copy("F")], "dc" if job.prefix == "z" else "d"
    routine = library[f"elpa_eigen{'vectors' if job.share else 'values'}_a_h_a_{kind}"]
    pointers = [x.ctypes.data_as(ctypes.c_void_p) for x in arrays[: 3 if job.share else 2]]
    return lambda: (routine(handle, *pointers, error), w)[1]


def peers() -> dict[str, Solver]:
    found: dict[str, Solver] = {}
    if scalapack := find_scalapack():
        found["ScaLAPACK"] = partial(by_scalapack, scalapack)
    if (path := Path(sys.prefix, "lib", "libelpa.so")).exists():
        elpa = ctypes.CDLL(str(path))
        if elpa.elpa_init(ELPA_API):
            raise OSError(f"{path} is older than ELPA {ELPA_API}")
        found |= {f"ELPA{stages}": partial(by_elpa, elpa, stages) for stages in (1, 2)}
    return found


def seconds(solver: Solver, job: Job, layout: Cyclic) -> tuple[float, Any]:
    for sized in job._replace(n=WARM_UP), job:
        result = timed(solver(sized, matrix(sized, layout), layout))
    return result[0], result[1][: job.count or job.n]


def scipy_seconds(job: Job, layout: Cyclic) -> float:
    """On all cores of rank 0's node."""
    a, times = matrix(job, layout).gather(root=0), [0.0]
    call = partial(scipy.linalg.eigh, a, **keywords(job), driver="evd" if job.share == 1 else None)
    call = partial(scipy.linalg.svd, a, check_finite=False) if job.is_svd else call
    Node().alone(lambda: times.append(timed(call, MPI.COMM_SELF)[0]))
    return times[-1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eigen", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument(
        "--blocks", nargs="+", type=int, default=[32, 64], help="a peer's best counts"
    )
    parser.add_argument("--scipy", action="store_true", help="not in virtual time")
    args, others, lines = parser.parse_args(), peers(), []
    layouts = [Cyclic(grids(WORLD.size)[0], block) for block in args.blocks]
    for job in map(JOBS.get, args.only):
        ours, values = seconds(by_commla, job, layouts[0])
        times = []
        for name, solver in others.items():
            if job.is_svd and name != "ScaLAPACK":
                times.append(np.inf)
                continue
            runs = [seconds(solver, job, layout) for layout in layouts]
            if abs(runs[0][1] - values).max() > tolerance(float, job.n) * abs(values).max():
                raise ArithmeticError(f"{name} and commla differ about {job.title}")
            times.append(min(time for time, _ in runs))
        speed = f"{min(times) / ours:.2f}×" if times else ""
        times += [scipy_seconds(job, layouts[0])] if args.scipy else []
        cells = (f"{time:.2f}" if time < np.inf else "" for time in (ours, *times))
        lines.append([f"{job.title}, n = {job.n}", *cells, speed, f"{job.floor}×"])
    if WORLD.rank == 0:
        names = ["commla", *others, *["SciPy"] * args.scipy]
        print(markdown(["Seconds", *names, "Against the best peer", "Floor"], lines))


if __name__ == "__main__":
    main()
