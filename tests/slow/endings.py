"""However one rank ends, the job ends, says why, and leaves nothing harmful behind."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

from commla.comm.mpi import library_version
from commla.io import npy

from ..launch import DEFAULTS, ROOT, mpiexec, run
from ..test_jobs import python

PREAMBLE = """
import os, sys, time
import numpy as np
import commla
A = commla.random((600, 600))
world = A.comm

def ready():
    pids = world.allgather(os.getpid())
    if world.rank == 0:
        print(*pids, flush=True)
"""
ACTIVITIES = {
    "computing": "ready()\nwhile True: A @ A",
    "waiting in commla": "ready()\ncommla.norm(A) if world.rank == world.size - 1 else sleep()",
    "blocked in MPI": "ready()\nworld.recv(source=0) if world.rank else world.recv(source=1)",
}


def signalled(script, number, target, ranks=2, pause=0.3):
    """The status and the messages of a job that gets a signal once it has called `ready`."""
    source = f"{PREAMBLE}\nsleep = lambda: time.sleep(99)\n{textwrap.dedent(script)}"
    command = [*(mpiexec(ranks) if ranks else []), sys.executable, "-c", source]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=DEFAULTS | dict(os.environ),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `&` ignores it
    ) as job:
        try:
            last_rank = int(job.stdout.readline().split()[-1])
            time.sleep(pause)
            os.kill(job.pid if target == "launcher" else last_rank, number)
            messages = job.communicate(timeout=30)[1]
        finally:
            job.terminate()
    return job.returncode, messages


@pytest.mark.parametrize("target", ["launcher", "rank"])
@pytest.mark.parametrize("activity", ACTIVITIES)
def test_ctrl_c(activity, target):
    status, messages = signalled(ACTIVITIES[activity], signal.SIGINT, target)
    assert status != 0
    is_muted = target == "launcher" and library_version().startswith("Open MPI v5")
    assert is_muted or 'File "<string>", line' in messages  # its mpiexec stops forwarding output


def test_ctrl_c_without_a_launcher():
    status, messages = signalled(ACTIVITIES["computing"], signal.SIGINT, "rank", ranks=0)
    assert status != 0
    assert "KeyboardInterrupt" in messages


def test_a_script_may_catch_ctrl_c_and_sys_exit():
    script = """
        from commla.comm.mpi import signals
        signals.INTERRUPT_SECONDS = 0.5
        try:
            ready()
            if world.rank == 1:
                sleep()
        except KeyboardInterrupt:
            time.sleep(2)
        try:
            sys.exit(3)
        except SystemExit as exit:
            assert exit.code == 3
        commla.norm(A)
        sys.exit(0)
    """
    status, messages = signalled(script, signal.SIGINT, "rank")
    assert status == 0
    assert "Traceback" not in messages


@pytest.mark.parametrize("failure", ["raise KeyError('only here')", "sys.exit('only here')"])
def test_a_failure_before_mpi_has_started(failure):
    script = f"""
        import sys, commla
        if commla.comm.mpi.launcher.rank() == 1:
            {failure}
        commla.eye(3)
    """
    job = python("-c", textwrap.dedent(script))
    assert job.returncode != 0
    assert "only here" in job.stderr


@pytest.mark.parametrize("leaving", ["raise SystemExit(1)", "exit(1)", "sys.exit(0)"])
def test_a_rank_that_leaves_before_the_others(leaving):
    job = python("-c", f"{PREAMBLE}\nif world.rank == 1: {leaving}\ncommla.norm(A)")
    assert job.returncode != 0
    assert "rank 1 has 'the end of the script'" in job.stderr


@pytest.mark.parametrize(
    "ending",
    [
        "if world.rank == 0: MPI.Finalize()",
        "MPI.Finalize()",
        "if world.rank == 0:\n try: commla.norm(A)\n except ValueError: pass",
    ],
)
def test_ranks_that_end_in_different_ways_do_not_wait_for_each_other(ending):
    job = python("-c", f"{PREAMBLE}\nfrom mpi4py import MPI\n{ending}")
    assert job.returncode == 0, job.stderr


def test_a_job_killed_while_it_sets_up_the_arena():
    script = """
        def pause(event, arguments):
            if event == "open" and str(arguments[0]).startswith(("/dev/shm", "/proc/")):
                if world.rank == 1:
                    print(os.getpid(), flush=True)
                    sleep()
        sys.addaudithook(pause)
        commla.redistribute(A, commla.block_cyclic(A.shape, 8, (2, 1)))
    """
    before = set(Path("/dev/shm").glob("commla*"))
    assert signalled(script, signal.SIGKILL, "rank")[0] != 0
    assert set(Path("/dev/shm").glob("commla*")) <= before


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_job_killed_while_it_saves(tmp_path, number):
    script = f"""
        write = os.pwrite
        def stall(*arguments):
            if world.rank == 1:
                print(os.getpid(), flush=True)
                sleep()
            return write(*arguments)
        os.pwrite = stall
        commla.save({str(tmp_path / "a.npy")!r}, A)
    """
    np.save(tmp_path / "a.npy", np.eye(3))
    assert signalled(script, number, "rank")[0] != 0
    assert np.load(tmp_path / "a.npy").tolist() == np.eye(3).tolist()
    remains = list(tmp_path.glob(".*"))
    assert number != signal.SIGINT or not remains
    for path in remains:
        with pytest.raises(ValueError, match="not a readable matrix"):
            npy.read_header(path)


def test_the_launcher_of_another_mpi():
    foreign = "mpiexec.mpich" if "Open MPI" in library_version() else "mpiexec.openmpi"
    if not shutil.which(foreign):
        pytest.skip(f"needs Debian's {foreign}")
    command = [foreign, "-n", "2", sys.executable, "-c", "import commla; commla.eye(2)"]
    job = run(command, 60, stderr=subprocess.PIPE, text=True)
    assert job.returncode != 0
    assert "Launch with that library's own mpiexec" in job.stderr
