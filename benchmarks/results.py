"""What a run records, and the figures that follow from it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

COMMLA, PEER, SCIPY = "commla", "peer", "SciPy"  # the peer is ScaLAPACK, or MPI for a collective
NATIVE, PYTHON, DROP_IN = INTERFACES = ("native", "commla.scalapack", "drop-in")


@dataclass(frozen=True)
class Settings:
    ranks: int = 2
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    interface: str = NATIVE
    shrink: int = 1
    samples: int | None = None
    seed: int = 0
    scalapack: str | None = None


@dataclass
class Timing:
    """One library's seconds at each of a row's sizes, and the residuals of all those calls."""

    first: list[float] = field(default_factory=list)
    repeat: list[float] = field(default_factory=list)
    residuals: list[float] = field(default_factory=list)


@dataclass
class Row:
    name: str
    title: str
    suite: str
    operation: str
    size: list[int]  # as the case names it
    entries: int  # of the largest operand, at that size
    tolerance: float
    layout: str = ""
    sizes: list[list[int]] = field(default_factory=list)  # those that were timed
    timings: dict[str, Timing] = field(default_factory=dict)
    limits: list[float] = field(default_factory=list)  # seconds, at each size
    workspace: float | None = None  # as a share of the local matrix
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Row":
        timings = {name: Timing(**timing) for name, timing in fields["timings"].items()}
        return cls(**fields | {"timings": timings})

    @property
    def wrong(self) -> list[str]:
        """The libraries that gave a wrong result. A NaN is one."""
        return [
            library
            for library, timing in self.timings.items()
            if not all(residual <= self.tolerance for residual in timing.residuals)
        ]

    @property
    def failed(self) -> bool:
        return COMMLA not in self.timings or COMMLA in self.wrong

    def times(self, library: str, *, repeat: bool = False) -> list[float]:
        """Empty unless the library ran, and was right."""
        if library not in self.timings or library in self.wrong:
            return []
        return self.timings[library].repeat if repeat else self.timings[library].first

    def seconds(self, library: str = COMMLA, *, repeat: bool = False) -> float | None:
        times = self.times(library, repeat=repeat)
        return median(times) if times else None

    def speed(self, rival: str = PEER, *, repeat: bool = False) -> float | None:
        """The rival's time over commla's."""
        return _median_ratio(self.times(rival, repeat=repeat), self.times(COMMLA, repeat=repeat))

    def share_of_limit(self) -> float | None:
        return _median_ratio(self.limits, self.times(COMMLA))

    def first_over_repeat(self) -> float | None:
        return _median_ratio(self.times(COMMLA), self.times(COMMLA, repeat=True))

    def first_less_repeat(self) -> float:
        pairs = zip(self.times(COMMLA), self.times(COMMLA, repeat=True), strict=True)
        return median(first - repeat for first, repeat in pairs)


@dataclass
class Results:
    settings: Settings
    setup: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # where the set-up is not fair
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Results":
        fields = json.loads(path.read_text())
        rows = [Row.from_json(row) for row in fields["rows"]]
        return cls(Settings(**fields["settings"]), fields["setup"], fields["warnings"], rows)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")


def _median_ratio(above: list[float], below: list[float]) -> float | None:
    """Each pair was timed on one size within moments, so slow noise cancels in its ratio."""
    if not (above and below):
        return None
    return median(a / b for a, b in zip(above, below, strict=True))
