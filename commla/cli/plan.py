"""Show what an operation will cost on some number of ranks, before it is queued. Needs no MPI."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from typing import Any

from commla.layout.constructors import block_cyclic
from commla.layout.grid import GridShape
from commla.prediction import Prediction, predict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", choices=["matmul", "cholesky", "lu"])
    parser.add_argument("shape", type=int, nargs="+", help="n, or m n k for matmul, or m n for lu")
    parser.add_argument("--ranks", "-n", type=int, required=True)
    parser.add_argument("--ranks-per-node", type=int, metavar="N")
    parser.add_argument("--tiers", metavar="JSON", help='such as [{"name": "rack", "size": 16}]')
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="of each rank")
    parser.add_argument(
        "--memory-limit", metavar="SIZE", help="workspace of each rank, such as 2GB"
    )
    parser.add_argument("--dtype", default="float64")
    parser.add_argument(
        "--block",
        type=int,
        metavar="N",
        help="start and end block-cyclic on the squarest grid, and not in commla's own layouts",
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the bytes against the rank count")


def run(arguments: argparse.Namespace) -> None:
    try:
        print(_table(dict(_predictions(arguments, arguments.ranks))))
        if arguments.plot:
            counts = sorted(
                {arguments.ranks, *(4**i for i in range(1, 11) if 4**i < arguments.ranks)}
            )
            series = {count: dict(_predictions(arguments, count)) for count in counts}
            plot(series, f"{arguments.op} {' × '.join(map(str, arguments.shape))}", arguments.plot)
    except (ValueError, TypeError, MemoryError, OSError, ImportError) as error:
        raise SystemExit(f"commla plan: {error}") from None


def classic_grids(ranks: int) -> dict[str, GridShape]:
    """The textbook grids, with as many of the ranks as they can use."""

    def layered(layers: int) -> GridShape:
        side = math.isqrt(ranks // layers)
        return side, ranks // layers // side, layers

    cube = int(ranks ** (1 / 3) + 1e-9)
    return {
        "1D": (1, ranks, 1),
        "2D": layered(1),
        "2.5D": layered(max(min(2, cube), math.isqrt(cube))),
        "3D": layered(cube),
    }


def _predictions(arguments: argparse.Namespace, ranks: int) -> Iterator[tuple[str, Prediction]]:
    """The planner's choice, and each classic grid that fits in memory."""
    shape = arguments.shape * (
        1 if len(arguments.shape) > 1 else 3 if arguments.op == "matmul" else 2
    )
    names = "dtype", "memory_limit", "ranks_per_node", "tiers", "threads"
    options: dict[str, Any] = {name: getattr(arguments, name) for name in names}
    if arguments.block is not None and ranks > 0:
        m, n, k = (*shape, 0, 0)[:3]
        shapes = [(m, k), (k, n), (m, n)] if arguments.op == "matmul" else [(m, n)] * 2
        rows = max(p for p in range(1, math.isqrt(ranks) + 1) if ranks % p == 0)
        options["layouts"] = [
            block_cyclic(s, arguments.block, (rows, ranks // rows)) for s in shapes
        ]
    yield "chosen", predict(arguments.op, shape, ranks=ranks, **options)
    for name, grid in classic_grids(ranks).items():
        try:
            yield name, predict(arguments.op, shape, ranks=ranks, grid=grid, **options)
        except MemoryError:
            continue


def _table(predictions: dict[str, Prediction]) -> str:
    chosen = predictions["chosen"]
    tiers = [f"off {name}" for name in chosen.tier_bytes]
    rows = [["", "grid", "moved", *tiers, "busiest rank", "messages", "peak a rank", "seconds"]]
    for name, p in predictions.items():
        moved = map(_size, (p.total_bytes, *p.tier_bytes.values(), p.max_rank_bytes))
        grid = "×".join(map(str, p.grid))
        rows.append(
            [name, grid, *moved, f"{p.messages:,}", _size(p.peak_bytes), f"{p.seconds:.3g}"]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    bound = _size(chosen.lower_bound_bytes)
    lines += [
        "",
        f"With work and data spread evenly over all ranks, at least {bound} must move.",
        "Times are a model's.",
    ]
    if missing := [name for name in classic_grids(1) if name not in predictions]:
        lines.append(f"Over the memory limit: {', '.join(missing)}.")
    return "\n".join(lines)


def _size(nbytes: float) -> str:
    for unit in "B", "kB", "MB", "GB", "TB":
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} PB"


def plot(series: dict[int, dict[str, Prediction]], title: str, path: str) -> None:
    """The bytes that each named grid moves, against the rank count."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("--plot needs matplotlib: pip install matplotlib") from None
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(name for plans in series.values() for name in plans):
        counts = [count for count, plans in series.items() if name in plans]
        moved = [series[count][name].total_bytes / 1e9 for count in counts]
        axes.plot(counts, moved, marker="o", label=name, linewidth=4 if name == "chosen" else 1)
    bounds = [plans["chosen"].lower_bound_bytes / 1e9 or float("nan") for plans in series.values()]
    axes.plot(list(series), bounds, "k--", label="lower bound for an even spread")
    axes.set(xscale="log", yscale="log", xlabel="ranks", ylabel="GB moved, predicted", title=title)
    axes.set_xticks(list(series), map(str, series), minor=False)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)
