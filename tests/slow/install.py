"""What users install works outside the checkout. It needs a package index."""

import os
import re
import subprocess
import sys

import pytest

from ..launch import ROOT

INHERITED = ("PYTHONPATH", "MPI4PY_LIBMPI", "MYPYPATH")
MISTYPED = "import commla\n\nname: str = commla.eye(2).shape\n"


def call(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in INHERITED}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=500)


def output(*command, cwd):
    job = call(*command, cwd=cwd)
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def wheel(folder):
    """From a clone, because a stale `build` folder would add files that are gone."""
    output("git", "clone", ROOT, "clone", cwd=folder)
    output(folder / "env/bin/pip", "wheel", "--no-deps", "./clone", cwd=folder)
    return [f"{next(folder.glob('commla-*.whl'))}[mpich]"]


def git_url(_folder):
    commit = output("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    return [f"git+{ROOT.as_uri()}@{commit}", "mpich"]


def files(package):
    found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package).as_posix() for path in found}


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_clean_environment_runs_the_readme(tmp_path, source):
    tools = tmp_path / "env" / "bin"
    output(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    output(tools / "pip", "install", "--no-compile", *source(tmp_path), cwd=tmp_path)

    (installed,) = tmp_path.glob("env/lib/*/site-packages/commla")
    tracked = output("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=ROOT / "commla").split()
    compiled = {name for name in files(installed) if name.endswith(".so")}
    assert files(installed) - compiled == set(tracked) >= {"py.typed", "backend/cuda/axpby.cu"}
    assert any(name.startswith("backend/copy.") for name in compiled)

    script = re.search(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())[1]
    (tmp_path / "job.py").write_text(f"{script}assert residual < 1e-9 and x.comm.size == 2\n")
    output(tools / "mpiexec", "-n", "2", tools / "python", "job.py", cwd=tmp_path)
    assert "MPICH" in output(tools / "mpiexec", "-n", "2", tools / "commla", "info", cwd=tmp_path)

    (tmp_path / "mistyped.py").write_text(MISTYPED)
    mypy = sys.executable, "-m", "mypy", "--strict", f"--python-executable={tools / 'python'}"
    errors = re.findall(".*error:.*", call(*mypy, "job.py", "mistyped.py", cwd=tmp_path).stdout)
    assert len(errors) == 1, errors
    assert 'has type "tuple[int, int]"' in errors[0]


def test_a_missing_compiler_is_named(tmp_path):
    output("git", "clone", ROOT, "clone", cwd=tmp_path)
    build = "env", "CC=no-such-compiler", sys.executable, "setup.py", "build_ext"
    job = call(*build, cwd=tmp_path / "clone")
    assert job.returncode != 0
    assert "commla needs a C compiler" in job.stderr
