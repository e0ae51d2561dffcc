"""Run the whole suite: the plain tests once, then the MPI tests on each number of ranks.

    python -m tests.launch [--full] [--ranks N]... [--gpu real|emulated] [pytest arguments]

The launches share out the cases (tests/shares.py), but one that --ranks names runs them all.
With --gpu, the MPI tests run on device matrices, once with each transport that the job can use.
$MPIEXEC names the launcher. One launch by hand is `mpiexec -n 6 python -m pytest --with-mpi`.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FULL = (1, 2, 4, 6, 7, 8)  # these launches may run any MPI test
PINNED = (3, 9, 16, 27)  # these, only the tests that ask for them with `@pytest.mark.ranks`
GPU_RANKS = (1, 2, 4, 8)
EMULATED = {1: "mpi", 4: "gpu"}  # the marks that a plain run repeats on the emulator, by ranks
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


def pytest(ranks, marks, gpu=None):
    """The command for one launch; without `ranks`, it needs no launcher."""
    color = "yes" if sys.stdout.isatty() else "no"  # a rank can't tell: mpiexec stands in between
    command = [sys.executable, "-m", "pytest", "-q", f"--color={color}", "-m", marks]
    if not ranks:
        return command
    options = ["--with-mpi", f"--ranks={ranks}", "-p", "no:cacheprovider"]
    return [*mpiexec(ranks), *command, *options, *([f"--gpu={gpu}"] if gpu else [])]


def launches(counts, share):
    """Yield a title, a command and its environment for each launch."""
    if not counts:
        yield "Without MPI", pytest(0, "not mpi"), {}
    for ranks in counts or (*PINNED, *FULL):
        command = pytest(ranks, "mpi and ranks" if ranks in PINNED else "mpi")
        yield f"mpiexec -n {ranks}", command if counts else [*command, f"--share={share}"], {}
    for ranks, marks in () if counts else EMULATED.items():
        yield f"mpiexec -n {ranks}, emulated GPUs", pytest(ranks, marks, "emulated"), {}


def gpu_launches(counts, gpu):
    for ranks in counts or GPU_RANKS:
        usable = usable_transports(ranks) if gpu == "real" else ["staged", "mpi", "nccl"]
        for transport in usable[: 1 if ranks == 1 else None]:
            title = f"mpiexec -n {ranks}, {gpu} GPUs, {transport} transport"
            share = ["--share=quick"] if ranks > 4 else []
            yield title, [*pytest(ranks, "mpi", gpu), *share], {"COMMLA_TRANSPORT": transport}


def usable_transports(ranks):
    command = [*mpiexec(ranks), sys.executable, "-m", "commla", "info"]
    facts = run(command, TIME_LIMIT, stdout=subprocess.PIPE, text=True).stdout
    print(f"\n{facts}", end="", flush=True)
    if not (found := re.search(r"usable: (.*)\)", facts)):
        sys.exit("the GPU tests need a GPU")
    return found[1].split(", ")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--ranks", type=int, action="append", help="run only this launch")
    parser.add_argument("--full", action="store_true", help="run every case on a 2D grid")
    parser.add_argument("--gpu", choices=["real", "emulated"], help="test device matrices")
    args, pytest_args = parser.parse_known_args()
    outcome = NOTHING_SELECTED
    # Ranks may take turns on one GPU, and only the quick share keeps a launch short.
    seconds = 3 * TIME_LIMIT if args.gpu or args.full or args.ranks else TIME_LIMIT
    share = "full" if args.full else "quick"
    planned = gpu_launches(args.ranks, args.gpu) if args.gpu else launches(args.ranks, share)
    for title, command, env in planned:
        print(f"\n{title}", flush=True)
        try:
            status = run([*command, *pytest_args], seconds, env).returncode
        except (subprocess.TimeoutExpired, FileNotFoundError) as error:
            return str(error)
        if status == 0:
            outcome = 0
        elif not (status == NOTHING_SELECTED and pytest_args):  # a filter may empty some launches
            return status
    return outcome


if __name__ == "__main__":
    sys.exit(main())
