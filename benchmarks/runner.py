"""Launches a worker for each number of ranks, and starts it again if a case ends or stalls it."""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict

from benchmarks import launch
from benchmarks.records import Results, Row
from benchmarks.suites import blank_row, select, takes_every_interface

# SciPy's idle threads would otherwise spin for 0.1 s, on the cores of the next library's ranks.
BRIEF_SPIN = {"OPENBLAS_THREAD_TIMEOUT": "22"}


class Runner:
    def __init__(self, results: Results, mpiexec: list[str], patience: float) -> None:
        self._results, self._mpiexec, self._patience = results, mpiexec, patience
        self._environment = launch.child_environment(threads=1) | BRIEF_SPIN
        self._cases = select(results.settings)
        is_wanted = not {"interfaces", "scalapack"} & set(results.settings.skip)
        is_wanted = is_wanted and any(map(takes_every_interface, self._cases))
        self._preloaded = is_wanted and self._can_build_drop_in()

    def rows(self) -> Iterator[Row]:
        """Each is added to the results as it comes."""
        for ranks in sorted({case.ranks for case in self._cases}, reverse=True):
            for row in self._rows_on(ranks):
                self._results.rows.append(row)
                yield row

    def _rows_on(self, ranks: int) -> Iterator[Row]:
        cases = [case for case in self._cases if case.ranks == ranks]
        done, crash = 0, None
        while done < len(cases):
            has_started = False
            command = self._command(ranks, done, retry=crash is not None)
            try:
                for reply in launch.replies(command, self._environment, self._patience):
                    has_started = True
                    if "setup" in reply:
                        self._results.setup = reply["setup"] | self._results.setup
                        continue
                    row = Row.from_json(reply["row"])
                    row.notes += [f"repeated without ScaLAPACK after {crash}"] if crash else []
                    done, crash = done + 1, None
                    yield row
                if done < len(cases):
                    raise launch.LaunchError("the ranks ended early")
            except launch.LaunchError as error:
                if not has_started:
                    raise launch.LaunchError(f"cannot start {ranks} ranks: {error}") from None
                if crash is None:
                    crash = str(error)
                    continue
                row = blank_row(cases[done])
                row.notes.append(str(error))
                done, crash = done + 1, None
                yield row

    def _command(self, ranks: int, start: int, retry: bool) -> list[str]:
        job = {"settings": asdict(self._results.settings), "ranks": ranks, "start": start}
        job |= {"retry": retry, "preloaded": self._preloaded}
        wrapper = [sys.executable, "-m", "commla", "exec"] if self._preloaded else []
        # Under `-m mpi4py` an exception on one rank aborts the others, which would else wait.
        worker = [sys.executable, "-m", "mpi4py", "-m", "benchmarks.worker", json.dumps(job)]
        return [*self._mpiexec, "-n", str(ranks), *wrapper, *worker]

    def _can_build_drop_in(self) -> bool:
        command = [sys.executable, "-m", "commla", "link-flags"]
        try:
            launch.output_of(command, self._environment, self._patience)
        except subprocess.SubprocessError:
            print("skipping the drop-in, which cannot be built here", file=sys.stderr)
            return False
        return True
