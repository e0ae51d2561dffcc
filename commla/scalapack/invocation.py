"""One call of a routine: all ranks agree on it, and its local arrays become distributed views."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from commla.backend import backend_of
from commla.checks import Call
from commla.layout.layout import Layout
from commla.runtime.mpi import MPI
from commla.scalapack.arguments import Arguments, Grids
from commla.scalapack.descriptors import Submatrix, dealt_layout
from commla.scalapack.pivots import Pivots
from commla.scalapack.signatures import LOCAL, WITHOUT_STEPS, Routine
from commla.scalapack.workspace import getri_workspace
from commla.transfer.view import MatrixView

QUERY = -1


class Invocation:
    """Making one checks everything and changes nothing; `run` then does the work."""

    def __init__(self, routine: Routine, given: dict[str, Any], grids: Grids) -> None:
        self.routine, self.given = routine, given
        self.arguments = arguments = Arguments(routine, given, grids)
        self.is_query = QUERY in (given.get("lwork"), given.get("liwork"))
        self.workspace: dict[str, int] = {}
        comm = MPI.COMM_SELF if routine.stem in LOCAL else arguments.grid.comm
        with Call(routine.name, comm=comm) as call:
            self.values = arguments.scalars(call)
            parts = {x.name: arguments.local_part(x, self.values) for x in routine.operands}
            self.parts = {x: part for x, part in parts.items() if part}
            devices = {backend_of(given[x]).device for x in self.parts if given[x] is not None}
            if not arguments.spans_grids:
                self._within_one_grid(call, devices)
        if arguments.spans_grids:
            self._across_grids(call, devices)
        if "ipiv" in self.values and not routine.parameters["ipiv"].written:
            self.values["ipiv"].collect()
        self.values |= {"hermitian": routine.stem.startswith("he")}

    def run(self) -> Any:
        for name, size in self.workspace.items():
            if (array := self.given[name.removeprefix("l")]) is not None and len(array):
                array[0] = size
        if self.is_query:
            return 0
        with np.errstate(all="ignore"):
            return self.routine.translation(*(self.values[name] for name in self.routine.wanted))

    def _within_one_grid(self, call: Call, devices: set[str]) -> None:
        ranks = range(self.arguments.grid.comm.size)
        layouts = {x: dealt_layout(*part.place.dealings, ranks) for x, part in self.parts.items()}
        call.depends_on(**{f"(i{x}, j{x})": part.place.corner for x, part in self.parts.items()})
        A = self._make_views(call, layouts, devices)["a"]
        if self.routine.stem == "lacpy" and all(A.shape) and layouts["a"] != layouts["b"]:
            raise self.arguments.illegal("descb", "must deal B to the ranks that hold A")
        call.flags(workspace_query=self.is_query)
        if self.routine.stem not in WITHOUT_STEPS:
            call.works_in_steps(*(self.values[x.upper()] for x in layouts))
        if "lwork" in self.given:
            self.workspace = getri_workspace(self.parts["a"].place)
        if not self.is_query:
            self.arguments.require_workspace(self.workspace)
            if "ipiv" in self.given:
                self.values["ipiv"] = self._pivots(A)

    def _across_grids(self, call: Call, devices: set[str]) -> None:
        """A rank knows nothing of a matrix unless it is in its grid, so the others tell it."""
        places = {x: part.place for x, part in self.parts.items()}
        all_places, all_devices = zip(*call.context.from_all((places, devices)), strict=True)
        with call:
            layouts = {x: self._reported_layout(x, all_places) for x in "ab"}
            self._make_views(call, layouts, set().union(*all_devices))

    def _reported_layout(self, x: str, reports: Sequence[dict[str, Submatrix]]) -> Layout:
        ranks = {report[x].place: rank for rank, report in enumerate(reports) if x in report}
        dealings = {reports[rank][x].dealings for rank in ranks.values()}
        if len(dealings) != 1:
            raise self.arguments.illegal(f"desc{x}", "the ranks of its grid must agree on it")
        if len({reports[rank][x].corner for rank in ranks.values()}) != 1:
            raise ValueError(f"ranks disagree about (i{x}, j{x})")
        rows, cols = dealings.pop()
        if len(ranks) != rows.processes * cols.processes:
            raise self.arguments.illegal("ictxt", f"must hold every rank of desc{x}'s grid")
        return dealt_layout(rows, cols, tuple(ranks[place] for place in sorted(ranks)))

    def _make_views(
        self, call: Call, layouts: dict[str, Layout], devices: set[str]
    ) -> dict[str, MatrixView]:
        """Returns the operands as stored, and gives the translation their `trans` views."""
        if len(devices) > 1:
            raise ValueError(f"the arrays must be on one device, got {sorted(devices)}")
        context, backend = call.place_on(min(devices, default="cpu"))
        dtype = self.routine.dtype
        stored = {x: MatrixView(context, backend, layouts[x], dtype, {}) for x in layouts}
        for x, (place, view) in self.parts.items():
            shape = layouts[x].cell_shape(place.cell)
            stored[x].cells[place.cell] = backend.allocate(shape, dtype) if view is None else view
        call.depends_on(**stored)
        outputs = [stored[operand.name] for operand in self.routine.operands if operand.written]
        for operand in self.routine.operands:
            M = stored[operand.name]
            if not operand.written:
                M = call.apart(M, *outputs)
            elif not M.is_writable():
                raise ValueError(f"{operand.name} is read-only")
            trans = operand.transposition(self.values)
            self.values[operand.name.upper()] = M if trans == "N" else M.T if trans == "T" else M.H
        return stored

    def _pivots(self, A: MatrixView) -> Pivots:
        ipiv = Pivots(self.given["ipiv"], self.parts["a"].place, A)
        if not self.routine.parameters["ipiv"].written:
            if not ipiv.are_rows():
                raise self.arguments.illegal("ipiv", "names a row outside the submatrix")
        elif not ipiv.backend.is_writable(ipiv.entries):
            raise ValueError("ipiv is read-only")
        return ipiv
