"""A call's arguments, and the checks that one rank can make of them by itself."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from commla.backend import Array
from commla.checks import Call
from commla.scalapack.blacs import ProcessGrid
from commla.scalapack.descriptors import IllegalEntry, Submatrix, read_descriptor
from commla.scalapack.signatures import LETTERS, Operand, Routine

CONTEXT_ENTRY = 2  # of a descriptor, counted from one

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


class LocalPart(NamedTuple):
    place: Submatrix
    view: Array | None  # this rank's entries, if it has any


class Arguments:
    def __init__(self, routine: Routine, given: dict[str, Any], grids: Grids) -> None:
        self.routine, self.given, self.grids = routine, given, grids
        self.spans_grids = "ictxt" in given
        ictxt = (
            self._integer("ictxt", given["ictxt"]) if self.spans_grids else self._context("desca")
        )
        if (grid := grids(ictxt)) is None:
            name, entry = ("ictxt", 0) if self.spans_grids else ("desca", CONTEXT_ENTRY)
            raise OutsideGrid(*self.illegal(name, "this rank is outside the grid", entry).args)
        self.grid = grid

    def illegal(self, name: str, problem: str, entry: int = 0) -> IllegalArgument:
        position = self.routine.position(name)
        info = -(100 * position + entry) if entry else -position
        return IllegalArgument(f"{self.routine.name}: argument {position}, {name}: {problem}", info)

    def scalars(self, call: Call) -> dict[str, Any]:
        """The options in upper case, the sizes, alpha and beta."""
        values: dict[str, Any] = {}
        for name, kind, restriction, _ in self.routine.parameters.values():
            if kind == "letter":
                values[name] = self._letter(name, restriction or LETTERS[name])
            elif kind == "size":
                values[name] = self._at_least(name, 0)
            elif kind == "scalar":
                number = call.scalar(name, self.given[name])
                is_real = bool(restriction) or self.routine.dtype.kind != "c"
                if is_real and number.imag:
                    raise TypeError(f"{name} must be real in {self.routine.name}, got {number}")
                values[name] = (number.real if is_real else complex(number)) + 0  # -0 is 0
        call.depends_on(**values)
        return values

    def local_part(self, operand: Operand, scalars: dict[str, Any]) -> LocalPart | None:
        """None on a rank outside the operand's grid."""
        x, desc = operand.name, f"desc{operand.name}"
        if not self.spans_grids and self._context(desc) != self._context("desca"):
            raise self.illegal(desc, "its context differs from desca's", CONTEXT_ENTRY)
        if (grid := self.grids(self._context(desc)) if self.spans_grids else self.grid) is None:
            return None
        offsets = f"i{x}", f"j{x}"
        top, left = starts = [self._at_least(name, 1) - 1 for name in offsets]
        try:
            descriptor = read_descriptor([self._integer(desc, x) for x in self.given[desc]], grid)
        except IllegalEntry as error:
            raise self.illegal(desc, str(error), error.number) from None
        sizes = operand.stored_sizes(scalars)
        m, n = (scalars[size] for size in sizes)
        for name, start, size, dealing in zip(offsets, starts, sizes, descriptor[:2], strict=True):
            if m and n and (stop := start + scalars[size]) > dealing.extent:
                problem = f"{name} + {size} - 1 is {stop}, beyond {desc}'s {dealing.extent}"
                raise self.illegal(name if start >= dealing.extent else size, problem)
        place = Submatrix(descriptor, top, left, (m, n), grid.place)
        return LocalPart(place, place.view(x, self.given[x], self.routine.dtype))

    def require_workspace(self, least: dict[str, int]) -> None:
        for name, size in least.items():
            if self.given[name] is not None:
                self._at_least(name, size)

    def _context(self, desc: str) -> int:
        if self.given[desc] is None and self.spans_grids:
            return -1
        return self._integer(desc, self.given[desc][CONTEXT_ENTRY - 1])

    def _integer(self, name: str, value: Any) -> int:
        """A workspace query answers in a float, so whole floats count too."""
        if isinstance(value, float | np.floating) and value.is_integer():
            return int(value)
        try:
            return operator.index(value)
        except TypeError:
            raise TypeError(f"{self.routine.name}: {name} takes integers, got {value!r}") from None

    def _at_least(self, name: str, least: int) -> int:
        if (value := self._integer(name, self.given[name])) < least:
            raise self.illegal(name, f"must be at least {least}, got {value}")
        return value

    def _letter(self, name: str, letters: str) -> str:
        if not isinstance(value := self.given[name], str) or not value:
            raise TypeError(f"{name} must be a letter, got {value!r}")
        if letters != "any" and value[0].upper() not in letters:
            raise self.illegal(name, f"must be one of {letters}, got {value!r}")
        return value[0].upper()
