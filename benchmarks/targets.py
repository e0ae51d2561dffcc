"""The speeds that commla aims for on two ranks."""

from typing import Literal, NamedTuple

from benchmarks.records import Row, Settings

RANKS = 2


class Target(NamedTuple):
    case: str
    rival: Literal["limit", "ScaLAPACK"]
    speed: float
    """The rival's time over commla's."""

    def verdict(self, settings: Settings, rows: list[Row]) -> str:
        if settings.quick or settings.ranks != RANKS:
            return f"not judged: needs the full size on {RANKS} ranks"
        row = next((row for row in rows if row.name == self.case), None)
        if row is None:
            return "not run"
        seconds = row.limit if self.rival == "limit" else row.scalapack
        if seconds is None:
            return "not judged: needs ScaLAPACK"
        speed = seconds / row.commla
        return f"{'met' if speed >= self.speed else 'MISSED'}: {speed:.3f}x"


TARGETS = (
    Target("matmul-4096x4096x4096", "limit", 0.9),
    Target("cholesky-8192", "ScaLAPACK", 1.1),
    Target("lu-4096", "ScaLAPACK", 1.5),
    Target("redistribute-8192", "ScaLAPACK", 3.0),
)
