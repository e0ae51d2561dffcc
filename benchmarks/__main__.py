"""Time commla beside ScaLAPACK, SciPy and the hardware's limit. Run it without mpiexec.

A wrong result fails the run; a missed target is only reported.
"""

import argparse
import shlex
import sys
from pathlib import Path

from benchmarks import launch, report
from benchmarks.cases import QUICK_DIVISOR, select
from benchmarks.records import Settings


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--ranks", type=positive, default=2, metavar="N", help="MPI ranks (default 2)")
    add("--quick", action="store_true", help=f"divide every size by {QUICK_DIVISOR}")
    add("--only", nargs="+", default=[], metavar="NAME", help="such as lu, lu-4096 or 'matmul*'")
    add("--repeats", type=positive, default=3, metavar="N", help="timings of each (default 3)")
    add("--mpiexec", type=shlex.split, metavar="CMD", help="the launcher; '-n RANKS' is appended")
    add("--scalapack", metavar="PATH", help="a ScaLAPACK shared library on mpi4py's MPI")
    add("--timeout", type=positive, default=1800, metavar="SECONDS", help="a launch (default 1800)")
    add("--json", type=Path, metavar="PATH", help="also write the results here")
    return parser


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    settings = Settings(args.ranks, args.quick, args.only, args.repeats, args.scalapack)
    try:
        select(settings.ranks, settings.quick, settings.only)
    except ValueError as error:
        parser.error(str(error))
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: {args.json.parent} is not a directory")

    try:
        setup, rows = launch.run(settings, args.mpiexec or launch.default_mpiexec(), args.timeout)
    except launch.LaunchError as error:
        sys.exit(str(error))
    print(report.as_text(settings, setup, rows))
    if args.json:
        args.json.write_text(report.as_json(settings, setup, rows))


if __name__ == "__main__":
    main()
