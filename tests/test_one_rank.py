"""One rank of a job that is far larger than any test machine."""

import re
import subprocess
import sys

import commla
from benchmarks import one_rank

from .launch import run


def test_the_benchmark_times_each_operation():
    command = [sys.executable, "-m", "benchmarks.one_rank", "--ranks", "4", "--samples", "1"]
    table = run(command, 120, stdout=subprocess.PIPE, text=True).stdout
    times = re.findall(r"^\| [^|]+ \| (\d+\.\d) / \d+\.\d \|", table, re.MULTILINE)
    assert len(times) == len(one_rank.TARGETS)
    assert min(map(float, times)) > 0


def test_tags_stay_within_the_least_bound_that_mpi_promises():
    class Recording(one_rank.FreeMessages):
        def Isend(self, buffer, peer, tag):
            tags.append(tag)
            return super().Isend(buffer, peer, tag)

    comm, tags = Recording(), []
    comm.size, comm.rank = 200 * 200, 39_900
    layout = commla.block_cyclic((400, 400), 2, (200, 200))
    with commla.options(shared_memory=False):
        A = commla.zeros(layout.shape, layout=layout, comm=comm)
        commla.transform(A.T, A.copy())
    assert 0 <= max(tags) <= 32_767
