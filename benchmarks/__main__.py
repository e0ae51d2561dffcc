"""Time commla beside ScaLAPACK, SciPy and the hardware's limit. Run it without mpiexec.

A wrong result fails the run; a missed target is only reported.
"""

import argparse
import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import launch
from benchmarks.records import Results, Settings
from benchmarks.report import files, text
from benchmarks.runner import Runner
from benchmarks.suites import SUITES, select

QUICK_SHRINK = 4
PARTS = ("scipy", "memory", "interfaces", "scalapack")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument_group("cases").add_argument
    add("--suite", nargs="+", choices=SUITES, help="default: all")
    add("--only", nargs="+", default=[], metavar="GLOB", help="such as getrf, 'z*' or '*-8192*'")
    add("--seed", type=int, default=0, metavar="N", help="for the drawn cases (default 0)")
    add("--draw", type=positive, default=20, metavar="COUNT", help="drawn cases (default 20)")
    add("--list", action="store_true", help="print the cases, and run nothing")
    add = parser.add_argument_group("effort").add_argument
    add("--quick", action="store_true", help=f"--shrink {QUICK_SHRINK} --repeats 1")
    add("--fast", action="store_true", help="commla beside ScaLAPACK alone, with no scaling suite")
    add("--skip", nargs="+", default=[], choices=PARTS, help="leave out these measurements")
    add("--shrink", type=positive, metavar="N", help="divide the sizes by N")
    add("--repeats", type=positive, metavar="N", help="turns (default 3, and 2 in the sweep)")
    add = parser.add_argument_group("launching").add_argument
    add("--ranks", type=positive, default=2, metavar="N", help="MPI ranks (default 2)")
    add("--mpiexec", type=shlex.split, metavar="CMD", help="the launcher; '-n RANKS' is appended")
    add("--scalapack", metavar="PATH", help="a ScaLAPACK shared library on mpi4py's MPI")
    add("--timeout", type=positive, default=300, metavar="SECONDS", help="a case (default 300)")
    add = parser.add_argument_group("report").add_argument
    page = Path("build/benchmarks.html")
    add(
        "--page",
        type=Path,
        default=page,
        metavar="PATH",
        help=f"default {page}; JSON goes beside it",
    )
    add("--render", type=Path, metavar="JSON", help="report saved results, and run nothing")
    add("--png", type=Path, metavar="FOLDER", help="also write the plots here")
    return parser


def settings_from(args: argparse.Namespace) -> Settings:
    return Settings(
        ranks=args.ranks,
        suites=args.suite or [name for name in SUITES if not (args.fast and name == "scaling")],
        only=args.only,
        skip=args.skip + (["scipy", "memory", "interfaces"] if args.fast else []),
        shrink=args.shrink or (QUICK_SHRINK if args.quick else 1),
        repeats=args.repeats or (1 if args.quick else None),
        seed=args.seed,
        draw=args.draw,
        scalapack=args.scalapack,
    )


def run(settings: Settings, args: argparse.Namespace) -> Results:
    """An interrupted run also leaves its JSON."""
    results = Results(settings, {"Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"})
    runner = Runner(results, args.mpiexec or launch.default_mpiexec(), args.timeout)
    print(text.header(), flush=True)
    try:
        for row in runner.rows():
            print(text.line(row), flush=True)
    finally:
        if results.rows:
            files.write_json(results, args.page.with_suffix(".json"))
    return results


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    settings = settings_from(args)
    try:
        cases = select(settings)
        if args.list:
            print(*(f"{case.group:9} {case.name}" for case in cases), sep="\n")
            return
        args.page.parent.mkdir(parents=True, exist_ok=True)
        results = files.read_json(args.render) if args.render else run(settings, args)
    except (OSError, ValueError, launch.LaunchError) as error:
        sys.exit(str(error))
    print(f"\n{text.summary(results)}\n")
    files.write_report(results, args.page, args.png)
    if failed := [row.name for row in results.rows if row.failed]:
        sys.exit(f"wrong or failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
