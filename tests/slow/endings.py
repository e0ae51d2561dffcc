"""However one rank ends, the job ends, says why, and leaves nothing harmful behind."""

import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

from commla.io import npy
from commla.runtime.mpi import library_version

from ..launch import DEFAULTS, ROOT, mpiexec, run
from ..test_jobs import python

IS_OPEN_MPI = "Open MPI" in library_version()
PREAMBLE = """
import os, signal, sys, time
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
    "waiting in MPI for a rank that sleeps": "ready()\nsleep() if world.rank else world.recv()",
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
            messages = job.communicate(timeout=90)[1]
        finally:
            job.terminate()
    return job.returncode, messages


@pytest.mark.parametrize("target", ["launcher", "rank"])
@pytest.mark.parametrize("activity", ACTIVITIES)
def test_ctrl_c(activity, target):
    status, messages = signalled(ACTIVITIES[activity], signal.SIGINT, target)
    assert status != 0
    # Open MPI's launcher turns Ctrl-C into SIGTERM.
    assert "KeyboardInterrupt" in messages or (target == "launcher" and IS_OPEN_MPI)


def test_ctrl_c_without_a_launcher():
    status, messages = signalled(ACTIVITIES["computing"], signal.SIGINT, "rank", ranks=0)
    assert status != 0
    assert "KeyboardInterrupt" in messages


def test_ctrl_c_during_the_scripts_own_long_call_reaches_its_handler():
    """Like a product in NumPy, one call of this hash puts off Python's handlers to its end."""
    script = """
        from hashlib import pbkdf2_hmac
        start = time.process_time()
        pbkdf2_hmac("sha256", b"", b"", 200_000)
        rounds_in_a_second = int(200_000 / (time.process_time() - start))
        ready()
        if world.rank == 1:
            try:
                pbkdf2_hmac("sha256", b"", b"", 6 * rounds_in_a_second)
            except KeyboardInterrupt:
                print("caught", file=sys.stderr)
        assert commla.norm(A) > 0
    """
    status, messages = signalled(script, signal.SIGINT, "rank")
    assert status == 0
    assert "caught" in messages
    assert "Traceback" not in messages


def job_of(script, *options, ranks=2, **variables):
    return python(*options, "-c", PREAMBLE + textwrap.dedent(script), ranks=ranks, **variables)


def assert_success(job):
    assert job.returncode == 0, job.stderr
    assert "Traceback" not in job.stderr


# Runs `action` on the last rank, as a signal handler would, at the nth entry into a function.
AT = """
def at(function, n, action):
    def count():
        nonlocal n
        if (n := n - 1) == 0:
            sys.setprofile(None)
            action()
    def counted(compiled):  # a profiler doesn't see those
        return lambda *arguments: count() or compiled(*arguments)
    if world.rank < world.size - 1:
        return
    if compiled := getattr(commla.runtime.tasks, function, None):
        for name, module in list(sys.modules.items()):
            if name.startswith("commla.") and getattr(module, function, None) is compiled:
                setattr(module, function, counted(compiled))
    else:
        sys.setprofile(lambda f, e, _: e == "call" and f.f_code.co_name == function and count())

def ctrl_c():
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.mark.parametrize(
    ("function", "n"),
    [("wait", 1), ("wait", 12), ("completion", 3), ("any_of", 1), ("any_of", 4)],
    ids=["early", "late", "before sharing memory", "after sharing memory", "in a task"],
)
def test_a_call_after_a_caught_ctrl_c_raises_at_once(function, n):
    script = f"""
        at({function!r}, {n}, ctrl_c)
        try:
            while True:
                A @ A.T
        except (KeyboardInterrupt, ValueError) as error:
            assert (type(error) is KeyboardInterrupt) == (world.rank == 2)
        try:
            commla.norm(A)
        except ValueError as error:
            print(error)
        B = commla.eye(600, comm=world.Dup())
        assert commla.trace(B @ B.T) == 600
    """
    job = job_of(AT + textwrap.dedent(script), ranks=3)
    assert_success(job)
    assert job.stdout.count("a call on this communicator was interrupted") == 3


@pytest.mark.parametrize("then", ["commla.norm(A)", "sys.exit()"])
def test_ctrl_c_between_two_transfers(then):
    script = f"""
        A @ A.T  # sets up the shared memory
        at("finish", 3, ctrl_c)
        try:
            try:
                commla.cholesky(commla.eye(600), grid=(2, 1, 1))
            except KeyboardInterrupt:
                {then}
        except ValueError as error:
            print(error)
    """
    job = job_of(AT + textwrap.dedent(script))
    assert_success(job)
    expected = ("rank 1 cannot join", 1) if "exit" in then else ("was interrupted", 2)
    assert job.stdout.count(expected[0]) == expected[1]


@pytest.mark.parametrize(("function", "n"), [("perform", 2), ("urgent", 3), ("cholesky", 4)])
@pytest.mark.parametrize("lower", [True, False])
def test_ctrl_c_in_cholesky_leaves_the_other_triangle_alone(function, n, lower):
    script = f"""
        import numpy as np
        S = commla.random((900, 900), layout=commla.block_cyclic((900, 900), 32, (1, 2)))
        commla.add_to_diagonal(S, 900)
        before = S.local.copy()
        at({function!r}, {n}, ctrl_c)
        try:
            with commla.options(block_size=32):
                commla.cho_factor(S, {lower}, out=S, grid=(1, 2, 1) if {lower} else (2, 1, 1))
        except (KeyboardInterrupt, ValueError):
            is_other = S.rows[:, None] < S.cols if {lower} else S.rows[:, None] > S.cols
            changed = S.local != before
            print(f"changed: {{changed[is_other].any()}} above, {{changed.any()}} at all")
    """
    job = job_of(AT + textwrap.dedent(script))
    assert_success(job)
    assert job.stdout.count("changed: False above, True at all") == 2


def test_a_lone_rank_goes_on_after_ctrl_c():
    script = """
        at("transport_for", 1, ctrl_c)
        try:
            commla.redistribute(A, commla.block_cyclic(A.shape, 8, (1, 1)))
        except KeyboardInterrupt:
            print(commla.trace(commla.eye(5) @ commla.eye(5)))
    """
    job = job_of(AT + textwrap.dedent(script), ranks=0)
    assert (job.returncode, job.stdout) == (0, "5.0\n"), job.stderr


def test_a_call_from_a_signal_handler_is_refused_and_the_other_goes_on():
    script = """
        def handler(*_):
            try:
                commla.norm(A)
            except RuntimeError as error:
                print(error)

        signal.signal(signal.SIGUSR1, handler)
        a = A.gather()
        at("any_of", 1, lambda: signal.raise_signal(signal.SIGUSR1))
        assert np.allclose((A @ A.T).gather(), a @ a.T)
    """
    job = job_of(AT + textwrap.dedent(script))
    assert_success(job)
    assert job.stdout.count("a call cannot start during another") == 1


def test_the_manuals_checkpoint(tmp_path):
    manual = (ROOT / "docs" / "running.md").read_text()
    recipe = re.search(r"(?ms)^```python\n(import signal.*?)^```", manual)[1]
    start = AT + f"os.chdir({str(tmp_path)!r})\n"
    stop = 'at("matmul", 9, lambda: signal.raise_signal(signal.SIGUSR1))\n'
    assert_success(job_of(start + recipe))
    uninterrupted = np.load(tmp_path / "result.npy")
    (tmp_path / "result.npy").unlink()

    assert_success(job_of(start + stop + recipe))
    assert [path.name.startswith("checkpoint") for path in tmp_path.iterdir()] == [True]
    assert_success(job_of(start + recipe))
    assert np.allclose(np.load(tmp_path / "result.npy"), uninterrupted, rtol=1e-12, atol=0)


@pytest.mark.parametrize("leaving", ["raise SystemExit(1)", "sys.exit(0)", "MPI.Finalize()"])
def test_a_rank_that_leaves_before_the_others(leaving):
    job = job_of(f"from mpi4py import MPI\nif world.rank: {leaving}\nelse: commla.norm(A)")
    assert job.returncode != 0
    assert "ValueError: rank 1 cannot join this call: it has ended" in job.stderr


@pytest.mark.parametrize("first", ["commla.eye(4, comm=part)", ""], ids=["used", "new"])
def test_a_rank_that_leaves_its_part_of_the_world(first):
    script = f"""
        import commla
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        part = world.Split(world.rank > 0)
        {first}
        if world.rank == 2:
            raise SystemExit
        try:
            commla.eye(4, comm=part)
        except ValueError as error:
            print(f"{{world.rank}} {{error}}")
    """
    job = python("-c", textwrap.dedent(script), ranks=4)
    assert_success(job)
    assert sorted(re.findall(r"(\d) rank \d cannot join", job.stdout)) == ["1", "3"]


def test_all_ranks_learn_of_an_end_before_the_first_call():
    script = """
        import commla
        from mpi4py import MPI
        others, new = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank == 0), MPI.COMM_WORLD.Dup()
        if new.rank:
            try:
                commla.eye(4, comm=new)
            except ValueError as error:
                print(error)
            others.Barrier()
    """
    job = python("-c", textwrap.dedent(script), ranks=4)
    assert_success(job)
    assert job.stdout.count("rank 0 cannot join") == 3


def test_a_late_rank_under_fatal_error_handlers():
    script = """
        import time, commla
        from mpi4py import MPI
        for comm in MPI.COMM_SELF, MPI.COMM_WORLD:
            comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)
        time.sleep(2.5 * MPI.COMM_WORLD.rank)
        print(commla.norm(commla.eye(4)))
    """
    job = python("-c", textwrap.dedent(script), ranks=2)
    assert_success(job)
    assert job.stdout.count("2.0") == 2


def test_a_notice_reaches_the_ranks_that_have_no_link_to_the_one_that_left():
    script = """
        others = world.Split(world.rank == 0)
        if world.rank:
            try:
                commla.norm(A)
            except ValueError as error:
                print(error)
            others.Barrier()
    """
    job = job_of(script, ranks=4)
    assert_success(job)
    assert job.stdout.count("rank 0 cannot join") == 3


def test_mpi4pys_own_abort_is_not_put_off():
    job = job_of("sys.exit(3) if world.rank else world.recv()", "-m", "mpi4py")
    assert job.returncode == 3


def test_a_long_wait_is_reported_once():
    script = """
        from commla.runtime import partners
        partners.PATIENCE_SECONDS = 1
        other = world.Dup()
        for call in lambda: commla.norm(A), lambda: commla.eye(2, comm=other):
            time.sleep(3 * world.rank)
            call()
    """
    job = job_of(script)
    assert_success(job)
    calls = re.findall(
        r"commla: rank 0 has waited 1 s for the other ranks to enter (.*)", job.stderr
    )
    assert calls == ["norm", "eye"]


@pytest.mark.skipif(IS_OPEN_MPI, reason="these are MPICH's networks")
@pytest.mark.parametrize("network", ["ofi", "ucx"])
def test_ranks_that_end_at_different_times_on_a_network(network):
    """OFI fails on a message to a rank in MPI_Finalize, and UCX warns of any that is left over."""
    variables = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": network}
    if python("-c", "from mpi4py import MPI", **variables).returncode:
        pytest.skip(f"this MPICH has no {network}")
    script = """
        commla.eye(9, comm=(freed := world.Dup()))
        time.sleep(0.5 * world.rank)
        freed.Free()
    """
    job = job_of(script, ranks=3, **variables)
    assert_success(job)
    assert not re.search("not matched|not returned", job.stdout + job.stderr)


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
    foreign = "mpiexec.mpich" if IS_OPEN_MPI else "mpiexec.openmpi"
    if not shutil.which(foreign):
        pytest.skip(f"needs Debian's {foreign}")
    command = [foreign, "-n", "2", sys.executable, "-c", "import commla; commla.eye(2)"]
    job = run(command, 60, stderr=subprocess.PIPE, text=True)
    assert job.returncode != 0
    assert "Launch with that library's own mpiexec" in job.stderr
