"""What runs inside the program: each call is served by commla, or forwarded to ScaLAPACK."""

import atexit
import ctypes
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NoReturn

from commla.dropin.log import Log
from commla.dropin.program import Program
from commla.scalapack.arguments import IllegalArgument
from commla.scalapack.invocation import Invocation
from commla.scalapack.signatures import LOCAL, ROUTINES, Routine

# From where commla is the faster on both grids of two ranks, in blocks of 64.
DEFAULT_MIN_SIZE = 1536
MIN_SIZES = {
    stem: size
    for size, stems in {
        512: "getrf gesv tran tranu tranc",
        768: "getrs potrs trsm trtrs syr2k her2k gemr2d",
        2048: "syrk herk potri",
        4096: "trmm geadd tradd trmr2d",
        6144: "potrf posv",
    }.items()
    for stem in stems.split()
}
THINNEST = 8  # no dimension of a call that is served is below the minimum size over this
NO_GAIN = (*LOCAL, "lange")  # one pass over local memory
FACTORING = ("posv", "gesv")  # their work hardly depends on nrhs

_FORWARD = object()


def install(ffi: Any, lib: Any, mpich_alias: str) -> None:
    """Give each of the library's functions its body."""
    program = Program(ffi, lib, mpich_alias)
    log = Log() if os.getenv("COMMLA_LOG", "0") not in ("", "0") else None
    for routine in ROUTINES.values():
        entry = _entry(program, routine, _size_test(routine, _min_size(routine)), log)
        ffi.def_extern(f"{routine.name}_", onerror=partial(_abort, routine.name))(entry)
    if log and program.rank() == 0:

        def print_log() -> None:
            print(log, end="", file=sys.stderr, flush=True)

        if sys.orig_argv:  # the program is Python, which will be gone when C's handlers run
            atexit.register(print_log)
        else:
            ffi.def_extern()(print_log)
            lib.atexit(lib.print_log)


def _min_size(routine: Routine) -> int:
    text = os.getenv("COMMLA_MIN_SIZE") or str(MIN_SIZES.get(routine.stem, DEFAULT_MIN_SIZE))
    if not text.isdecimal():
        raise ValueError(f"COMMLA_MIN_SIZE must be an integer of at least 0, got {text!r}")
    return int(text)


def _size_test(routine: Routine, min_size: int) -> Callable[[Sequence[Any]], bool]:
    """Whether a call is large enough. It reads only global sizes, so all ranks answer alike."""
    if min_size == 0 or routine.stem in NO_GAIN:
        return lambda _: min_size == 0
    places = [
        place
        for place, (name, kind, *_) in enumerate(routine.parameters.values())
        if kind == "size" and not (name == "nrhs" and routine.stem in FACTORING)
    ]
    least_side, least_volume = min_size / THINNEST, min_size ** len(places)

    def is_large(pointers: Sequence[Any]) -> bool:
        volume = 1
        for place in places:
            if (side := pointers[place][0]) < least_side:
                return False
            volume *= side
        return bool(volume >= least_volume)

    return is_large


def _entry(
    program: Program, routine: Routine, is_large: Callable[[Sequence[Any]], bool], log: Log | None
) -> Callable[..., Any]:
    """Every small call pays for this function, so it does no more than it must."""
    original, lengths = program.original(routine), (1,) * routine.letters

    def entry(*pointers: Any) -> Any:
        start = perf_counter() if log else 0.0
        result = _serve(program, routine, pointers) if is_large(pointers) else _FORWARD
        if not (served := result is not _FORWARD):
            result = original(*pointers, *lengths)
        if log:
            log.record(routine.name, served, perf_counter() - start)
        return result

    return entry


def _serve(program: Program, routine: Routine, pointers: Sequence[Any]) -> Any:
    environment = program.ffi.new("fenv_t *")
    program.lib.feholdexcept(environment)  # the program may trap what BLAS and NumPy raise
    try:
        try:
            invocation = Invocation(routine, program.arguments(routine, pointers), program.grid)
        except ValueError as error:
            if not (isinstance(error, IllegalArgument) or str(error).startswith("ranks disagree")):
                raise
            # All ranks get here, with nothing changed. ScaLAPACK either takes what commla does
            # not, such as a replicated operand, or reports the error in its own words.
            return _FORWARD
        result = invocation.run()
    finally:
        program.lib.fesetenv(environment)
    if "info" in routine.parameters:
        pointers[-1][0], result = result, None
    return result


def _abort(name: str, _kind: type[BaseException], error: BaseException, _trace: object) -> NoReturn:
    """cffi would return to the program as though the call had succeeded."""
    text = "".join(traceback.format_exception(error))
    print(f"commla: {name} failed\n{text}", end="", file=sys.stderr, flush=True)
    if not sys.orig_argv:  # C's exit flushes the program's files
        ctypes.CDLL(None).exit(1)
    os._exit(1)
