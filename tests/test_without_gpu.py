"""What holds for GPUs on a machine that has none."""

import sys

import numpy as np
import pytest

import commla
from commla.runtime.gpus import verdict

from .support import raises_everywhere
from .test_jobs import python

pytestmark = pytest.mark.host
REQUESTS = {
    "a constructor": lambda comm: commla.zeros((4, 4), device="cuda", comm=comm),
    "scatter": lambda comm: commla.scatter(np.eye(4), device="cuda", comm=comm),
    "a move": lambda comm: commla.eye(4, comm=comm).to("cuda"),
    "offloading": lambda comm: commla.options(device="cuda")(commla.eye)(4, comm=comm),
}


@pytest.mark.mpi
@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("name", REQUESTS)
def test_a_missing_cupy_is_an_error_on_every_rank(name, fresh_comm, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "commla.backend.cuda.binding", raising=False)
    with raises_everywhere(RuntimeError, "needs CuPy"):
        REQUESTS[name](fresh_comm)


def test_host_work_never_imports_cupy_and_one_rank_without_a_gpu_fails_all():
    script = """
import sys, commla
from mpi4py import MPI
from tests import emulator
commla.inv(commla.eye(9))
assert not any("cupy" in name or ".cuda." in name for name in sys.modules)
emulator.install(gpus=1 - MPI.COMM_WORLD.rank)
try:
    commla.eye(9, device="cuda")
except RuntimeError as error:
    print(error)
"""
    job = python("-c", script)
    assert (job.returncode, job.stdout.count("needs an NVIDIA GPU")) == (0, 2), job.stderr


SWITCH = "OMPI_MCA_opal_cuda_support"


@pytest.mark.parametrize(
    ("library", "claim", "environment", "expected"),
    [
        ("MPICH Version: 5.0.0", False, {}, False),
        ("MPICH Version: 5.0.0", True, {}, True),
        ("Open MPI v5.0.8", True, {}, True),
        ("Open MPI v5.0.8", True, {SWITCH: "false"}, False),
        ("Open MPI v4.1.6", True, {}, None),
        ("Open MPI v4.1.6", True, {SWITCH: "true"}, True),
        ("Open MPI v4.1.6", False, {SWITCH: "true"}, False),
        ("MPI VERSION : CRAY MPICH version 8.1", None, {}, False),
        ("MPI VERSION : CRAY MPICH version 8.1", None, {"MPICH_GPU_SUPPORT_ENABLED": "1"}, True),
        ("Intel(R) MPI Library 2021", None, {}, None),
    ],
)
def test_which_mpi_libraries_get_device_pointers(library, claim, environment, expected):
    assert verdict(library, claim, environment) is expected
