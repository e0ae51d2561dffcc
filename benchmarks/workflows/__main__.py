"""Time whole examples beside SciPy and QR beside ScaLAPACK, and measure the examples' memory.

Run it without mpiexec. A wrong result fails the run; a missed target is only reported.
"""

import argparse
import re
import shlex
import sys
from functools import partial
from itertools import pairwise

from benchmarks import launch, machine
from benchmarks.timing import timed

TIME_LIMIT = 900  # seconds for one launch
QUICK_DIVISOR = 10
RACES = {"gaussian_process": 12_000, "scattering": 4000}
FOOTPRINTS = {"gaussian_process": 8000, "scattering": 4000, "orthonormalize": 200_000}
RANK_COUNTS = (2, 4, 8)
QR_SHAPE = 500_000, 128


def python(launcher: list[str], threads: int, *arguments: object) -> str:
    command = [*launcher, sys.executable, *map(str, arguments)]
    return launch.output_of(command, launch.child_environment(threads), TIME_LIMIT)


def example(name: str, size: int) -> list[object]:
    return [launch.ROOT / "examples" / f"{name}.py", "--size", size, "--no-check"]


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def race(launcher: list[str], name: str, size: int, repeats: int) -> str:
    """From the launch to the exit, imports included."""
    script = example(name, size)
    ours = partial(python, launcher, 1, *script)
    theirs = partial(python, [], machine.cores(), "-m", "benchmarks.workflows.on_scipy", *script)
    runs = [(timed(ours), timed(theirs)) for _ in range(repeats)]
    (seconds, answer), (rival, expected) = map(min, zip(*runs, strict=True))
    values = [float(text.splitlines()[0].split()[-1]) for text in (answer, expected)]
    if not abs(values[0] - values[1]) <= 1e-5 * abs(values[1]):
        sys.exit(f"{name}: commla gives {values[0]}, and SciPy {values[1]}")
    return f"commla {seconds:.2f} s, SciPy {rival:.2f} s; faster: {verdict(seconds < rival)}"


def footprint(mpiexec: list[str], name: str, size: int) -> str:
    outputs = (python([*mpiexec, "-n", str(p)], 1, *example(name, size)) for p in RANK_COUNTS)
    peaks = [int(re.findall(r"peak host memory of a rank: (\d+)", text)[0]) for text in outputs]
    listed = ", ".join(f"{mb} MB on {p}" for mb, p in zip(peaks, RANK_COUNTS, strict=True))
    return f"a rank's peak is {listed}; falling: {verdict(all(a > b for a, b in pairwise(peaks)))}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workflows", description=__doc__)
    add, parts = parser.add_argument, ["speed", "memory", "qr"]
    add("--only", nargs="+", choices=parts, default=parts)
    add("--ranks", type=int, default=2, metavar="N", help="for the timings (default 2)")
    add("--repeats", type=int, default=3, metavar="N", help="timings of each (default 3)")
    add("--quick", action="store_true", help=f"divide every size by {QUICK_DIVISOR}")
    add("--mpiexec", type=shlex.split, default=launch.default_mpiexec(), metavar="CMD")
    args = parser.parse_args()
    launcher, divisor = [*args.mpiexec, "-n", str(args.ranks)], QUICK_DIVISOR if args.quick else 1
    say = partial(print, flush=True)

    say(f"{machine.processor()}, {machine.cores()} cores, {args.ranks} ranks")
    for name, size in RACES.items() if "speed" in args.only else ():
        say(f"{name}, n = {size // divisor}: {race(launcher, name, size // divisor, args.repeats)}")
    for name, size in FOOTPRINTS.items() if "memory" in args.only else ():
        say(f"{name}, n = {size // divisor}: {footprint(args.mpiexec, name, size // divisor)}")
    if "qr" in args.only:
        arguments = QR_SHAPE[0] // divisor, QR_SHAPE[1], args.repeats
        say(
            python(launcher, 1, "-m", "mpi4py", "-m", "benchmarks.workflows.qr", *arguments), end=""
        )


if __name__ == "__main__":
    main()
