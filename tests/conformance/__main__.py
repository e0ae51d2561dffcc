"""Run netlib's testers with every call served by commla, and factored on a grid of ranks.

    python -m tests.conformance [WORD]...

Words select runs by their titles. The testers are Debian's scalapack-mpi-test, on Open MPI.
"""

import ast
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.conformance import inputs
from tests.grids import TOURNAMENT
from tests.launch import ROOT, TIME_LIMIT, run

PACKAGES = "scalapack-mpi-test scalapack-test-common libscalapack-openmpi-dev openmpi-bin gfortran"
TESTERS = next(Path("/usr/lib").glob("*/scalapack/openmpi-tests"), None)
STOCK_INPUTS = Path("/usr/share/scalapack")
COMMLA = [sys.executable, "-m", "commla"]
ENVIRONMENT = {
    "COMMLA_MIN_SIZE": "0",
    "COMMLA_LOG": "1",
    "PYTHONPATH": f"{ROOT}{os.pathsep}{Path(__file__).resolve().parent / 'site'}",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


class Failure(Exception):
    pass


class Tester(NamedTuple):
    program: str
    input_file: str
    served: list[str]  # routines that the log must show as served
    own_input: str | None = None
    kinds: tuple[str, ...] = ()  # of factorization, which must have run on the grid
    grid: tuple[int, int, int] = (2, 2, 1)

    @property
    def title(self):
        source = "layered" if self.grid[2] > 1 else "own input" if self.own_input else "stock input"
        return f"{Path(self.program).name}, {source}"

    def __call__(self, folder):
        stock = inputs.without_refinement((STOCK_INPUTS / self.input_file).read_text())
        (folder / Path(self.input_file).name).write_text(self.own_input or stock)
        output = launch(folder, *COMMLA, "exec", TESTERS / self.program, ranks=math.prod(self.grid))
        passed, failed = outcome(output)
        if failed or not passed:
            raise Failure(f"{passed} passed and {failed} failed\n{output}")
        # The stock PBLAS input also tests error exits, which are ScaLAPACK's to report.
        all_served = bool(self.own_input) or "PBLAS" not in self.program
        calls = f"{passed} passed, {served_calls(output, self.served, all_served)} calls served"
        return ", ".join([calls, *(factored(folder, kind, self.grid) for kind in self.kinds)])


def factored(folder, kind, grid):
    """By the logs of site/sitecustomize.py, every rank of the grid took part, LU in tournaments."""
    logs = [path.read_text().splitlines() for path in folder.glob("factored.*")]
    ran = [Counter(map(ast.literal_eval, lines)) for lines in logs]
    on_grid = [counts[kind, grid] for counts in ran if kind != "lu" or counts[TOURNAMENT]]
    if len(on_grid) != math.prod(grid) or not all(on_grid):
        raise Failure(f"expected {kind} on {grid}, and the ranks ran {ran}")
    return f"{min(on_grid)} {kind} on {'x'.join(map(str, grid))}"


def launch(folder, *command, ranks=4):
    mpiexec = ["mpiexec.openmpi", "--oversubscribe", "-n", ranks, "--wdir", folder]
    return output_of(*mpiexec, *command)


def output_of(*command):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    job = run(list(map(str, command)), TIME_LIMIT, ENVIRONMENT, **streams)
    if job.returncode:
        raise Failure(f"exit status {job.returncode}\n{job.stdout}")
    return job.stdout


def outcome(output):
    """How many tests passed, and how many failed, by a tester's summary."""
    if rows := re.findall(r"(?m)^ +\| +P\w+ +\d+ +(\d+) +(\d+) +\d+", output):
        passed, failed = zip(*rows, strict=True)
    else:
        passed = re.findall(r"(\d+) tests completed and passed", output)
        failed = re.findall(r"(\d+) tests completed and failed", output)
    complaints = re.findall(r"(?i)memory overwrite|\*\*\* ERROR|\bFAILED +\*", output)
    return sum(map(int, passed)), sum(map(int, failed)) + len(complaints)


def call_log(output):
    """How often each routine was served, and how often forwarded."""
    rows = re.findall(r"(?m)^commla: (\w+) +(\d+) +\S+ +(\d+) ", output)
    return {name: (int(served), int(forwarded)) for name, served, forwarded in rows}


def served_calls(output, routines, all_served=True):
    log = call_log(output)
    for name in routines:
        served, forwarded = log.get(name, (0, 0))
        if not served or (all_served and forwarded):
            raise Failure(f"{name} was served {served} times and forwarded {forwarded}\n{output}")
    return sum(served for served, _ in log.values())


def testers():
    for x in "sdcz":
        for program, file, stems, own, kinds in [
            (f"x{x}lu", "LU.dat", ["getrf", "getrs"], inputs.lu(), ("lu",)),
            (f"x{x}llt", "LLT.dat", ["potrf", "potrs"], inputs.cholesky(), ("cholesky",)),
            (
                f"x{x}inv",
                "INV.dat",
                ["getri", "potri", "trtri"],
                inputs.inverse(),
                ("lu", "cholesky"),
            ),
            (
                f"PBLAS/{x}pb3tst",
                f"PBLAS/P{x.upper()}BLAS3TST.dat",
                inputs.pblas_routines(x),
                inputs.pblas(x),
                (),
            ),
        ]:
            for text in None, own:
                yield Tester(program, file, [f"p{x}{stem}" for stem in stems], text, kinds)
        lu, cholesky = inputs.lu(inputs.EIGHT_RANKS), inputs.cholesky(inputs.EIGHT_RANKS)
        yield Tester(f"x{x}lu", "LU.dat", [f"p{x}getrf"], lu, ("lu",), (2, 2, 2))
        yield Tester(f"x{x}llt", "LLT.dat", [f"p{x}potrf"], cholesky, ("cholesky",), (2, 2, 2))
    # These stay with ScaLAPACK, and reach commla only through the calls that they make.
    yield Tester("xdsep", "SEP.dat", ["pdgemm"])
    yield Tester("xdgsep", "SEP.dat", ["pdpotrf", "pdtrsm"])
    yield Tester("xdqr", "QR.dat", ["pdlange"])
    yield Tester("xdls", "LS.dat", ["pdtrsm"])


def fortran_example(folder):
    """Preloaded, linked, and with the default minimum size, below which nothing is served."""
    source, flags = ROOT / "examples" / "simulation.f90", output_of(*COMMLA, "link-flags")
    for name, libraries in {"plain": [], "linked": shlex.split(flags)}.items():
        output_of("gfortran", source, *libraries, "-lscalapack-openmpi", "-o", folder / name)
    routines = ["pdgemm", "pdgesv", "pdgemr2d"]
    served_calls(launch(folder, *COMMLA, "exec", "./plain", 300), routines)
    served_calls(launch(folder, "./linked", 300), routines)
    log = call_log(output := launch(folder, "env", "COMMLA_MIN_SIZE=", "./linked", 300))
    if any(served for served, _ in log.values()) or not log.keys() >= {*routines}:
        raise Failure(f"small calls were not forwarded\n{output}")
    return "preloaded, linked and forwarded"


def beside_scalapack(folder):
    output = launch(folder, sys.executable, "-m", "tests.conformance.peer")
    return re.search(r"\d+ passed", output)[0]  # among ScaLAPACK's reports of illegal values


def main():
    if TESTERS is None or not all(map(shutil.which, ["mpiexec.openmpi", "gfortran"])):
        return f"the conformance runs need Debian's packages: apt-get install {PACKAGES}"
    checks = {"Fortran example": fortran_example, "beside ScaLAPACK": beside_scalapack}
    checks |= {tester.title: tester for tester in testers()}
    chosen = [title for title in checks if any(word in title for word in sys.argv[1:] or [""])]
    failures = []
    for title in chosen:
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="commla-") as folder:
            try:
                result = checks[title](Path(folder))
            except (Failure, subprocess.TimeoutExpired) as error:
                failures.append(title)
                result = f"FAILED: {error}"
        print(f"{title:<22} {time.monotonic() - start:4.0f} s  {result}", flush=True)
    if not chosen:
        return f"no run has any of {sys.argv[1:]} in its title"
    return f"failed: {'; '.join(failures)}" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
