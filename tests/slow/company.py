"""What a script does besides commla keeps working: children, threads, pools and exit handlers."""

import textwrap

import pytest

from ..test_jobs import python

PREAMBLE = """
import atexit, multiprocessing, os, subprocess, sys, threading, time
import commla

def start():
    global MPI, world, A
    from mpi4py import MPI
    world, A = MPI.COMM_WORLD, commla.eye(9)
"""


@pytest.fixture
def job(tmp_path):
    def launch(script, *options, **keywords):
        path = tmp_path / "script.py"
        path.write_text(PREAMBLE + textwrap.dedent(script))
        return python(*options, path, tmp_path, **keywords)

    return launch


def assert_quiet_success(job):
    assert job.returncode == 0, job.stderr
    assert "most recent call" not in job.stderr  # the MPI library may have remarks of its own


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_in_a_rank(job, method):
    script = f"""
        def idle(started):
            started.set()
            time.sleep(99)

        if __name__ == "__main__":
            start()
            children = multiprocessing.get_context({method!r})
            child = children.Process(target=idle, args=[started := children.Event()])
            child.start()
            started.wait()
            child.terminate()
            child.join()
            assert commla.norm(A) == 3
    """
    assert_quiet_success(job(script))


def test_a_subprocess_that_imports_commla_keeps_its_exit_status(job):
    script = """
        start()
        child = subprocess.run([sys.executable, "-c", "import commla, sys; sys.exit(3)"])
        assert child.returncode == 3, child.returncode
    """
    assert_quiet_success(job(script))


def test_threads_that_call_commla_and_exit(job):
    script = """
        thread = threading.Thread(target=lambda: (start(), sys.exit(3)))
        thread.start()
        thread.join()
        threading.Timer(0.2 * world.rank, commla.norm, [A]).start()
    """
    assert_quiet_success(job(script))


def test_a_pool_of_mpi4py_futures(job):
    script = """
        def task(n):
            from mpi4py import MPI
            return commla.trace(commla.eye(n, comm=MPI.COMM_SELF))

        if __name__ == "__main__":
            from mpi4py.futures import MPICommExecutor
            start()
            with MPICommExecutor() as pool:
                assert pool is None or list(pool.map(task, [2, 3])) == [2, 3]
                assert pool is None or pool.submit(sys.exit, 2).exception().code == 2
    """
    assert_quiet_success(job(script))


@pytest.mark.parametrize(
    "script",
    [
        "start()\nif world.rank:\n with commla.options(block_size=8): MPI.Finalize()",
        "start()\nif world.rank: import mpi4py.run",
        "atexit.register(lambda: world.rank and world.send(1, 0))\n"
        "start()\nworld.rank or world.recv()",
        "from mpi4py import MPI\nif MPI.COMM_WORLD.rank: commla.eye(3, comm=MPI.COMM_SELF)",
    ],
    ids=["other options", "mpi4py.run", "an exit handler", "a part of the world"],
)
def test_ranks_that_end_in_different_states(job, script):
    assert_quiet_success(job(script))


def test_a_rank_that_has_finished_does_not_hold_back_its_output(job):
    script = """
        start()
        if world.rank:
            sys.stdout = open(sys.argv[1] + "/log", "w")
            print("finished")
            atexit.register(world.Barrier)
            atexit.register(print, "and left")
        else:
            world.Barrier()
            while "and left" not in open(sys.argv[1] + "/log").read():
                time.sleep(0.05)
    """
    assert_quiet_success(job(script))


def test_a_failure_before_mpi_has_started_closes_the_files(job, tmp_path):
    script = """
        if commla.comm.mpi.launcher.rank():
            log = open(sys.argv[1] + "/log", "w")
            atexit.register(log.write, "tidied up")
            sys.exit(2)
        start()
    """
    assert job(script).returncode != 0
    assert (tmp_path / "log").read_text() == "tidied up"


def test_a_usage_error_on_all_ranks(job):
    result = job("import argparse\nstart()\nargparse.ArgumentParser().parse_args()")
    assert result.returncode == 2
    assert "unrecognized arguments" in result.stderr
