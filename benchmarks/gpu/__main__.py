"""Time the GPU targets, in float64, on one GPU. Run it without mpiexec.

A wrong result fails the run; a missed target is only reported. Each line appears as soon as it is
known, so a run that is cut short still tells something.
"""

import argparse
import os
import shlex
import sys

from benchmarks import launch

OPERATIONS = ("matmul", "cholesky", "lu")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--size", type=int, default=32768, help="of the factorizations; matmul has half of it")
    add(
        "--skip", nargs="+", default=[], choices=["shared", "scipy"], help="2 and 4 ranks, or SciPy"
    )
    add("--mpiexec", type=shlex.split, metavar="CMD", help="the launcher; '-n RANKS' is appended")
    add("--timeout", type=int, default=600, metavar="SECONDS", help="a launch (default 600)")
    return parser


def report(name: str, seconds: float, peer: str, peer_seconds: float, target: float) -> None:
    speed = peer_seconds / seconds
    print(
        f"{name:<22}{seconds:9.4f} s   {peer:<16}{peer_seconds:9.4f} s   "
        f"speed {speed:6.2f}, target {target:5.2f}   {'met' if speed >= target else 'MISSED'}",
        flush=True,
    )


def main() -> None:
    args = make_parser().parse_args()
    mpiexec = args.mpiexec or launch.default_mpiexec()
    os.environ["CUDA_VISIBLE_DEVICES"] = os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

    def measure(part: str, ranks: int = 1) -> dict:
        # One rank runs without a launcher, which might bind it to one core.
        launcher = [*mpiexec, "-n", str(ranks)] if ranks > 1 else []
        script = ["-m", "mpi4py", "-m", "benchmarks.gpu.child", part, str(args.size)]
        threads = len(os.sched_getaffinity(0)) // ranks or 1
        return launch.child([*launcher, sys.executable, *script], threads, args.timeout)

    alone = measure("alone")
    print(f"{alone['gpu']}, n = {args.size}")
    report("matmul", alone["matmul"], "cupy.matmul", alone["cupy"], 0.97)
    for name in "cholesky", "lu":
        report(name, alone[name], "cuSOLVER", alone[f"cusolver {name}"], 1)
    report("offloaded matmul", alone["offloaded"], "on the device", alone["resident"], 0.85)
    for name in "redistribute", "transpose":
        report(name, alone[name], "device copy", alone["copy"], 0.6)
    for ranks in () if "shared" in args.skip else (2, 4):
        shared = measure("shared", ranks)
        for name in OPERATIONS:
            report(
                f"{name}, {ranks}, {shared['transport']}",
                shared[name],
                "one rank",
                alone[name],
                0.7,
            )
    if "scipy" not in args.skip:
        host = measure("scipy")
        for name in OPERATIONS:
            report(name, alone[name], "SciPy", host[name], 20)


if __name__ == "__main__":
    try:
        main()
    except launch.LaunchError as error:
        sys.exit(str(error))
