"""What the driver and its children tell each other, as JSON."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

# Launchers and libraries also write to standard output.
MARKER = "benchmark-reply "

NATIVE, PYTHON, DROP_IN = INTERFACES = ("native", "commla.scalapack", "drop-in")
SCALAPACK, SCIPY, LIMIT = "ScaLAPACK", "SciPy", "limit"


@dataclass(frozen=True)
class Settings:
    ranks: int
    suites: list[str]
    only: list[str]
    skip: list[str]
    shrink: int
    repeats: int | None
    seed: int
    draw: int
    scalapack: str | None


@dataclass
class Timing:
    """One library's best time on a case, its first, and its worst residual."""

    seconds: float
    first_call: float
    residual: float


@dataclass
class Row:
    name: str
    group: str
    operation: str
    size: list[int]
    ranks: int
    entries: int  # of the largest operand
    flops: float
    tolerance: float
    layout: str = ""
    timings: dict[str, Timing] = field(default_factory=dict)
    limit: float | None = None
    bytes_moved: int | None = None
    workspace: int | None = None  # bytes, on the rank that needs most
    local_bytes: int | None = None  # of the largest operand, on the rank that holds most
    scalapack_case: str | None = None  # the nearest that it takes, if it refuses this one
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Row":
        timings = {name: Timing(**timing) for name, timing in fields["timings"].items()}
        return cls(**fields | {"timings": timings})

    @property
    def ours(self) -> Timing | None:
        """Of the native call, or of `commla.scalapack` where there is none."""
        return self.timings.get(NATIVE) or self.timings.get(PYTHON)

    @property
    def wrong(self) -> list[str]:
        return [name for name, t in self.timings.items() if not t.residual <= self.tolerance]

    @property
    def failed(self) -> bool:
        """The drop-in is not blamed for an error of the ScaLAPACK that it forwards to."""
        blamed = (NATIVE, PYTHON) if SCALAPACK in self.wrong else INTERFACES
        return self.ours is None or any(name in blamed for name in self.wrong)

    def seconds(self, library: str) -> float | None:
        """None unless the library ran, and was right."""
        if library == LIMIT:
            return self.limit
        is_valid = library in self.timings and library not in self.wrong
        return self.timings[library].seconds if is_valid else None

    def speed(self, rival: str, interface: str | None = None) -> float | None:
        """The rival's time over commla's."""
        interface = interface or (NATIVE if NATIVE in self.timings else PYTHON)
        ours, theirs = self.seconds(interface), self.seconds(rival)
        return theirs / ours if ours and theirs else None


@dataclass
class Results:
    settings: Settings
    setup: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Results":
        rows = [Row.from_json(row) for row in fields["rows"]]
        return cls(Settings(**fields["settings"]), fields["setup"], rows)


def send(**reply: Any) -> None:
    print(MARKER + json.dumps(reply, default=asdict), flush=True)


def receive(output: str) -> dict[str, Any]:
    _, marker, rest = output.partition(MARKER)
    if not marker:
        raise ValueError(f"no results in its output: {output!r}")
    reply: dict[str, Any] = json.JSONDecoder().raw_decode(rest)[0]
    return reply
