"""The benchmark harness, at tiny sizes. Nothing here depends on a measured time."""

import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from mpi4py import MPI

from benchmarks import launch, libraries, measure, page, report, suites, targets
from benchmarks.cases import Case, Cyclic
from benchmarks.operands import Operands
from benchmarks.probes import Matrix, tolerance
from benchmarks.results import COMMLA, PEER, Results, Settings, Timing

from .launch import mpiexec, run

pytestmark = pytest.mark.host

SWEPT = {case.operation.name: case for case in suites.sweep(ranks=1, seed=0)}


def spoiled(result):
    if isinstance(result, tuple):
        return tuple(map(spoiled, result))
    if isinstance(result, Matrix):
        return result.mapped(lambda entries: 1.05 * entries)
    return result if np.asarray(result).dtype.kind == "i" else 1.05 * result


@pytest.mark.parametrize("name", SWEPT)
def test_a_check_passes_the_right_result_and_catches_a_wrong_one(name):
    case = SWEPT[name]
    size = tuple(max(1, 40 * n // max(case.size)) for n in case.size)
    case = replace(case.on(Cyclic((1, 1), 1)), size=size, order="F", offset=0)
    right = libraries.serial(Operands(case, MPI.COMM_SELF))
    wrong = right._replace(result=lambda returned: spoiled(right.result(returned)))
    _, returned = measure.run(right)
    allowed = tolerance(case.problem.dtype, max(size))
    assert right.residual(returned) <= allowed < wrong.residual(returned)


def test_first_calls_are_first_and_the_libraries_take_turns(monkeypatch):
    calls, native = [], libraries.native

    def spy(name):
        def library(operands):
            call = native(operands)

            def logged():
                calls.append((name, operands.case.size[0], operands.case.layout.block))
                return call.run()

            return call._replace(run=logged)

        return library

    monkeypatch.setattr(libraries, "native", spy(COMMLA))
    monkeypatch.setattr(measure.Bench, "_peer", lambda *_: spy(PEER))
    bench = measure.Bench(Settings(ranks=1, skip=["scipy"], samples=3), scalapack=None)
    layouts = Cyclic((1, 1), 8), Cyclic((1, 1), 16)
    seen = set()
    for operation, options, size in ("tran", "", (63, 63)), ("tradd", "LN", (63, 63)):
        calls.clear()
        row = bench.measure(Case(suites.OPERATIONS[operation], options, size, layouts))
        timed = [n for n, _ in row.sizes]
        *search, warm_up, _ = calls[:-12]

        assert not row.wrong
        assert {call[0::2] for call in search} == {(PEER, 8), (PEER, 16)}
        assert warm_up[0] == COMMLA
        assert not {n for _, n, _ in calls[:-12]} & set(timed)
        turns = [COMMLA, PEER] * 2 + [PEER, COMMLA] * 2 + [COMMLA, PEER] * 2
        assert [call[:2] for call in calls[-12:]] == [*zip(turns, np.repeat(timed, 4), strict=True)]
        assert len(set(timed) - seen - {64}) == 3
        seen |= {warm_up[1], *timed}


def test_a_power_of_two_of_local_rows_is_padded():
    case = Case(suites.OPERATIONS["tran"], "", (256, 256), (Cyclic((1, 1), 64),))
    for part in Operands(case, MPI.COMM_SELF).parts:
        assert part.local.shape == (256, 256)
        assert part.lld == part.local.strides[1] // 8 == 264


def test_children_get_one_thread_and_the_processors_own_kernels(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    environment = launch.child_environment(threads=1)
    assert "OPENBLAS_CORETYPE" not in environment
    assert environment["OMP_NUM_THREADS"] == environment["OPENBLAS_NUM_THREADS"] == "1"


def invented(group, first, repeat, peer, limit=1):
    """The results of `--only group`, where every case took these seconds."""
    results = Results(Settings(only=[group]))
    for case in suites.select(results.settings):
        timings = {COMMLA: Timing([first], [repeat], [0]), PEER: Timing([peer], [peer], [0])}
        results.rows.append(replace(suites.blank_row(case), timings=timings, limits=[limit]))
    return results


def outcome(results, name):
    return {verdict.target.name: verdict.outcome for verdict in targets.verdicts(results)}[name]


@pytest.mark.parametrize(
    ("name", "missed", "floor", "goal"),
    [  # a first call, a repeat and the peer's call, where the limit is one second
        ("first-call", (1.16, 1, 1), (1.14, 1, 1), (1.02, 1, 1)),
        ("first-call", (5.0e-4, 1e-4, 1), (3.9e-4, 1e-4, 1), (1e-4, 1e-4, 1)),
        ("cholesky", (1, 0.1, 1.04), (1, 0.1, 1.06), (1, 0.1, 1.31)),
        ("large-cholesky", (1 / 0.81, 1, 9), (1 / 0.83, 1, 9), (1 / 0.93, 1, 9)),
        ("lu", (1, 0.1, 1.14), (1, 0.1, 1.16), (1, 0.1, 1.41)),
        ("one-column", (1, 0.1, 0.79), (1, 0.1, 0.81), (1, 0.1, 1.31)),
        ("transposition", (1, 0.1, 1.49), (1, 0.1, 1.51), (1, 0.1, 3.01)),
        ("thin", (1 / 0.79, 1, 9), (1 / 0.81, 1, 9), (1 / 0.93, 1, 9)),
        ("sweep", (1, 0.1, 0.94), (1, 0.1, 0.96), (1, 0.1, 1.01)),
        ("tiny", (1, 26e-6, 1), (1, 24e-6, 1), (1, 9e-6, 1)),
        ("all-reduce", (1, 0.1, 1.49), (1, 0.1, 1.51), (1, 0.1, 2.51)),
    ],
)
def test_a_target_tells_its_levels_apart(name, missed, floor, goal):
    outcomes = [outcome(invented(name, *seconds), name) for seconds in (missed, floor, goal)]
    assert outcomes == ["missed", "floor", "goal"]


def test_one_case_can_decide_a_target():
    results = invented("sweep", 1, 1, 2)
    peer = targets.large_sweep_rows(results.rows)[0].timings[PEER]
    for seconds, expected in (0.7, "floor"), (0.5, "missed"):
        peer.first = [seconds]
        assert outcome(results, "sweep") == expected

    results = invented("lu", 1, 1, 2)
    results.rows.pop()
    assert outcome(results, "lu") == "goal so far"
    results.rows[0].timings[COMMLA].residuals.append(float("nan"))
    assert outcome(results, "lu") == "missed"


def test_a_speed_is_the_median_of_the_ratios_at_each_size():
    row = invented("one-column", 1, 1, 1).rows[0]
    row.timings[COMMLA].first, row.timings[PEER].first = [1, 2, 4], [8, 1, 12]
    assert row.speed() == 3


def test_a_run_writes_its_reports_and_a_wrong_row_shows_in_them(tmp_path):
    path = tmp_path / "report.html"
    options = ["--shrink=32", "--samples=1", "--skip", "scalapack", f"--page={path}"]
    options += ["--only", "lu", "inverses", "all-reduce", "dtran-200x*"]
    options += [f"--mpiexec={shlex.join(mpiexec(2)[:-2])}"]
    command = [sys.executable, "-m", "benchmarks", *options]
    assert run(command, 120, stdout=subprocess.DEVNULL).returncode == 0

    results = Results.read(path.with_suffix(".json"))
    operations = {row.operation for row in results.rows}
    assert operations == {"getrf", "potri", "getri", "allreduce", "tran"}
    assert not any(row.wrong or row.failed for row in results.rows)
    for text in path.read_text("utf-8"), path.with_suffix(".md").read_text("utf-8"):
        assert "LU 1500" in text
        assert "Against MPI" in text
        assert "no ScaLAPACK" in text
        assert "WRONG" not in text

    results.rows[0].timings[COMMLA].residuals[0] = float("nan")
    results.setup["Processor"] = "<script>"
    html = page.as_html(results, {})
    assert "WRONG in commla" in html
    assert "WRONG in commla" in report.as_markdown(results)
    assert "<script>" not in html
