"""Run a range of seeds of the differential test on some number of ranks.

    python -m tests.differential --ranks 4 --seeds 0:1000
    python -m tests.differential --ranks 4 --seeds 517 --verbose

A seed and the number of ranks decide a case. Each failure is printed with the command that replays
it alone, and a case that hangs ends the run. At the end comes the count of each operation's cases.
"""

import argparse
import sys

from ..launch import mpiexec, run


def seed_range(text):
    start, _, stop = text.partition(":")
    return range(int(start), int(stop or int(start) + 1))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--seeds", type=seed_range, required=True, help="SEED, or START:STOP")
    parser.add_argument("--only", default="", help="skip operations whose names lack this text")
    parser.add_argument("--scale", help="only small, medium, lopsided or large matrices")
    parser.add_argument("--patience", type=float, default=60, help="seconds that a case may take")
    parser.add_argument("--gpu", choices=["real", "emulated"], help="test device matrices")
    parser.add_argument("--verbose", action="store_true", help="print each seed and its call")
    parser.add_argument("--launched", action="store_true", help="the ranks are running already")
    args = parser.parse_args()
    if args.launched:
        from .campaign import run_campaign  # starts MPI, which the launcher's parent must not do

        return run_campaign(args)
    command = [sys.executable, "-m", __package__, "--launched", *sys.argv[1:]]
    return run([*mpiexec(args.ranks), *command], seconds=None).returncode


if __name__ == "__main__":
    sys.exit(main())
