"""Time first calls of commla and ScaLAPACK on a simulated cluster. Run it without mpiexec.

The ranks take turns on one core, so a job takes as long as all their work together.
"""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks import launch, report
from benchmarks.cluster.cases import ORDER_PER_ROOT, TARGETS

RUN = Path(__file__).with_name("run")
NETWORKS = {"fast": (8, 100, 2), "slow": (4, 10, 10)}  # ranks a node, Gbit/s, microseconds
PATIENCE_SECONDS = 3600


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        choices=TARGETS,
        default=list(TARGETS),
        metavar="NAME",
        help="%(choices)s",
    )
    add("--ranks", nargs="+", type=int, default=[4, 16, 64], metavar="N")
    add("--network", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    add("--scaling", nargs="+", choices=["weak", "strong"], default=["weak", "strong"])
    add("--order", type=int, default=4 * ORDER_PER_ROOT, help="n on 16 ranks (default %(default)s)")
    add("--prefix", choices="sdcz", default="d", help="the dtype, as in BLAS (default d)")
    add("--samples", type=int, default=1, metavar="N", help="sizes for each case (default 1)")
    add("--skip-scalapack", action="store_true")
    add("--timelines", type=Path, metavar="FOLDER", help="write a trace of each of commla's calls")
    return parser


def job(args: argparse.Namespace, network: str, ranks: int, n: int) -> Iterator[dict[str, Any]]:
    per_node, gbit, microseconds = map(str, NETWORKS[network])
    settings = {
        "names": args.only,
        "n": n,
        "prefix": args.prefix,
        "samples": args.samples,
        "with_peer": not args.skip_scalapack,
        "timelines": args.timelines and str(args.timelines),
    }
    command = [str(RUN), "--per-node", per_node, "--gbit", gbit, "--microseconds", microseconds]
    command += [*launch.default_mpiexec(), "-n", str(ranks)]
    command += launch.module("cluster.measure", json.dumps(settings))
    return launch.replies(command, launch.child_environment(threads=1), PATIENCE_SECONDS)


def line(reply: dict[str, Any]) -> list[str]:
    target, ours, peer = TARGETS[reply["name"]], reply["commla"], reply.get("peer")
    compared = [f"{1e3 * peer:.1f}", f"{peer / ours:.2f}×"] if peer else ["", ""]
    return [target.title, f"{1e3 * ours:.1f}", *compared, f"{target.floor} / {target.goal}"]


def main() -> None:
    args = make_parser().parse_args()
    if args.timelines:
        args.timelines.mkdir(parents=True, exist_ok=True)
    jobs = dict.fromkeys(
        (network, ranks, round(args.order * (math.sqrt(ranks) / 4 if scaling == "weak" else 1)))
        for network, scaling, ranks in product(args.network, args.scaling, args.ranks)
    )
    headings = ["Operation", "commla, ms", "ScaLAPACK, ms", "Speed", "Floor / goal"]
    for network, ranks, n in jobs:
        print(f"\nSimulated: {ranks} ranks, n near {n}, the {network} network\n")
        print(report.markdown(headings, []), flush=True)
        try:
            for reply in job(args, network, ranks, n):
                print(f"| {' | '.join(line(reply))} |", flush=True)
        except launch.LaunchError as error:
            sys.exit(f"the job failed: {error}")


if __name__ == "__main__":
    main()
