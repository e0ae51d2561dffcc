"""Run the whole suite: the plain tests once, then the MPI tests on each number of ranks.

    python -m tests.launch [--ranks N]... [pytest arguments]

$MPIEXEC names the launcher. One launch by hand is `mpiexec -n 6 python -m pytest --with-mpi`.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FULL = (1, 2, 6, 7, 8)  # these launches run every MPI test
PINNED = (3, 9, 16, 27)  # these, only the tests that ask for them with `@pytest.mark.ranks`
TIME_LIMIT = 600  # seconds for one launch
NOTHING_SELECTED = 5  # pytest's exit status

DEFAULTS = {
    "OMP_NUM_THREADS": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",  # waiting MPICH ranks give up their core
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "64",
}


def mpiexec(ranks):
    """The start of a command that runs on `ranks` ranks."""
    beside_python = shutil.which("mpiexec", path=Path(sys.executable).parent)
    launcher = shlex.split(os.environ.get("MPIEXEC", "")) or [beside_python or "mpiexec"]
    return [*launcher, "-n", str(ranks)]


def run(command, seconds, env=None, **streams):
    """Like `subprocess.run`, but a launcher that runs out of time gets to take its ranks along."""
    env = DEFAULTS | dict(os.environ) | (env or {})
    with subprocess.Popen(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, **streams) as job:
        try:
            stdout, stderr = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            job.terminate()
            try:
                job.wait(10)
            except subprocess.TimeoutExpired:
                job.kill()
            raise
    return subprocess.CompletedProcess(command, job.returncode, stdout, stderr)


def launches(counts):
    """Yield a title and a command for each launch."""
    color = "yes" if sys.stdout.isatty() else "no"  # a rank can't tell: mpiexec stands in between
    pytest = [sys.executable, "-m", "pytest", "-q", f"--color={color}"]
    if not counts:
        yield "Without MPI", [*pytest, "-m", "not mpi"]
    for ranks in counts or (*PINNED, *FULL):
        marks = "mpi and ranks" if ranks in PINNED else "mpi"
        options = ["--with-mpi", f"--ranks={ranks}", "-m", marks, "-p", "no:cacheprovider"]
        yield f"mpiexec -n {ranks}", [*mpiexec(ranks), *pytest, *options]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--ranks", type=int, action="append", help="run only this launch")
    args, pytest_args = parser.parse_known_args()
    outcome = NOTHING_SELECTED
    for title, command in launches(args.ranks):
        print(f"\n{title}", flush=True)
        try:
            status = run([*command, *pytest_args], TIME_LIMIT).returncode
        except (subprocess.TimeoutExpired, FileNotFoundError) as error:
            return str(error)
        if status == 0:
            outcome = 0
        elif not (status == NOTHING_SELECTED and pytest_args):  # a filter may empty some launches
            return status
    return outcome


if __name__ == "__main__":
    sys.exit(main())
