"""The benchmark harness, at tiny sizes. Nothing here depends on a time."""

import shlex
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from mpi4py import MPI

from benchmarks.cases import Cyclic
from benchmarks.libraries import serial
from benchmarks.operands import Operands
from benchmarks.probes import Matrix
from benchmarks.records import NATIVE
from benchmarks.report.files import read_json
from benchmarks.report.page import as_html
from benchmarks.suites import sweep
from benchmarks.trial import Trial

from .launch import mpiexec, run

pytestmark = pytest.mark.host


def spoiled(result):
    if isinstance(result, tuple):
        return tuple(map(spoiled, result))
    if isinstance(result, Matrix):
        return result.mapped(lambda entries: 1.05 * entries)
    return result if np.asarray(result).dtype.kind == "i" else 1.05 * result


def test_every_check_passes_the_right_result_and_catches_a_wrong_one():
    for case in {case.operation: case for case in sweep.fixed(1)}.values():
        size = tuple(max(1, 40 * n // max(case.size)) for n in case.size)
        case = replace(case.on(Cyclic((1, 1), 1)), size=size, order="F", offset=0)
        trial = Trial(serial.prepare, Operands(case, MPI.COMM_SELF))
        trial.run()
        trial.require_correct()
        trial.call = trial.call._replace(
            result=lambda x, right=trial.call.result: spoiled(right(x))
        )
        trial.run()
        with pytest.raises(ArithmeticError, match=case.name):
            trial.require_correct()


def test_a_run_writes_its_page_and_a_wrong_row_shows_on_it(tmp_path):
    page = tmp_path / "report.html"
    options = ["--suite=sweep", "--shrink=64", "--repeats=1", "--skip", "scalapack", "scipy"]
    options += ["--only", "dgetrf-*", "*potri-*", f"--mpiexec={shlex.join(mpiexec(2)[:-2])}"]
    command = [sys.executable, "-m", "benchmarks", *options, f"--page={page}"]
    assert run(command, 120, stdout=subprocess.DEVNULL).returncode == 0

    results, html = read_json(page.with_suffix(".json")), page.read_text("utf-8")
    assert {row.operation for row in results.rows} == {"getrf", "potri"}
    assert all(row.name in html and row.workspace and not row.failed for row in results.rows)
    assert ("<svg" in html) == bool(find_spec("matplotlib"))
    assert "WRONG" not in html

    results.rows[0].timings[NATIVE].residual = float("nan")
    results.setup["Processor"] = "<script>"
    html = as_html(results, {})
    assert "WRONG in native" in html
    assert "<script>" not in html
