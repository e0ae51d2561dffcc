"""Starts a child with a given number of BLAS threads, and reads what it sends."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

MARKER = "benchmark-reply "  # launchers and libraries also write to standard output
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
CHATTER_LINES = 10  # of other output, which is shown only after a failure


class LaunchError(Exception):
    """A child could not start, failed or ran out of time."""


def send(**reply: Any) -> None:
    """From a child to the process that started it."""
    print(MARKER + json.dumps(reply, default=asdict), flush=True)


def receive(output: str) -> dict[str, Any]:
    _, marker, rest = output.partition(MARKER)
    if not marker:
        raise ValueError(f"no results in its output: {output!r}")
    return json.JSONDecoder().raw_decode(rest)[0]


def module(name: str, *arguments: object) -> list[str]:
    """Under `-m mpi4py` an exception on one rank aborts the others, which would else wait."""
    return [sys.executable, "-m", "mpi4py", "-m", f"benchmarks.{name}", *map(str, arguments)]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_mpiexec() -> list[str]:
    return [shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"]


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
    with _started(command, environment) as job:
        output, _ = job.communicate(timeout=timeout)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, command, output)
    return output


def replies(
    command: list[str], environment: dict[str, str], patience: float
) -> Iterator[dict[str, Any]]:
    """What a command sends, as it comes, until it ends or is silent for `patience` seconds."""
    lines: SimpleQueue[str | None] = SimpleQueue()
    chatter: deque[str] = deque(maxlen=CHATTER_LINES)

    def read(stream: Iterable[str]) -> None:
        for line in stream:
            lines.put(line)
        lines.put(None)

    try:
        with _started(command, environment) as job:
            Thread(target=read, args=[job.stdout], daemon=True).start()
            while (line := lines.get(timeout=patience)) is not None:
                if MARKER in line:
                    yield receive(line)
                else:
                    chatter.append(line)
            status = job.wait(GRACE_SECONDS)
    except (Empty, subprocess.TimeoutExpired):
        raise LaunchError(f"no reply for {patience:g} s; see --timeout") from None
    except OSError as error:
        raise LaunchError(str(error)) from None
    if status:
        print(*chatter, sep="", end="", file=sys.stderr)
        raise LaunchError(f"exit status {status}")


@contextmanager
def _started(command: list[str], environment: dict[str, str]) -> Iterator[subprocess.Popen[str]]:
    job = subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    )
    try:
        yield job
    finally:
        # subprocess.run would kill the launcher outright, which can orphan its ranks.
        job.terminate()
        try:
            job.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            job.kill()
