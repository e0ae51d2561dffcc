"""Starts the two children, one after the other, and joins their results."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.records import Row, Settings, receive

ROOT = Path(__file__).resolve().parent.parent
KERNEL_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
GRACE_SECONDS = 10


class LaunchError(Exception):
    """A child could not start, failed or ran out of time."""


def default_mpiexec() -> list[str]:
    return [shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"]


def run(settings: Settings, mpiexec: list[str], timeout: float) -> tuple[dict[str, str], list[Row]]:
    # Under `-m mpi4py` an exception on one rank aborts the others instead of leaving them waiting.
    ranks = [*mpiexec, "-n", str(settings.ranks), sys.executable, "-m", "mpi4py"]
    distributed = child([*ranks, "-m", "benchmarks.distributed", settings.encode()], 1, timeout)
    print("timing SciPy", file=sys.stderr)
    serial = child(
        [sys.executable, "-m", "benchmarks.serial", settings.encode()], machine.cores(), timeout
    )
    rows = [Row(**row | {"scipy": serial["seconds"][row["name"]]}) for row in distributed["rows"]]
    return distributed["setup"] | serial["setup"], rows


def child(command: list[str], threads: int, timeout: float) -> dict[str, Any]:
    """What a command sends, when it runs with this many BLAS threads."""
    try:
        return receive(output_of(command, child_environment(threads), timeout))
    except subprocess.TimeoutExpired:
        problem = f"still running after {timeout:g} s; see --timeout"
    except subprocess.CalledProcessError as error:
        problem = f"exit status {error.returncode}\n{error.output}".strip()
    except (OSError, ValueError) as error:
        problem = str(error)
    raise LaunchError(f"`{shlex.join(command)}` failed: {problem}")


def child_environment(threads: int) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in KERNEL_OVERRIDES}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return inherited | dict.fromkeys(THREAD_COUNTS, str(threads)) | {"PYTHONPATH": path}


def output_of(command: list[str], environment: dict[str, str], timeout: float) -> str:
    job = subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    )
    try:
        output, _ = job.communicate(timeout=timeout)
    finally:
        # subprocess.run would kill the launcher outright, which can orphan its ranks.
        job.terminate()
        try:
            job.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            job.kill()
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command, output)
    return output
