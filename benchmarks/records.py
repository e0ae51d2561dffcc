"""What the driver and its children tell each other, as JSON."""

import json
from dataclasses import asdict, dataclass
from typing import Any

# Launchers and libraries also write to standard output.
MARKER = "benchmark-reply "


@dataclass(frozen=True)
class Settings:
    ranks: int
    quick: bool
    only: list[str]
    repeats: int
    scalapack: str | None

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def decode(cls, text: str) -> "Settings":
        return cls(**json.loads(text))


@dataclass
class Row:
    """A case's best times, in seconds, and its worst residuals."""

    name: str
    layout: str
    commla: float
    first_call: float
    residual: float
    bytes_moved: int
    limit: float
    scalapack: float | None = None
    scalapack_residual: float | None = None
    scipy: float | None = None


def send(**reply: Any) -> None:
    print(MARKER + json.dumps(reply, default=asdict), flush=True)


def receive(output: str) -> dict[str, Any]:
    _, marker, rest = output.partition(MARKER)
    if not marker:
        raise ValueError(f"no results in its output: {output!r}")
    reply: dict[str, Any] = json.JSONDecoder().raw_decode(rest)[0]
    return reply
