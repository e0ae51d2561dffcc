"""Count bytes on the wire beside ScaLAPACK's, and time the all-reduce and the planner.

Run it without mpiexec. Counting needs MPICH, root and iproute2: see the `wire` script.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

import commla
from benchmarks import launch
from benchmarks.network.cases import Network, cases, predicted, title
from benchmarks.timing import timed

WIRE = Path(__file__).with_name("wire")
NETWORKS = [Network(4, 4), Network(16, 16), Network(64, 64), Network(16, 4)]
SLOW_NETWORK = Network(16, 16, "1gbit")
TIMEOUT = 1800


def run(module: str, ranks: int, *prefix: str) -> Any:
    python = [sys.executable, "-m", "mpi4py", "-m", f"benchmarks.network.{module}"]
    command = [*prefix, *launch.default_mpiexec(), "-n", str(ranks), *python]
    return launch.child(command, 1, TIMEOUT)["rows"]


def count(network: Network) -> Any:
    flags = ["--nodes", str(network.nodes)] if network.nodes < network.ranks else []
    flags += ["--rate", network.rate] if network.rate else []
    rows = run("counted", network.ranks, str(WIRE), *flags)
    seconds = "   seconds ScaLAPACK" if network.rate else ""
    print(f"\n{network!s:26} MB: wire     first traffic() predicted ScaLAPACK{seconds}")
    for case in cases(network.ranks):
        ours, theirs = rows[title(case)]["commla"], rows[title(case)].get("ScaLAPACK", {})
        nbytes = [ours[key] for key in ("wire", "first", "traffic")]
        nbytes += predicted(case, network), theirs.get("wire")
        figures = [x and x / 1e6 for x in nbytes]
        figures += [ours["seconds"], theirs.get("seconds")] if network.rate else []
        print(f"{title(case):25}", *(f"{x:9.4g}" if x else " " * 9 for x in figures), flush=True)
    return rows


def time_allreduce() -> None:
    print(f"\n{'all-reduce on 2 ranks':22} µs: commla        MPI  speed")
    for nbytes, row in run("allreduce", 2).items():
        ours, theirs = row["commla"] * 1e6, row["MPI"] * 1e6
        print(f"{int(nbytes):16,} bytes {ours:10.1f} {theirs:10.1f} {theirs / ours:5.2f}x")


def time_planner() -> None:
    print("\nseconds for predict, from and to block 64, with 64 ranks a node")
    for side, n in (64, 65_536), (256, 262_144):
        layout = commla.block_cyclic((n, n), 64, (side, side))
        for op, shape in ("matmul", (n, n, n)), ("cholesky", (n, n)), ("lu", (n, n)):
            where = {"ranks": side**2, "layouts": [layout] * len(shape), "ranks_per_node": 64}
            seconds, _ = timed(partial(commla.predict, op, shape, **where))
            print(f"{op:9} {n:7} on {side**2:6} ranks {seconds:6.2f}")


def main() -> None:
    parts = ["bytes", "slow", "allreduce", "planner"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.network", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--plot", type=Path, metavar="PATH", help="bytes against ranks (matplotlib)"
    )
    args = parser.parse_args()
    if "bytes" in args.only:
        counted = {network: count(network) for network in NETWORKS}
        if args.plot:
            from benchmarks.network.plot import plot

            plot(counted, args.plot)
    if "slow" in args.only:
        count(SLOW_NETWORK)
    if "allreduce" in args.only:
        time_allreduce()
    if "planner" in args.only:
        time_planner()


if __name__ == "__main__":
    try:
        main()
    except launch.LaunchError as error:
        sys.exit(str(error))
