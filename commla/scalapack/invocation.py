"""One call of a routine: its arguments checked on all ranks together, and turned into views."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from commla.backend import Array, backend_for, backend_of
from commla.checks import Call
from commla.comm.mpi import MPI
from commla.comm.shards import Shards
from commla.scalapack.blacs import ProcessGrid
from commla.scalapack.descriptors import Dealing, IllegalEntry, read_descriptor
from commla.scalapack.pivots import Pivots
from commla.scalapack.signatures import LETTERS, LOCAL, Operand, Routine
from commla.scalapack.submatrix import Submatrix, as_shards
from commla.scalapack.workspace import getri_workspace

CONTEXT_ENTRY = 2
QUERY = -1

Grids = Callable[[int], ProcessGrid | None]


class IllegalArgument(ValueError):
    """Made from a message and ScaLAPACK's negative `info`."""

    def __str__(self) -> str:
        return str(self.args[0])

    @property
    def info(self) -> int:
        return int(self.args[1])


class OutsideGrid(IllegalArgument):
    """Raised on a rank that has no part in the call, without any communication."""


class Invocation:
    """Making one checks everything and changes nothing; `run` then does the work."""

    def __init__(self, routine: Routine, given: dict[str, Any], grids: Grids) -> None:
        self.routine, self.given, self.grids = routine, given, grids
        self.values: dict[str, Any] = {"hermitian": routine.stem.startswith("he")}
        self.workspace: dict[str, int] = {}  # the answer to a query
        self.grid = self._own_grid()
        comm = MPI.COMM_SELF if routine.stem in LOCAL else self.grid.comm
        with Call(routine.name, comm=comm) as call:
            self._check_scalars(call)
            held = {x.name: found for x in routine.operands if (found := self._local_part(x))}
            if "ictxt" not in given:
                self._make_views(call, held)
        if "ictxt" in given:
            self._make_views_across_grids(call, held)
        self.values["reserved"] = call.reserved_bytes

    def run(self) -> Any:
        for name, size in self.workspace.items():
            if (array := self.given[name[1:]]) is not None:
                array[:1] = size
        if QUERY in (self.given.get("lwork"), self.given.get("liwork")):
            return 0
        with np.errstate(all="ignore"):
            return self.routine.translation(*(self.values[name] for name in self.routine.wanted))

    def _illegal(
        self, name: str, problem: str, entry: int = 0, kind: type[IllegalArgument] = IllegalArgument
    ) -> IllegalArgument:
        position = self.routine.position(name)
        info = -(100 * position + entry) if entry else -position
        return kind(f"{self.routine.name}: argument {position}, {name}: {problem}", info)

    def _own_grid(self) -> ProcessGrid:
        if "ictxt" in self.given:
            name, entry, ictxt = "ictxt", 0, self.given["ictxt"]
        else:
            name, entry, ictxt = "desca", CONTEXT_ENTRY, self.given["desca"][CONTEXT_ENTRY - 1]
        if (grid := self.grids(operator.index(ictxt))) is None:
            raise self._illegal(name, "this rank is outside the grid", entry, OutsideGrid)
        return grid

    def _check_scalars(self, call: Call) -> None:
        for name, kind, restriction, _ in self.routine.parameters.values():
            if kind == "letter":
                value, letters = self.given[name], restriction or LETTERS[name]
                if not isinstance(value, str) or not value:
                    raise TypeError(f"{name} must be a letter, got {value!r}")
                self.values[name] = call.facts[name] = letter = value[0].upper()
                if letters != "any" and letter not in letters:
                    raise self._illegal(name, f"must be one of {letters}, got {value!r}")
            elif kind == "size":
                self.values[name] = call.facts[name] = size = operator.index(self.given[name])
                if size < 0:
                    raise self._illegal(name, f"must be at least 0, got {size}")
            elif kind == "scalar":
                number = call.scalar(name, self.given[name])
                is_real = bool(restriction) or self.routine.dtype.kind != "c"
                if is_real and number.imag:
                    raise TypeError(f"{name} must be real in {self.routine.name}, got {number}")
                self.values[name] = number.real if is_real else number

    def _trans(self, operand: Operand) -> str:
        return self.values.get(operand.trans, operand.trans)

    def _local_part(self, operand: Operand) -> tuple[Submatrix, Array | None] | None:
        """Where an operand lies and this rank's entries; None on a rank outside its grid."""
        x, desc = operand.name, f"desc{operand.name}"
        ictxt = operator.index(self.given[desc][CONTEXT_ENTRY - 1])
        if "ictxt" not in self.given and ictxt != self.given["desca"][CONTEXT_ENTRY - 1]:
            raise self._illegal(desc, "its context differs from desca's", CONTEXT_ENTRY)
        if (grid := self.grids(ictxt) if "ictxt" in self.given else self.grid) is None:
            return None
        starts = {name: operator.index(self.given[name]) - 1 for name in (f"i{x}", f"j{x}")}
        for name, start in starts.items():
            if start < 0:
                raise self._illegal(name, f"must be at least 1, got {start + 1}")
        try:
            descriptor = read_descriptor([*map(operator.index, self.given[desc])], grid)
        except IllegalEntry as error:
            raise self._illegal(desc, str(error), error.number) from None
        order = "m" if self.values.get("side") == "L" else "n"
        sizes = [order if size == "order" else size for size in operand.sizes]
        sizes = sizes if self._trans(operand) == "N" else sizes[::-1]
        m, n = (self.values[size] for size in sizes)
        for (name, start), size, dealing in zip(starts.items(), sizes, descriptor[:2], strict=True):
            if m and n and (stop := start + self.values[size]) > dealing.extent:
                problem = f"{name} + {size} - 1 is {stop}, beyond {desc}'s {dealing.extent}"
                raise self._illegal(name if start >= dealing.extent else size, problem)
        top, left = starts.values()
        place = Submatrix(descriptor, top, left, (m, n), grid.place)
        return place, place.view(x, self.given[x], self.routine.dtype)

    def _make_views(self, call: Call, held: dict[str, tuple[Submatrix, Array | None]]) -> None:
        ranks = range(self.grid.shape[0] * self.grid.shape[1])
        deals = {x: (place.dealings, ranks) for x, (place, _) in held.items()}
        self._wrap(call, held, deals, self._devices(held))
        place, A = held["a"][0], self.values["A"]
        if self.routine.stem == "lacpy" and all(A.shape) and A.layout != self.values["B"].layout:
            raise self._illegal("descb", "must deal B's entries to the ranks that hold A's")
        if parameter := self.routine.parameters.get("ipiv"):
            stored = A if self.values.get("trans", "N") == "N" else A.T
            self.values["ipiv"] = ipiv = Pivots(self.given["ipiv"], place, stored)
            self._check_workspace(call, place)
            if parameter.written and not ipiv.backend.is_writable(ipiv.entries):
                raise ValueError("ipiv is read-only")
            if not (parameter.written or call.facts["a query"] or ipiv.are_rows()):
                raise self._illegal("ipiv", "names a row outside the submatrix")

    def _check_workspace(self, call: Call, place: Submatrix) -> None:
        sizes = {name: self.given.get(name) for name in ("lwork", "liwork")}
        call.facts["a query"] = is_query = QUERY in sizes.values()
        if "lwork" in self.given:
            self.workspace = getri_workspace(place)
        for name, least in self.workspace.items():
            if not is_query and (size := sizes[name]) is not None and size < least:
                raise self._illegal(name, f"must be at least {least}, got {size}")

    def _make_views_across_grids(
        self, call: Call, held: dict[str, tuple[Submatrix, Array | None]]
    ) -> None:
        """A rank knows nothing of a matrix unless it is in its grid, so the others tell it."""
        mine = {x: (place.dealings, place.place) for x, (place, _) in held.items()}
        reports, devices = zip(*call.context.from_all((mine, self._devices(held))), strict=True)
        with call:
            deals = {}
            for x in "ab":
                members = {r[x][1]: rank for rank, r in enumerate(reports) if x in r}
                views = {report[x][0] for report in reports if x in report}
                if len(views) != 1:
                    raise self._illegal(f"desc{x}", "the ranks of its grid must agree on it")
                rows, cols = views.pop()
                if len(members) != rows.processes * cols.processes:
                    raise self._illegal("ictxt", f"must hold every rank of desc{x}'s grid")
                deals[x] = (rows, cols), tuple(members[place] for place in sorted(members))
            self._wrap(call, held, deals, set().union(*devices))

    def _devices(self, held: dict[str, Any]) -> set[str]:
        return {backend_of(self.given[x]).device for x in held if self.given[x] is not None}

    def _wrap(
        self,
        call: Call,
        held: dict[str, tuple[Submatrix, Array | None]],
        deals: dict[str, tuple[tuple[Dealing, Dealing], Any]],
        devices: set[str],
    ) -> None:
        if len(devices) > 1:
            raise ValueError(f"the arrays must be on one device, got {sorted(devices)}")
        backend = backend_for(min(devices, default="cpu"))
        matrices: dict[Operand, Shards] = {}
        for operand in self.routine.operands:
            x = operand.name
            views = {held[x][0].cell: held[x][1]} if x in held else {}
            M = as_shards(call.context, backend, self.routine.dtype, *deals[x], views)
            if operand.written and not M.is_writable():
                raise ValueError(f"{x} is read-only")
            matrices[operand] = call.facts[x] = M
        outputs = [M for operand, M in matrices.items() if operand.written]
        for operand, M in matrices.items():
            M = M if operand.written else call.apart(M, *outputs)
            trans = self._trans(operand)
            self.values[operand.name.upper()] = M if trans == "N" else M.T if trans == "T" else M.H
