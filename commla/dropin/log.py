"""What COMMLA_LOG prints at exit."""

from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Tally:
    calls: int = 0
    seconds: float = 0.0

    def __str__(self) -> str:
        return f"{self.calls:>10} {self.seconds:>10.4f}"


class Log:
    """Calls and their time, for each routine. A forwarded call's time includes those it makes."""

    def __init__(self) -> None:
        self._tallies: dict[str, tuple[Tally, Tally]] = defaultdict(lambda: (Tally(), Tally()))

    def record(self, name: str, served: bool, seconds: float) -> None:
        tally = self._tallies[name][not served]
        tally.calls += 1
        tally.seconds += seconds

    def __str__(self) -> str:
        heading = " ".join(f"{word:>10}" for word in ("served", "seconds", "forwarded", "seconds"))
        rows = [f"{name:<10}{one} {other}" for name, (one, other) in sorted(self._tallies.items())]
        return "".join(f"commla: {line}\n" for line in (f"{'routine':<10}{heading}", *rows))
