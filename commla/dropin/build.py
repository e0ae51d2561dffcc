"""Generating and compiling the library, once for each Python environment."""

import contextlib
import fcntl
import hashlib
import io
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import commla
from commla.dropin.declarations import HEADERS, SUPPORT, prototype
from commla.runtime.mpi import MPICH_LIBRARY
from commla.scalapack.signatures import ROUTINES

NAME = "commla_scalapack"

START_UP = """
import ctypes, os, signal, sys, traceback
try:
    from {name} import ffi, lib
    environment = ffi.new("fenv_t *")
    lib.feholdexcept(environment)  # importing NumPy would set off a program's traps
    if {root!r} not in sys.path:
        sys.path.append({root!r})
    from commla.dropin.runtime import install
    install(ffi, lib, {alias!r})
    lib.fesetenv(environment)
    if not sys.orig_argv and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        ctypes.CDLL(None).signal(signal.SIGINT, None)  # importing signal took it from the program
except BaseException:
    print("commla: the drop-in could not start", traceback.format_exc(), sep="\\n", file=sys.stderr)
    sys.stderr.flush()
    os._exit(1) if sys.orig_argv else ctypes.CDLL(None).exit(1)  # which flushes its files
"""


class BuildError(Exception):
    """The message names what is missing."""


def library() -> Path:
    """The path of the library, which is compiled if it is not yet in the cache."""
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "commla"
    alias = cache / f"mpich_alias_{platform.machine()}.so"
    source, python = _source(alias), _python_library()
    key = hashlib.blake2b(f"{source} {python} {sys.version}".encode(), digest_size=8).hexdigest()
    path = cache / key / f"lib{NAME}.so"
    if not (path.exists() and alias.exists()):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with (path.parent / "lock").open("w") as lock:
                with contextlib.suppress(OSError):  # without locks, every rank compiles
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if not (path.exists() and alias.exists()):
                    _compile("", [f"-Wl,-soname,{MPICH_LIBRARY}"], alias)
                    _compile(source, _python_flags(python), path)
        except OSError as error:
            raise BuildError(f"{error}; XDG_CACHE_HOME chooses where the library goes") from None
    return path


def _source(alias: Path) -> str:
    try:
        import cffi
    except ImportError:
        raise BuildError("the drop-in needs cffi: pip install 'commla[dropin]'") from None
    ffi = cffi.FFI()
    ffi.cdef(SUPPORT)
    ffi.embedding_api("".join(f"{prototype(r, f'{r.name}_')};\n" for r in ROUTINES.values()))
    ffi.set_source(NAME, "".join(f"#include <{header}>\n" for header in HEADERS))
    root = str(Path(commla.__file__).resolve().parent.parent)
    ffi.embedding_init_code(START_UP.format(name=NAME, root=root, alias=str(alias)))
    with contextlib.redirect_stdout(io.StringIO()):
        ffi.emit_c_code(text := io.StringIO())  # type: ignore[arg-type]
    source = text.getvalue()
    # cffi has no settings for these two. It would take the first python3 on the PATH for its
    # environment, and would return from a call after a failed start as though it had succeeded.
    executable = json.dumps(sys.executable, ensure_ascii=False)
    for statement, before in {
        "Py_InitializeEx(0);": f"Py_SetProgramName(L{executable});",
        "memset(args, 0, externpy->size_of_result);": "exit(1);",
    }.items():
        if source.count(statement) != 1:
            raise BuildError(f"cffi {cffi.__version__} starts Python in an unknown way")
        source = source.replace(statement, f"{before} {statement}")
    # cffi locks with a field of Python's, which a start-up hook's imports may overwrite. It would
    # then try for ever to unlock.
    unlock = "(!cffi_compare_and_swap(lock, locked_value, old_value))"
    return source.replace(f"while {unlock}", f"if {unlock}")


def _python_library() -> Path:
    folders = sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")
    stem = f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
    for folder in filter(None, folders):
        for path in sorted(Path(folder).glob(f"{stem}*")):
            return path
    raise BuildError(
        f"{sys.executable} has no shared library ({stem}), which the drop-in needs: install it, "
        "or use a Python that was configured with --enable-shared"
    )


def _python_flags(python: Path) -> list[str]:
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise BuildError(f"the drop-in needs Python's headers, and {headers} has no Python.h")
    return [f"-I{headers}", str(python), f"-Wl,-rpath,{python.parent}", "-ldl", "-lm"]


def _compile(source: str, flags: list[str], path: Path) -> None:
    compiler = shlex.split(os.getenv("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise BuildError(f"the drop-in needs a C compiler, and {compiler[0]} was not found: set CC")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        file, built = Path(folder, f"{NAME}.c"), Path(folder, path.name)
        file.write_text(source, "utf-8")
        command = [*compiler, "-shared", "-fPIC", "-O1", "-w", str(file), *flags, "-o", str(built)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise BuildError(f"`{shlex.join(command)}` failed:\n{done.stderr}")
        built.replace(path)
