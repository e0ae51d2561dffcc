"""Make pytest behave under mpiexec: one report, no silent skips, and no hang after a failure."""

import io
import math
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from pytest_mpi import MPIPlugin

from . import device, grids
from .launch import FULL, PINNED
from .shares import launches_of

pytest.register_assert_rewrite("tests.support")

WORLD = MPI.COMM_WORLD


def pytest_addoption(parser):
    parser.addoption("--ranks", type=int, help="fail unless the job has this many ranks")
    parser.addoption("--gpu", choices=["real", "emulated"], help="put the matrices on GPUs")
    parser.addoption("--share", choices=["quick", "full"], help="leave cases to other launches")


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    expected = config.getoption("--ranks")
    if expected not in (None, WORLD.size):
        raise pytest.UsageError(
            f"expected {expected} ranks but found {WORLD.size}: "
            "mpiexec and mpi4py probably belong to different MPI libraries"
        )
    config.addinivalue_line("markers", "gpu: run only under --gpu")
    config.addinivalue_line("markers", "host: never run under --gpu")
    config.addinivalue_line("markers", "planner: leave factorizations to the planner's own choice")
    config.addinivalue_line("markers", "layered: a full run has every case on 2 x 2 x 2 too")
    if kind := config.getoption("--gpu"):
        device.use_gpu(kind)
    if WORLD.rank > 0:
        config.pluginmanager.unregister(name="terminalreporter")
        silent = pytest.TerminalReporter(config, io.StringIO())
        config.pluginmanager.register(silent, "terminalreporter")


def belongs_in_this_launch(item):
    if item.get_closest_marker("gpu" if device.name == "cpu" else "host"):
        return False
    if not item.get_closest_marker("mpi"):
        return WORLD.size == 1
    if mark := item.get_closest_marker("ranks"):
        if unused := set(mark.args) - {*FULL, *PINNED}:
            raise pytest.UsageError(f"{item.nodeid}: no launch has {unused} ranks")
        return WORLD.size in mark.args
    return True


def is_this_launchs_turn(item, share):
    if not (share and (case := getattr(item, "callspec", None))):
        return True
    mark = item.get_closest_marker("ranks")
    grid = case.params.get("grid") or ()
    counts = [count for count in (mark.args if mark else FULL) if count >= math.prod(grid)]
    is_layered = bool(item.get_closest_marker("layered")) and not grid
    return WORLD.size in launches_of(item.nodeid, counts, share, is_layered)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    has_mpi = config.getoption("--with-mpi", False) or config.getoption("--only-mpi", False)
    if not has_mpi and any(item.get_closest_marker("mpi") for item in items):
        raise pytest.UsageError(
            "this run would skip the MPI tests: use `make test`, "
            "or pass --with-mpi, or leave them out with -m 'not mpi'"
        )
    share = config.getoption("--share")
    kept = {i: belongs_in_this_launch(i) and is_this_launchs_turn(i, share) for i in items}
    config.hook.pytest_deselected(items=[i for i in items if not kept[i]])
    items[:] = filter(kept.get, items)


def pytest_sessionfinish(session):
    """Leave out pytest-mpi's page of build details, which would follow every launch."""
    plugins = session.config.pluginmanager
    for plugin in plugins.get_plugins():
        if isinstance(plugin, MPIPlugin):
            plugins.unregister(plugin)


def end_the_job_on_failure(report):
    """The other ranks would wait for this one for ever."""
    if report.failed and WORLD.size > 1:
        time.sleep(0.5 * WORLD.rank)  # when several fail, only the lowest gets to speak
        title = f"FAILED {report.nodeid} on rank {WORLD.rank} of {WORLD.size}"
        print(f"\n{report.longreprtext}\n\n{title}", file=sys.__stderr__, flush=True)
        time.sleep(0.2)  # the launcher drops output that it has not yet forwarded
        WORLD.Abort(1)


pytest_runtest_logreport = pytest_collectreport = end_the_job_on_failure


@pytest.fixture(autouse=True)
def factored(request):
    """The factorizations of this test, which run on the launch's grid: see `grids.watching`."""
    with grids.watching(steer=not request.node.get_closest_marker("planner")) as ran:
        yield ran


@pytest.fixture(params=["float32", "float64", "complex64", "complex128"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def folder():
    """An empty folder that all ranks share. On several nodes, point $TMPDIR at a shared disk."""
    path = Path(WORLD.bcast(tempfile.mkdtemp(prefix="commla-") if WORLD.rank == 0 else None))
    yield path
    WORLD.Barrier()
    if WORLD.rank == 0:
        shutil.rmtree(path)


@pytest.fixture
def fresh_comm():
    """A communicator that commla has never seen, so that it has no buffers yet."""
    comm = WORLD.Dup()
    yield comm
    comm.Free()
