"""Describing a machine to the planners, and the simulated cluster on which that can be checked."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import commla
from benchmarks.cluster.__main__ import RUN

from .launch import mpiexec, run

HEADER = Path(mpiexec(1)[0]).parent.parent / "include" / "mpi.h"
simulated = pytest.mark.skipif(
    not (HEADER.exists() and "MPICH_VERSION" in HEADER.read_text()), reason="needs MPICH's headers"
)


@simulated
def test_tune_finds_the_links_of_a_simulated_cluster():
    network = ["--per-node", "2", "--gbit", "2", "--microseconds", "200"]
    command = [RUN, *network, *mpiexec(4), sys.executable, "-m", "mpi4py", "-m", "commla", "tune"]
    line = run(command, 120, stdout=subprocess.PIPE, text=True).stdout
    setting = re.fullmatch(r"export COMMLA_MACHINE='(.*)'\n", line)[1]
    with commla.options(machine=setting) as options:
        assert options.machine.link_bandwidth == pytest.approx(250e6, rel=0.3)
        assert options.machine.link_latency == pytest.approx(200e-6, rel=0.3)


@simulated
def test_the_benchmark_times_a_call_and_saves_its_timeline(tmp_path):
    flags = "--ranks 4 --network slow --scaling strong --order 600 --only cholesky --skip-scalapack"
    command = [sys.executable, "-m", "benchmarks.cluster", *flags.split(), "--timelines", tmp_path]
    table = run(command, 120, stdout=subprocess.PIPE, text=True).stdout
    assert float(re.search(r"\| Cholesky \| ([\d.]+) \|", table)[1]) > 0
    events = json.loads((tmp_path / "cholesky-4.json").read_text())
    for rank in range(4):
        spans = [event for event in events if event["tid"] == rank and event["ph"] == "X"]
        assert {span["name"] for span in spans} == {"compute", "transfer", "waiting"}
        assert "cholesky" in {span["cat"] for span in spans}
        ends = [span["ts"] + span["dur"] for span in spans[:-1]]
        assert ends == pytest.approx([span["ts"] for span in spans[1:]], abs=0.2)
    assert min(event.get("ts", 1) for event in events) == 0


def test_a_slower_machine_is_predicted_to_take_longer():
    def seconds(**rates):
        with commla.options(machine=rates, ranks_per_node=4):
            return commla.predict("cholesky", (4000, 4000), ranks=16, grid=(4, 4, 1)).seconds

    usual = seconds()
    for slower in {"flops": 1e9}, {"link_bandwidth": 1e7}, {"link_latency": 0.01}:
        assert seconds(**slower) > 3 * usual


@pytest.mark.parametrize("value", ["fast", {"flops": 0}, {"speed": 1}, '{"flops": "many"}', [1]])
def test_a_bad_description_names_the_rates(value):
    with pytest.raises(ValueError, match="link_bandwidth"), commla.options(machine=value):
        pass
