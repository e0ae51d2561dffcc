"""Time whole examples beside SciPy, and measure their memory. It prints Markdown tables.

Run it without mpiexec. A wrong result fails the run.
"""

import argparse
import re
import runpy
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from benchmarks import launch

TIME_LIMIT = 900  # seconds for one launch
RACES = {"gaussian_process": 12_000, "scattering": 4000}
FOOTPRINTS = {"gaussian_process": 8000, "scattering": 4000, "orthonormalize": 200_000}
RANK_COUNTS = (2, 4, 8)
TILE_ENTRIES = 1 << 15  # temporaries stay in cache, as they do in commla


def from_function(f: Callable[..., Any], shape: tuple[int, int], device: str) -> np.ndarray:
    i, j = np.indices(shape, sparse=True)
    a = np.empty(shape, f(i[:1], j[:, :1]).dtype, order="F")
    width = max(1, TILE_ENTRIES // shape[0])
    for left in range(0, shape[1], width):
        a.T[left : left + width] = f(i.T, j.T[left : left + width])
    return a


def add_to_diagonal(a: np.ndarray, value: float) -> None:
    a[np.diag_indices_from(a)] += value


class CholeskyFactor(NamedTuple):
    c: np.ndarray
    lower: bool

    def slogdet(self) -> SimpleNamespace:
        return SimpleNamespace(logabsdet=2 * np.log(self.c.diagonal()).sum())


def cho_factor(a: np.ndarray, out: np.ndarray, **keywords: bool) -> CholeskyFactor:
    return CholeskyFactor(*scipy.linalg.cho_factor(a, overwrite_a=out is a, **keywords))


def run_on_scipy(command: list[str]) -> None:
    """Run an example in this process, with SciPy and the functions above in commla's place."""
    own = {f.__name__: f for f in (from_function, add_to_diagonal, cho_factor)}
    sys.modules["commla"] = SimpleNamespace(**vars(scipy.linalg) | own)
    sys.argv = command
    sys.path.insert(0, str(Path(command[0]).parent))
    runpy.run_path(command[0], run_name="__main__")


def example(start: list[str], threads: int, name: str, size: int) -> tuple[float, str]:
    """The seconds from launch to exit, imports included, and the output."""
    script = [str(launch.ROOT / "examples" / f"{name}.py"), "--size", str(size), "--no-check"]
    begun = time.perf_counter()
    output = launch.output_of([*start, *script], launch.child_environment(threads), TIME_LIMIT)
    return time.perf_counter() - begun, output


def race(launcher: list[str], name: str, size: int, repeats: int) -> list[str]:
    on_scipy = [sys.executable, "-m", "benchmarks.workflows", "--on-scipy"]
    times = []
    for _ in range(repeats):
        ours = example([*launcher, sys.executable], 1, name, size)
        theirs = example(on_scipy, launch.cores(), name, size)
        answer, expected = (float(text.splitlines()[0].split()[-1]) for _, text in (ours, theirs))
        if not abs(answer - expected) <= 1e-5 * abs(expected):
            sys.exit(f"{name}: commla gives {answer}, and SciPy {expected}")
        times.append((ours[0], theirs[0]))
    return [f"{median(seconds):.2f}" for seconds in zip(*times, strict=True)]


def peak_megabytes(launcher: list[str], name: str, size: int) -> str:
    _, output = example([*launcher, sys.executable], 1, name, size)
    return re.findall(r"peak host memory of a rank: (\d+)", output)[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workflows", description=__doc__)
    add, parts = parser.add_argument, ["speed", "memory"]
    add("--only", nargs="+", choices=parts, default=parts)
    add("--ranks", type=int, default=2, metavar="N", help="for the timings (default 2)")
    add("--repeats", type=int, default=3, metavar="N", help="timings of each (default 3)")
    add("--shrink", type=int, default=1, metavar="N", help="divide the sizes by N")
    add("--mpiexec", type=shlex.split, default=launch.default_mpiexec(), metavar="CMD")
    add("--on-scipy", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.on_scipy:
        run_on_scipy(args.on_scipy)
        return
    from benchmarks.report import markdown  # it imports commla, which SciPy's time must not include

    def launcher(ranks: int) -> list[str]:
        return [*args.mpiexec, "-n", str(ranks)]

    def table(headings: list[str], sizes: dict[str, int], cells: Callable[..., list[str]]) -> None:
        shrunk = {name: size // args.shrink for name, size in sizes.items()}
        lines = [[f"`{name}.py --size {n}`", *cells(name, n)] for name, n in shrunk.items()]
        print(markdown(headings, lines), end="\n\n", flush=True)

    if "speed" in args.only:
        headings = ["Seconds from launch to exit", "commla", "SciPy"]
        table(headings, RACES, lambda *job: race(launcher(args.ranks), *job, args.repeats))
    if "memory" in args.only:
        headings = ["A rank's peak memory, MB", *(f"{ranks} ranks" for ranks in RANK_COUNTS)]
        table(
            headings,
            FOOTPRINTS,
            lambda *job: [peak_megabytes(launcher(ranks), *job) for ranks in RANK_COUNTS],
        )


if __name__ == "__main__":
    main()
