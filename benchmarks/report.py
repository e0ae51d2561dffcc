"""The results as tables, for a terminal and for the manual."""

import math
import re
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from benchmarks.results import PEER, SCIPY, Results, Row
from benchmarks.suites import SIZES, SWEEP, TARGETS
from benchmarks.targets import large_sweep_rows, verdicts

WORST_SHOWN = 10
NAME_WIDTH = 54


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    lines: Sequence[Sequence[str]]
    plot: str | None = None  # the name of the one that goes with it


class Column(NamedTuple):
    heading: str
    value: Callable[[Row], float | None]
    form: Callable[[float], str]

    def text(self, row: Row) -> str:
        value = self.value(row)
        return "" if value is None else self.form(value)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.09995 else f"{seconds * 1e3:#.3g}"


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f}"


def ratio(speed: float) -> str:
    return f"{speed:.2f}×"


percent = "{:.0%}".format


def columns(peer: str) -> list[Column]:
    return [
        Column("First call, ms", Row.seconds, milliseconds),
        Column("Repeat, ms", lambda row: row.seconds(repeat=True), milliseconds),
        Column(f"Against {peer}", Row.speed, ratio),
        Column(f"Repeat against {peer}", lambda row: row.speed(repeat=True), ratio),
        Column("Against SciPy", lambda row: row.speed(SCIPY), ratio),
        Column("Of the limit", Row.share_of_limit, percent),
        Column("Workspace", lambda row: row.workspace, percent),
    ]


def remarks(row: Row) -> list[str]:
    wrong = [f"WRONG in {library}" for library in row.wrong]
    return (wrong if row.timings else ["FAILED"]) + row.notes


def worst_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: 0 if row.failed else row.speed() or math.inf)


def cases_table(title: str, rows: list[Row], peer: str = "ScaLAPACK") -> Table:
    """Without the columns that would be empty. A case with no title has its layout in its name."""
    shown = [column for column in columns(peer) if any(column.text(row) for row in rows)]
    if rows and not any(row.seconds() for row in rows):  # only repeats, of tiny calls
        shown[:1] = [Column("Repeat, µs", lambda row: row.seconds(repeat=True), microseconds)]
    if any(row.title != row.name and row.operation != "allreduce" for row in rows):
        shown.insert(0, Column("Grid / block", lambda row: row.layout, _spelled_out))
    lines = [
        [" ".join([row.title, *remarks(row)]), *(column.text(row) for column in shown)]
        for row in rows
    ]
    return Table(title, ["Case", *(column.heading for column in shown)], lines)


def _spelled_out(layout: str) -> str:
    return re.sub(r"(\d+)x(\d+)b", r"\1×\2 / ", layout)


def targets_table(results: Results) -> Table:
    lines = [
        [target.title, target.floor, target.goal, measured, outcome]
        for target, outcome, measured in verdicts(results)
    ]
    return Table("Targets", ["Target", "Floor", "Goal", "Measured", "Reached"], lines)


def sweep_table(results: Results) -> Table:
    lines = []
    for title, repeat in ("First calls", False), ("Repeats", True):
        speeds = [s for row in large_sweep_rows(results.rows) if (s := row.speed(repeat=repeat))]
        if speeds:
            counts = [sum(speed >= least for speed in speeds) for least in (0, 1, 0.95)]
            spread = ratio(median(speeds)), ratio(min(speeds))
            lines.append([f"{title}, {results.settings.interface}", *map(str, counts), *spread])
    headings = ["From 1024² entries", "Cases", "At 1× or more", "At 0.95×", "Median", "Worst"]
    return Table("The sweep", headings, lines, plot=SWEEP)


def manual_tables(results: Results) -> list[Table]:
    """Those of docs/performance.md, under its headings."""
    rows = [row for row in results.rows if row.suite == TARGETS]
    mixed = [row for row in rows if row.operation.endswith("_mixed")]
    sums = [row for row in rows if row.operation == "allreduce"]
    tiny = [row for row in rows if row not in sums and row.size[0] < 100]
    rest = [row for row in rows if row not in mixed + sums + tiny]
    order = list(dict.fromkeys(row.operation for row in rest))
    rest.sort(key=lambda row: (order.index(row.operation), row.entries))
    tables = [
        targets_table(results),
        cases_table("Operations", rest),
        cases_table("Mixed precision", mixed),
        cases_table("Small calls", tiny),
        cases_table("All-reduce", sums, peer="MPI"),
        sweep_table(results),
    ]
    return [table for table in tables if table.lines]


def detail_tables(results: Results) -> list[Table]:
    by_size = cases_table("Against size", [row for row in results.rows if row.suite == SIZES])
    swept = worst_first([row for row in results.rows if row.suite == SWEEP])
    tables = [by_size._replace(plot=SIZES), cases_table("The sweep's cases, worst first", swept)]
    return [table for table in tables if table.lines]


def warnings(results: Results) -> list[str]:
    lines = list(results.warnings)
    if (shrink := results.settings.shrink) > 1:
        lines.append(f"The sizes were {shrink} times smaller than the names say.")
    if failed := [row.name for row in results.rows if row.failed]:
        lines.append(f"Wrong or failed: {', '.join(failed)}.")
    return lines


def markdown(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in (headings, *lines))
    return "\n".join([head, "|" + "---|" * len(headings), *body])


def as_markdown(results: Results) -> str:
    parts = [f"**Warning:** {line}" for line in warnings(results)]
    parts.append("\n".join(f"- {name}: {value}" for name, value in results.setup.items()))
    for table in manual_tables(results):
        parts += [f"## {table.title}", markdown(table.headings, table.lines)]
        if table.plot:
            parts.append("![Each case's speed over ScaLAPACK's](sweep.png)")
    if any(row.suite == SIZES for row in results.rows):
        parts += ["## Against size", "![Each library's rate against the size](sizes.png)"]
    return "\n\n".join(parts) + "\n"


def as_text(results: Results) -> str:
    """What the lines of progress have not said, with the most important last."""
    worst = worst_first(large_sweep_rows(results.rows))[:WORST_SHOWN]
    tables = cases_table("", worst), sweep_table(results), targets_table(results)
    parts = ["\n".join(f"{name}: {value}" for name, value in results.setup.items())]
    parts += [_aligned([table.headings, *table.lines]) for table in tables if table.lines]
    return "\n\n".join(parts + [f"WARNING: {line}" for line in warnings(results)])


def _aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


PROGRESS_HEADINGS = ["first ms", "repeat ms", f"{PEER} 1st", f"{PEER} rep", "SciPy", "limit"]


def progress_header() -> str:
    return _progress("at", "case", "layout", PROGRESS_HEADINGS)


def progress_line(row: Row, elapsed: float) -> str:
    cells = [column.text(row) for column in columns(PEER)[: len(PROGRESS_HEADINGS)]]
    line = _progress(f"{elapsed:.0f} s", row.name, row.layout.partition(" ")[0], cells)
    return " ".join([line, *remarks(row)])


def _progress(elapsed: str, name: str, layout: str, cells: list[str]) -> str:
    figures = "".join(cell.rjust(10) for cell in cells)
    return f"{elapsed:>5} {name:{NAME_WIDTH}} {layout:8}{figures}".rstrip()
