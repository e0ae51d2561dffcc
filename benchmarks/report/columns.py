"""The columns that the text and the page share."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.records import DROP_IN, LIMIT, PYTHON, SCALAPACK, SCIPY, Row


class Column(NamedTuple):
    heading: str  # shared with its neighbours
    title: str
    value: Callable[[Row], float | None]
    format: Callable[[float], str]

    def text(self, row: Row) -> str:
        return "-" if (value := self.value(row)) is None else self.format(value)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.0995 else f"{seconds * 1e3:#.3g}"


def megabytes(nbytes: float) -> str:
    return f"{nbytes / 1e6:,.1f}"


def ratio(speed: float) -> str:
    return f"{speed:.2f}×"


def remarks(row: Row) -> list[str]:
    wrong = [f"WRONG in {name}: residual {row.timings[name].residual:.1e}" for name in row.wrong]
    return ["FAILED"] * (row.ours is None) + wrong + row.notes


TIME, SPEED, INTERFACE = "milliseconds", "speed against", "against ScaLAPACK"
COLUMNS = [
    Column(TIME, "commla", lambda row: row.ours and row.ours.seconds, milliseconds),
    Column(TIME, SCALAPACK, lambda row: row.seconds(SCALAPACK), milliseconds),
    Column(TIME, SCIPY, lambda row: row.seconds(SCIPY), milliseconds),
    Column(TIME, "1st call", lambda row: row.ours and row.ours.first_call, milliseconds),
    Column(SPEED, SCALAPACK, lambda row: row.speed(SCALAPACK), ratio),
    Column(SPEED, SCIPY, lambda row: row.speed(SCIPY), ratio),
    Column(SPEED, LIMIT, lambda row: row.speed(LIMIT), "{:.0%}".format),
    Column(INTERFACE, "Python", lambda row: row.speed(SCALAPACK, PYTHON), ratio),
    Column(INTERFACE, DROP_IN, lambda row: row.speed(SCALAPACK, DROP_IN), ratio),
    Column("MB", "moved", lambda row: row.bytes_moved, megabytes),
    Column("MB", "workspace", lambda row: row.workspace, megabytes),
    Column("", "residual", lambda row: row.ours and row.ours.residual, "{:.0e}".format),
]
