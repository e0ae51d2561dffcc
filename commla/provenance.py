"""Which matrix a rank passed, and which window of it, in terms that all ranks share.

A matrix is named after the call that made it. Only calls that all ranks have agreed on count, so
the numbers stay in step if a rank makes views, raises or uses other communicators on its own.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from commla.runtime.context import Context
from commla.transfer.view import MatrixView


@dataclass(slots=True)
class Ledger:
    """A communicator's last agreed call, and how many matrices it has made."""

    calls: int = 0
    name: str = ""
    results: int = 0


_ledgers: WeakKeyDictionary[Context, Ledger] = WeakKeyDictionary()


def _ledger(context: Context) -> Ledger:
    return _ledgers.get(context.host) or _ledgers.setdefault(context.host, Ledger())


def count_call(context: Context, name: str) -> None:
    ledger = _ledger(context)
    ledger.calls += 1
    ledger.name, ledger.results = name, 0


class Origin(NamedTuple):
    """What all views of a matrix have in common."""

    call: int
    name: str
    result: int
    shape: tuple[int, int]
    why_read_only: str


class Provenance:
    """`view` as a window of a matrix, from `(top, left)` on. It is a fact for an Agreement."""

    __slots__ = ("left", "origin", "signature", "top", "transposed", "view")

    def __init__(
        self, view: MatrixView, origin: Origin, top: int, left: int, transposed: bool
    ) -> None:
        self.view, self.origin = view, origin
        self.top, self.left, self.transposed = top, left, transposed
        # The hash of integers is the same in every process.
        place = hash((origin.call, origin.result, top, left, transposed))
        self.signature = (place, *view.signature)

    @staticmethod
    def of_new(view: MatrixView, why_read_only: str = "") -> Provenance:
        """For the next result of the last call."""
        ledger = _ledger(view.context)
        ledger.results += 1
        origin = Origin(ledger.calls, ledger.name, ledger.results, view.shape, why_read_only)
        return Provenance(view, origin, 0, 0, False)

    def transpose(self, conjugate: bool) -> Provenance:
        view = self.view.H if conjugate else self.view.T
        return Provenance(view, self.origin, self.top, self.left, not self.transposed)

    def sliced(self, rows: slice, cols: slice) -> Provenance:
        m, n = self.view.shape
        down, right = rows.indices(m)[0], cols.indices(n)[0]
        if self.transposed:
            down, right = right, down
        view = self.view[rows, cols]
        return Provenance(view, self.origin, self.top + down, self.left + right, self.transposed)

    def __repr__(self) -> str:
        origin, view = self.origin, self.view
        m, n = view.shape[::-1] if self.transposed else view.shape
        window = f"[{self.top}:{self.top + m}, {self.left}:{self.left + n}]" * (
            (m, n) != origin.shape
        )
        if view.conj:
            window += ".H" if self.transposed else ".H.T"
        elif self.transposed:
            window += ".T"
        result = "the result" if origin.result == 1 else f"result {origin.result}"
        prefix = f"the view {window} of " if window else ""
        return f"{prefix}{result} of call {origin.call}, {origin.name} ({view})"
