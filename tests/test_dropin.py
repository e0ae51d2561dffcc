"""The drop-in library, without a ScaLAPACK: `make conformance` runs it with one."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

from commla.dropin import build

from .launch import ROOT, run

pytest.importorskip("cffi")

CALLER = """
    void pdlaset_();
    int puts(const char *);
    int main(void) { int n = 1; puts("so far"); pdlaset_("A", &n, &n, 0, 0, 0, 0, 0, 0); }
"""


def job(*command, **env):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return run([*map(str, command)], 120, env, **streams)


def commla(*arguments, **env):
    return job(sys.executable, "-m", "commla", *arguments, **env)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A cache with the library in it, and the flags that link it."""
    folder = str(tmp_path_factory.mktemp("cache"))
    flags = commla("link-flags", XDG_CACHE_HOME=folder)
    if "the drop-in needs" in flags.stderr:
        pytest.skip(flags.stderr)
    assert flags.returncode == 0, flags.stderr
    return folder, shlex.split(flags.stdout)


@pytest.fixture(scope="module")
def caller(cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("caller")
    (folder / "main.c").write_text(CALLER)
    compiler = [*shlex.split(os.getenv("CC") or "cc"), "-std=c11"]
    built = job(*compiler, folder / "main.c", *cache[1], "-o", folder / "main")
    assert built.returncode == 0, built.stderr
    return folder / "main"


def test_exec_passes_on_the_arguments_and_the_exit_status(cache):
    script = 'echo "$LD_PRELOAD" "$0" "$@"; exit 7'
    done = commla("exec", shutil.which("sh"), "-c", script, "--", "--help", XDG_CACHE_HOME=cache[0])
    assert done.returncode == 7
    assert done.stdout.startswith(cache[0])
    assert done.stdout.endswith("libcommla_scalapack.so -- --help\n")


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"PATH": "/nowhere"}, "pdlaset_ was not found"),
        ({"COMMLA_MIN_SIZE": "big"}, "COMMLA_MIN_SIZE must be an integer"),
        ({"PYTHONHOME": "/nowhere"}, "PYTHONHOME"),
    ],
)
def test_a_call_that_cannot_be_made_ends_the_program(caller, env, cause):
    done = job(caller, **env)
    assert done.returncode != 0
    assert cause in done.stderr
    assert done.stdout == "so far\n"  # the program's buffered output is not lost


def test_a_start_without_cffi_ends_the_program(caller, tmp_path):
    (tmp_path / "_cffi_backend.py").write_text("raise ImportError('cffi is broken')")
    done = job(caller, PYTHONPATH=str(tmp_path))
    assert done.returncode != 0
    assert "cffi is broken" in done.stderr


def test_a_missing_compiler_is_named(monkeypatch, tmp_path, cache):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(build.BuildError, match="needs a C compiler, and no-such-cc was not found"):
        build.library()


def test_a_python_without_a_shared_library_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sysconfig.get_config_vars(), "LIBDIR", str(tmp_path))
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    with pytest.raises(build.BuildError, match="has no shared library"):
        build.library()


def test_the_python_example():
    done = job(sys.executable, ROOT / "examples" / "scalapack_style.py", PYTHONPATH=str(ROOT))
    assert done.stdout.startswith("info 0,"), done.stderr
    assert float(done.stdout.split()[-1]) < 1e-12
