"""What a script does besides commla keeps working: children, threads, pools and exit handlers."""

import re
import textwrap

import pytest

from ..test_jobs import python

PREAMBLE = """
import atexit, multiprocessing, os, signal, subprocess, sys, threading, time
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
    assert "Exception ignored" not in job.stderr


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

        def factor_an_array():
            import numpy
            return commla.cholesky(numpy.eye(3))

        if __name__ == "__main__":
            from mpi4py.futures import MPICommExecutor
            start()
            with MPICommExecutor() as pool:
                assert pool is None or type(pool.submit(factor_an_array).exception()) is TypeError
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


def test_a_rank_that_has_finished_holds_back_neither_its_output_nor_its_files(job):
    script = """
        start()
        folder = sys.argv[1]
        if world.rank:
            sys.stdout, results = open(folder + "/log", "w"), open(folder + "/results", "w")
            results.write("42")
            atexit.register(print, "left")
        world.Barrier()
        for name, text in {} if world.rank else {"/log": "left\\n", "/results": "42"}.items():
            while open(folder + name).read() != text:
                time.sleep(0.05)
    """
    assert_quiet_success(job(script))


def test_a_worker_that_ends_sends_nothing_that_the_script_could_receive(job):
    script = """
        start()
        if world.rank == 0:
            time.sleep(1)
            assert not any(world.iprobe() for _ in range(100))
    """
    assert_quiet_success(job(script))


def test_a_failure_before_mpi_has_started_closes_the_files(job, tmp_path):
    script = """
        if int(os.getenv("PMI_RANK") or os.getenv("OMPI_COMM_WORLD_RANK")):
            log = open(sys.argv[1] + "/log", "w")
            atexit.register(log.write, "tidied up")
            raise KeyError("only here")
        start()
    """
    result = job(script)
    assert result.returncode != 0
    assert "KeyError: 'only here'" in result.stderr
    assert (tmp_path / "log").read_text() == "tidied up"


@pytest.mark.parametrize("first", ["", "start()"], ids=["before MPI", "after a call"])
def test_a_usage_error_on_all_ranks(job, first):
    result = job(f"import argparse\n{first}\nargparse.ArgumentParser().parse_args()")
    assert result.returncode == 2
    assert "unrecognized arguments" in result.stderr
    assert "Traceback" not in result.stderr


def test_all_ranks_exit_with_a_failure_and_one_is_slow(job):
    script = """
        start()
        for line in range(0 if world.rank else 20):
            time.sleep(0.1)
            print("line", line, flush=True)
        sys.exit(1)
    """
    result = job(script)
    assert result.returncode == 1
    assert re.findall(r"line (\d+)", result.stdout) == [str(line) for line in range(20)]


def test_a_forked_worker_keeps_the_scripts_handler(job):
    script = """
        def idle(started):
            started.set()
            time.sleep(99)

        start()
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        children = multiprocessing.get_context("fork")
        child = children.Process(target=idle, args=[started := children.Event()])
        child.start()
        started.wait()
        time.sleep(0.2)
        child.terminate()
        child.join()
        assert child.exitcode == 7, child.exitcode
    """
    assert_quiet_success(job(script))


def test_commla_installs_no_handler_and_starts_no_thread():
    script = """
        import signal, sys, threading
        from mpi4py import MPI
        import numpy, scipy.linalg

        def state():
            return sys.exit, threading.enumerate(), list(map(signal.getsignal, signal.Signals))

        before = state()
        import commla
        commla.norm(commla.eye(9))
        assert state() == before
    """
    assert_quiet_success(python("-c", textwrap.dedent(script)))
