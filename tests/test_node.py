"""A rank's share of its node, as containers and launchers describe it."""

from types import SimpleNamespace

import pytest

from commla.runtime import launcher, node

SRUN = {"SLURM_STEP_TASKS_PER_NODE": "16(x2),4,8(x3)"}
VERSION_1 = {"cpu/job/cpu.cfs_period_us": "50000\n", "cpu/job/cpu.cfs_quota_us": "400000\n"}


@pytest.fixture
def threads(monkeypatch, tmp_path):
    """The BLAS threads of a lone rank of a communicator, on an unbound node of 64 cores."""
    for name in *node.THREAD_VARIABLES, *launcher.LOCAL_SIZE_VARIABLES, *SRUN, "SLURM_PTY_PORT":
        monkeypatch.delenv(name, raising=False)
    pool = SimpleNamespace(num_threads=64)
    pool.set_num_threads = lambda count: setattr(pool, "num_threads", count)
    monkeypatch.setattr(node, "blas_pools", lambda: SimpleNamespace(lib_controllers=[pool]))
    monkeypatch.setattr(node, "cores", lambda: frozenset(range(64)))
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr(node, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(node, "CGROUPS", tmp_path)
    return lambda: node.share_out_threads(node.ranks_on_my_cores([node.cores()]), 1)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 64),
        ({"PALS_LOCAL_SIZE": "32"}, 2),
        (SRUN | {"SLURM_NODEID": "1"}, 4),
        (SRUN | {"SLURM_NODEID": "2"}, 16),
        (SRUN | {"SLURM_NODEID": "5"}, 8),
        (SRUN | {"SLURM_NODEID": "0", "SLURM_PTY_PORT": "4000"}, 64),
        (SRUN | {"SLURM_NODEID": "0", "MPI_LOCALNRANKS": "2"}, 32),
    ],
)
def test_cores_are_shared_with_the_launchers_other_ranks(threads, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert threads() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, 32),
        ("0::/", {"cpu.max": "700000 100000\n"}, 3),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 2),
        ("3:cpu,cpuacct:/job\n0::/", VERSION_1, 4),
        ("3:cpu,cpuacct:/job", VERSION_1 | {"cpu/job/cpu.cfs_quota_us": "-1\n"}, 32),
    ],
)
def test_two_ranks_share_a_cpu_quota(threads, monkeypatch, tmp_path, membership, files, expected):
    monkeypatch.setenv("MPI_LOCALNRANKS", "2")
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads() == expected
