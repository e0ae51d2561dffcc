"""Print the flags that link commla's ScaLAPACK routines. They go before ScaLAPACK's own."""

import argparse
import re
import sys
from pathlib import Path

from commla.dropin.build import NAME, BuildError, library


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(_: argparse.Namespace) -> None:
    folder = built_library().parent
    # Without --no-as-needed the linker could drop this library, if only ScaLAPACK calls into it.
    print(f"-L{folder} -Wl,-rpath,{folder} -Wl,--no-as-needed -l{NAME}")


def built_library() -> Path:
    try:
        path = library()
    except BuildError as error:
        sys.exit(f"commla: {error}")
    if re.search(r"[\s:,]", str(path)):  # these separate paths in LD_PRELOAD and in linker flags
        sys.exit(f"commla: a loader cannot be given {path}: set XDG_CACHE_HOME to a plainer path")
    return path
