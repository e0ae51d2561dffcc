"""Time the GPU targets' first calls, in float64, on one GPU. Run it without mpiexec.

A wrong result fails the run; a missed target is only reported. Each line appears as soon as it is
known, so a run that is cut short still tells something.
"""

import argparse
import os
import shlex
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import scipy.linalg

import commla
from benchmarks import launch
from commla import DistMatrix

OPERATIONS = ("matmul", "cholesky", "lu")
BELOW_SIZE = (24, 40, 56)  # the timed sizes: each new, and none a power of two
TOLERANCE = 1e-9

Times = dict[str, float]


def timed(call: Callable[[], Any], like: DistMatrix) -> tuple[float, Any]:
    """The seconds until the GPU has finished for all ranks of that matrix, and the result."""
    import cupy

    cupy.cuda.Device().synchronize()
    like.comm.Barrier()
    start = time.perf_counter()
    result = call()
    cupy.cuda.Device().synchronize()
    return max(like.comm.allgather(time.perf_counter() - start)), result


def check(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    if not np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max():
        raise ArithmeticError(f"{name} gave a wrong result")


def probe(n: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(n)


def random(n: int, seed: int = 0) -> DistMatrix:
    return commla.random((n, n), seed=seed, device="cuda")


def definite(n: int) -> DistMatrix:
    R = random(n)
    A = commla.eye(n, device="cuda")
    commla.transform(R, A, beta=2 * n)
    return commla.transform(R.T, A, beta=1)


def product(A: DistMatrix, B: DistMatrix, C: DistMatrix) -> float:
    seconds, _ = timed(lambda: commla.matmul(A, B, out=C), C)
    x = probe(A.shape[0])
    check("matmul", C @ x, A @ (B @ x))
    return seconds


def factorization(A: DistMatrix, factor: Callable[..., Any], solve: Callable[..., Any]) -> float:
    """In place, as cuSOLVER works."""
    work, x = A.copy(), probe(A.shape[0])
    seconds, factors = timed(lambda: factor(work, overwrite_a=True, check_finite=False), A)
    check(solve.__name__, A @ solve(factors, A @ x), A @ x)
    return seconds


def shared(n: int) -> Times:
    def cholesky(a: DistMatrix, **keywords: Any) -> Any:
        return commla.cho_factor(a, lower=True, **keywords)

    return {
        "matmul": product(*(random(n // 2, seed) for seed in range(3))),
        "cholesky": factorization(definite(n), cholesky, commla.cho_solve),
        "lu": factorization(random(n), commla.lu_factor, commla.lu_solve),
    }


def on_cusolver(A: DistMatrix, routine: str) -> float:
    """`cupy.linalg` would copy the matrix, so this calls the binding beneath it."""
    import cupy
    from cupy_backends.cuda.libs import cublas, cusolver

    n, a, handle = A.shape[0], cupy.asfortranarray(A.local), cusolver.create()
    pivots, info = cupy.zeros(n, np.int32), cupy.zeros(1, np.int32)
    first = cublas.CUBLAS_FILL_MODE_LOWER if routine == "dpotrf" else n
    problem = handle, first, n, a.data.ptr, n
    work = cupy.empty(max(1, getattr(cusolver, f"{routine}_bufferSize")(*problem)))
    rest = work.data.ptr, work.size if routine == "dpotrf" else pivots.data.ptr, info.data.ptr
    seconds, _ = timed(lambda: getattr(cusolver, routine)(*problem, *rest), A)
    if info.get()[0]:
        raise ArithmeticError(f"cuSOLVER's {routine} failed")
    return seconds


def peers(n: int) -> Times:
    import cupy

    A, B, C = (random(n // 2, seed) for seed in range(3))
    return {
        "cupy": timed(lambda: cupy.matmul(A.local.T, B.local.T, out=C.local.T), C)[0],
        "cusolver cholesky": on_cusolver(definite(n), "dpotrf"),
        "cusolver lu": on_cusolver(random(n), "dgetrf"),
    }


def copies(n: int) -> Times:
    import cupy

    A, B, x = random(n), random(n, 1), probe(n)
    edges = [0, n // 3, n // 2, n]
    C = commla.zeros((n, n), layout=commla.blocked(edges, edges, [[0] * 3] * 3), device="cuda")
    times = {
        "copy": timed(lambda: cupy.copyto(B.local.T, A.local.T), A)[0],
        "redistribute": timed(lambda: commla.transform(A, C), A)[0],
        "transpose": timed(lambda: commla.transform(A.T, B), A)[0],
    }
    check("redistribute", C @ x, A @ x)
    check("transpose", B @ x, x @ A)
    return times


def offloading(n: int) -> Times:
    matrices = [random(n, seed) for seed in range(3)]
    resident = product(*matrices)
    matrices = [M.to("cpu") for M in matrices]
    matrices[2].local[...] = 0
    with commla.options(device="cuda"):
        return {"resident": resident, "offloaded": product(*matrices)}


def alone(n: int) -> Times:
    return shared(n) | peers(n) | copies(n) | offloading(n)


def on_scipy(n: int) -> Times:
    def seconds(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
        start = time.perf_counter()
        function(*arguments, **keywords)
        return time.perf_counter() - start

    a = np.random.default_rng(0).random((n, n)).T
    half = np.asfortranarray(a[: n // 2, : n // 2])
    keywords = {"overwrite_a": True, "check_finite": False}
    times = {"matmul": seconds(scipy.linalg.blas.dgemm, 1, half, half)}
    times["lu"] = seconds(scipy.linalg.lu_factor, a.copy("F"), **keywords)
    np.fill_diagonal(a, 2 * n)
    return times | {"cholesky": seconds(scipy.linalg.cho_factor, a, True, **keywords)}


PARTS = {"alone": alone, "shared": shared, "scipy": on_scipy}


def measure_in_this_job(part: str, size: int) -> None:
    """The medians, after a warm-up that compiles the kernels. SciPy is slow, and runs once."""
    from mpi4py import MPI  # this starts MPI, which the parent must not

    PARTS[part](size // 3)
    steps = BELOW_SIZE[1:2] if part == "scipy" else BELOW_SIZE
    samples = [PARTS[part](size - step) for step in steps]
    if MPI.COMM_WORLD.rank == 0:
        launch.send(**{name: median(times[name] for times in samples) for name in samples[0]})


def report(name: str, seconds: float, peer: str, peer_seconds: float, target: float) -> None:
    speed = peer_seconds / seconds
    print(
        f"{name:<22}{seconds:9.4f} s   {peer:<16}{peer_seconds:9.4f} s   "
        f"speed {speed:6.2f}, target {target:5.2f}   {'met' if speed >= target else 'MISSED'}",
        flush=True,
    )


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--size", type=int, default=32768, help="the factorizations are just below; matmul is half")
    add("--ranks", type=int, nargs="+", default=[2, 4], help="that share the GPU (default 2 4)")
    add("--skip", nargs="+", default=[], choices=["shared", "scipy"], help="those ranks, or SciPy")
    add("--mpiexec", type=shlex.split, metavar="CMD", help="the launcher; '-n RANKS' is appended")
    add("--timeout", type=int, default=600, metavar="SECONDS", help="a launch (default 600)")
    add("--child", choices=PARTS, help=argparse.SUPPRESS)
    return parser


def main() -> None:
    args = make_parser().parse_args()
    if args.child:
        measure_in_this_job(args.child, args.size)
        return
    mpiexec = args.mpiexec or launch.default_mpiexec()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

    def measure(part: str, ranks: int = 1) -> Times:
        # One rank runs without a launcher, which might bind it to one core.
        launcher = [*mpiexec, "-n", str(ranks)] if ranks > 1 else []
        threads = launch.cores() // ranks or 1
        if part != "scipy":  # which GPU and which transport
            info = [*launcher, sys.executable, "-m", "commla", "info"]
            print(f"\n{launch.output_of(info, launch.child_environment(threads), args.timeout)}")
        child = launch.module("gpu", "--child", part, "--size", args.size)
        return launch.child([*launcher, *child], threads, args.timeout)

    one = measure("alone")
    report("matmul", one["matmul"], "cupy.matmul", one["cupy"], 0.97)
    for name in "cholesky", "lu":
        report(name, one[name], "cuSOLVER", one[f"cusolver {name}"], 1)
    report("offloaded matmul", one["offloaded"], "on the device", one["resident"], 0.85)
    for name in "redistribute", "transpose":
        report(name, one[name], "device copy", one["copy"], 0.6)
    for ranks in () if "shared" in args.skip else args.ranks:
        several = measure("shared", ranks)
        for name in OPERATIONS:
            report(f"{name}, {ranks} ranks", several[name], "one rank", one[name], 0.7)
    if "scipy" not in args.skip:
        host = measure("scipy")
        for name in OPERATIONS:
            report(name, one[name], "SciPy", host[name], 20)


if __name__ == "__main__":
    try:
        main()
    except launch.LaunchError as error:
        sys.exit(str(error))
