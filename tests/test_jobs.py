"""Whole jobs, each under its own mpiexec: the command line, the demo, and how a job ends."""

import re
import subprocess
import sys
import textwrap
from contextlib import nullcontext

import numpy as np
import pytest
from mpi4py import MPI

import commla
from commla.runtime import launcher

from .launch import ROOT, mpiexec, run


def python(*args, ranks=2, **env):
    command = [*(mpiexec(ranks) if ranks else []), sys.executable, *map(str, args)]
    return run(command, 120, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_info_prints_once():
    job = python("-m", "commla", "info", ranks=3)
    assert job.returncode == 0, job.stderr
    for topic in ("MPI", "ranks", "nodes", "BLAS", "threads", "GPUs"):
        assert len(re.findall(rf"(?m)^{topic}\b", job.stdout)) == 1
    assert re.search(r"(?m)^ranks\W+3\b", job.stdout)


def test_the_demo():
    job = python("examples/solve.py", "--size", 150, ranks=3)
    assert job.returncode == 0, job.stderr
    rows = [line.rsplit(maxsplit=3) for line in job.stdout.splitlines()[3:]]
    moved = {name: float(megabytes) for name, _, _, megabytes in rows}
    assert list(moved)[:3] == ["multiply", "Cholesky solve", "LU solve"]
    assert moved["redistribute"] > moved["redistribute, relabeled"] == 0


def test_the_demo_fails_on_a_singular_file(tmp_path):
    np.save(tmp_path / "ones.npy", np.ones((20, 20)))
    job = python("examples/solve.py", tmp_path / "ones.npy")
    assert job.returncode != 0
    assert "Singular matrix" in job.stderr


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raise KeyError('only here')", "line 5.*KeyError: 'only here'"),
        ("sys.exit(3)", "line 6.*ValueError: rank 1 cannot join this call: it has ended"),
    ],
)
def test_a_failure_on_one_rank_ends_the_job(failure, message):
    script = f"""
        import sys, commla
        A = commla.eye(9)
        if A.comm.rank == 1:
            {failure}
        commla.norm(A)
    """
    job = python("-c", textwrap.dedent(script))
    assert job.returncode != 0
    assert re.search(rf"(?s)Traceback.*{message}", job.stderr)
    assert job.stderr.count("Traceback") == 1


def test_options_come_from_the_environment_unless_overruled():
    script = """
        import commla
        A = commla.random((200, 200), layout=commla.block_cyclic((200, 200), 8, (1, 2)))
        with commla.options(memory_limit="64MB"), commla.traffic() as sent:
            A @ A
        assert sent.off_node_bytes == sent.bytes > 0
        try:
            A @ A
        except MemoryError:
            print("refused")
    """
    job = python("-c", textwrap.dedent(script), COMMLA_MEMORY_LIMIT="16", COMMLA_RANKS_PER_NODE="1")
    assert (job.returncode, job.stdout.count("refused")) == (0, 2), job.stderr


def test_a_failing_rank_ends_the_test_run(tmp_path):
    test = """
        import pytest
        from mpi4py import MPI

        @pytest.mark.mpi
        def test_rank():
            assert MPI.COMM_WORLD.rank == 0
            MPI.COMM_WORLD.Barrier()
    """
    (tmp_path / "test_one.py").write_text(textwrap.dedent(test))
    job = python("-m", "pytest", "-p", "tests.conftest", "--with-mpi", tmp_path)
    assert job.returncode != 0
    assert "test_rank on rank 1 of 2" in job.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "would skip the MPI tests"), (["--with-mpi", "--ranks=2"], "expected 2 ranks")],
)
def test_a_test_run_without_its_ranks_fails(options, message):
    job = python("-m", "pytest", *options, ROOT / "tests" / "test_matmul.py", ranks=0)
    assert job.returncode != 0
    assert message in job.stderr


SBATCH = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
SRUN = SBATCH | {"SLURM_STEP_NUM_TASKS": "4"}


@pytest.mark.parametrize(
    ("variables", "mend"),
    [
        ({"OMPI_COMM_WORLD_SIZE": "4"}, "own mpiexec;"),
        ({"PMI_SIZE": "4"}, "own mpiexec;"),
        (SRUN, "--mpi=pmix"),
        (SBATCH, None),
        (SRUN | {"SLURM_PTY_PORT": "4000"}, None),
        (SRUN | {"PMI_SIZE": "1"}, None),
    ],
)
def test_a_foreign_launcher_is_an_error_but_a_serial_script_in_a_batch_job_is_not(
    monkeypatch, variables, mend
):
    for name in launcher.OPEN_MPI, launcher.HYDRA, launcher.SRUN:
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    refusal = pytest.raises(RuntimeError, match=f"started 4 processes.*{mend}")
    with refusal if mend else nullcontext():
        comm = MPI.COMM_SELF.Dup()
        try:
            commla.eye(2, comm=comm)
        finally:
            comm.Free()
