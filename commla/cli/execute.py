"""Run a program, with commla serving its ScaLAPACK calls. Put mpiexec in front."""

import argparse
import os
import signal
import sys

from commla.cli.link_flags import built_library


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help="a program that is linked to a shared ScaLAPACK library")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the program's arguments")


def run(arguments: argparse.Namespace) -> None:
    library = str(built_library())
    os.environ["LD_PRELOAD"] = f"{library} {os.getenv('LD_PRELOAD', '')}".strip()
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(arguments.program, [arguments.program, *arguments.arguments])
    except OSError as error:
        print(f"commla: cannot run {arguments.program}: {error.strerror}", file=sys.stderr)
        status = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell would
        raise SystemExit(status) from None
