"""Time ScaLAPACK's interface beside the native API and ScaLAPACK. Run it without mpiexec."""

import argparse
import shlex
import sys

from benchmarks import launch
from benchmarks.__main__ import positive

SIZES = [32, 128, 256, 512, 768, 1024, 1536, 2048, 4096]
LARGE = 2048  # from here on, both interfaces are within 5% of the native API
COLUMNS = ("ScaLAPACK", "native", "Python", "drop-in")


def verdict(n: int, seconds: dict[str, float]) -> str:
    scalapack, native, python, drop_in = (seconds[name] for name in COLUMNS)
    missed = {
        "Python is over 5% behind the native API": n >= LARGE and python > 1.05 * native,
        "the drop-in is over 5% behind the native API": n >= LARGE and drop_in > 1.05 * native,
        "the drop-in is behind ScaLAPACK": drop_in > max(1.1 * scalapack, scalapack + 30e-6),
    }
    return "; ".join(f"MISSED: {text}" for text, is_missed in missed.items() if is_missed) or "met"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    add = parser.add_argument
    add("--ranks", type=positive, default=2, metavar="N", help="MPI ranks (default 2)")
    add("--sizes", type=positive, nargs="+", default=SIZES, metavar="N")
    add("--mpiexec", type=shlex.split, metavar="CMD", help="the launcher; '-n RANKS' is appended")
    add("--timeout", type=positive, default=1800, metavar="SECONDS", help="a launch (default 1800)")
    args = parser.parse_args()
    mpiexec = [*(args.mpiexec or launch.default_mpiexec()), "-n", str(args.ranks)]
    child = [sys.executable, "-m", "mpi4py", "-m", "benchmarks.interfaces.child"]
    wrappers = {"alone": [], "served": [sys.executable, "-m", "commla", "exec"]}
    try:
        alone, served = (
            launch.child([*mpiexec, *wrapper, *child, mode, *map(str, args.sizes)], 1, args.timeout)
            for mode, wrapper in wrappers.items()
        )
    except launch.LaunchError as error:
        sys.exit(str(error))
    print(f"{'milliseconds':<14}", *(f"{name:>10}" for name in COLUMNS), " targets")
    for case in sorted(alone["seconds"], key=lambda case: case.split()[0]):
        seconds = alone["seconds"][case] | served["seconds"][case]
        times = (f"{1e3 * seconds[name]:10.3f}" for name in COLUMNS)
        print(f"{case:<14}", *times, "", verdict(int(case.split()[1]), seconds))


if __name__ == "__main__":
    main()
