"""Count bytes on the wire beside ScaLAPACK's, and time `predict`. It prints Markdown tables.

Run it without mpiexec. Counting needs MPICH, root and iproute2: see the `wire` script.
"""

import argparse
import math
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import commla
from benchmarks import launch
from benchmarks.cases import Case, Cyclic
from benchmarks.probes import tolerance
from benchmarks.report import markdown
from benchmarks.suites import OPERATIONS

WIRE = Path(__file__).with_name("wire")
BLOCK = 64
TIMEOUT = 1800
MACHINE = {"link_bandwidth": 250e6}  # TCP among many ranks on few cores is a thin link
PREDICTED_RANKS = (4, 16, 64, 256, 1024)
FACTORIZATIONS = {"potrf": "cholesky", "getrf": "lu"}
LIBRARIES = ("commla", "ScaLAPACK")
# Bytes, unlike times, do not suffer from a power of two.
COUNTED = {
    "matmul 2048³": ("gemm", "NN", (2048, 2048, 2048)),
    "matmul AᵀB, 544 × 544 × 16384": ("gemm", "TN", (544, 544, 16384)),
    "matmul 4096 × 4096 × 128": ("gemm", "NN", (4096, 4096, 128)),
    "Cholesky 2048": ("potrf", "L", (2048,)),
    "LU 2048": ("getrf", "", (2048, 2048)),
}

Counts = dict[str, dict[str, dict[str, float]]]  # by title, library and figure


class Network(NamedTuple):
    ranks: int
    nodes: int
    rate: str | None = None  # shared by all ranks, as tc spells it

    def __str__(self) -> str:
        nodes = f" as {self.nodes} nodes" if self.nodes < self.ranks else ""
        return f"{self.ranks} ranks{nodes}" + (f" at {self.rate}" if self.rate else "")


NETWORKS = [Network(4, 4), Network(16, 16), Network(64, 64), Network(16, 4)]
SLOW_NETWORK = Network(16, 16, "1gbit")


def case_of(title: str, ranks: int) -> Case:
    """From and to block 64 on the square grid."""
    (name, options, size), side = COUNTED[title], math.isqrt(ranks)
    return Case(OPERATIONS[name], options, size, (Cyclic((side, side), BLOCK),))


def predicted(title: str, network: Network) -> int:
    """The bytes that cross between nodes."""
    case = case_of(title, network.ranks)
    operands = case.operation.operands(case.problem)
    layouts = [commla.block_cyclic(operand.shape, BLOCK, case.layout.grid) for operand in operands]
    if case.options == "TN":
        layouts[0] = layouts[0].T
    op, shape = "matmul", case.size
    if case.operation.name in FACTORIZATIONS:
        op, shape, layouts = FACTORIZATIONS[case.operation.name], operands[0].shape, layouts * 2
    where = {"ranks": network.ranks, "ranks_per_node": network.ranks // network.nodes}
    with commla.options(machine=MACHINE):
        return commla.predict(op, shape, layouts=layouts, **where).tier_bytes["node"]


def count_in_this_job() -> None:
    """The MPI child under `wire`: reads the kernel's byte counter around each operation."""
    from mpi4py import MPI  # this starts MPI, which the parent must not

    from benchmarks import binding, libraries
    from benchmarks.operands import Operands

    world = MPI.COMM_WORLD

    def loopback_bytes() -> int:
        """Read while no rank sends."""
        world.Barrier()
        line = next(x for x in Path("/proc/net/dev").read_text().splitlines() if "lo:" in x)
        world.Barrier()
        return int(line.split(":")[1].split()[0])

    def once(call: libraries.Call) -> dict[str, float]:
        case = call.operands.case
        call.operands.restore()
        before, start = loopback_bytes(), time.perf_counter()
        with commla.options(machine=MACHINE), commla.traffic() as sent:
            returned = call.run()
        figures = {"wire": loopback_bytes() - before, "seconds": time.perf_counter() - start}
        if not call.residual(returned) <= tolerance(case.problem.dtype, max(case.size)):
            raise ArithmeticError(f"{case.name} came out wrong")
        return figures | {"traffic": world.allreduce(sent.off_node_bytes)}

    contenders: dict[str, Any] = {"commla": libraries.native}
    if scalapack := binding.find_scalapack():
        contenders["ScaLAPACK"] = partial(libraries.routines, scalapack)
    world.alltoall(range(world.size))  # connections are made at first use
    counts: Counts = {title: {} for title in COUNTED}
    for title in COUNTED:
        operands = Operands(case_of(title, world.size), world)
        for name, library in contenders.items():
            # The second call counts: on new connections TCP sends some data twice.
            first, second = once(call := library(operands)), once(call)
            counts[title][name] = second | {"first": first["wire"]}
    if world.rank == 0:
        launch.send(counts=counts)


def count(network: Network) -> Counts:
    flags = ["--nodes", str(network.nodes)] if network.nodes < network.ranks else []
    flags += ["--rate", network.rate] if network.rate else []
    launcher = [str(WIRE), *flags, *launch.default_mpiexec(), "-n", str(network.ranks)]
    return launch.child([*launcher, *launch.module("network", "--child")], 1, TIMEOUT)["counts"]


def megabytes(nbytes: float) -> str:
    return f"{nbytes / 1e6:.{0 if nbytes >= 2e7 else 1}f}"


def print_details(network: Network, counts: Counts) -> None:
    lines = []
    for title, libraries in counts.items():
        ours = [libraries["commla"][figure] for figure in ("wire", "first", "traffic")]
        lines.append([title, *map(megabytes, [*ours, predicted(title, network)])])
    headings = [f"MB on {network}", "Wire", "First call", "`traffic()`", "`predict`"]
    print(markdown(headings, lines), end="\n\n", flush=True)


def print_comparison(counted: dict[Network, Counts]) -> None:
    """Megabytes, or seconds where the network is slowed."""

    def cell(network: Network, title: str) -> str:
        figures = counted[network][title].values()
        if network.rate:
            return " / ".join(f"{library['seconds']:.2f}" for library in figures) + " s"
        return " / ".join(megabytes(library["wire"]) for library in figures)

    lines = [[title, *(cell(network, title) for network in counted)] for title in COUNTED]
    print(markdown(["MB: commla / ScaLAPACK", *map(str, counted)], lines), end="\n\n")


def plot(counted: dict[Network, Counts], path: Path) -> None:
    from benchmarks.plots import bytes_by_ranks

    flat = {n.ranks: counts for n, counts in counted.items() if n == Network(n.ranks, n.ranks)}
    panels = {}
    for title in COUNTED:
        ours, theirs = (
            {p: x[title][library]["wire"] / 1e6 for p, x in flat.items() if library in x[title]}
            for library in LIBRARIES
        )
        prediction = {p: predicted(title, Network(p, p)) / 1e6 for p in PREDICTED_RANKS}
        panels[title] = prediction, ours, theirs
    bytes_by_ranks(panels).savefig(path, dpi=100)


def print_predictions() -> None:
    """From and to block 64, with 64 ranks a node."""
    lines, times = [], []
    for side, n in (32, 16_384), (64, 65_536), (256, 262_144):
        layout, cells = commla.block_cyclic((n, n), BLOCK, (side, side)), []
        slowest = 0.0
        for op, shape in ("matmul", (n, n, n)), ("cholesky", (n, n)), ("lu", (n, n)):
            where = {"ranks": side**2, "layouts": [layout] * len(shape), "ranks_per_node": 64}
            start = time.perf_counter()
            plan = commla.predict(op, shape, **where)
            slowest = max(slowest, time.perf_counter() - start)
            cells.append(f"{plan.total_bytes / 1e9:,.1f}")
        times.append(f"{slowest:.1f} s on {side**2:,} ranks")
        lines.append([f"n = {n:,} on {side**2:,} ranks", *cells])
    print(markdown(["GB, predicted", "matmul", "Cholesky", "LU"], lines))
    print(f"\n`predict` took at most {', '.join(times)}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.network", description=__doc__)
    add, parts = parser.add_argument, ["bytes", "slow", "predict"]
    add("--only", nargs="+", choices=parts, default=parts)
    add("--most-ranks", type=int, default=64, metavar="N", help="leave out larger jobs")
    add("--plot", type=Path, metavar="PATH", help="bytes against ranks (matplotlib)")
    add("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        count_in_this_job()
        return
    networks = list(NETWORKS) if "bytes" in args.only else []
    networks += [SLOW_NETWORK] if "slow" in args.only else []
    counted = {}
    for network in networks:
        if network.ranks <= args.most_ranks:
            counted[network] = count(network)
            print_details(network, counted[network])
    if counted:
        print_comparison(counted)
    if args.plot:
        plot(counted, args.plot)
    if "predict" in args.only:
        print_predictions()


if __name__ == "__main__":
    try:
        main()
    except launch.LaunchError as error:
        sys.exit(str(error))
