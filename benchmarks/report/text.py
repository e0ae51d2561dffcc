"""The results for a terminal."""

from itertools import groupby

from benchmarks.records import Results, Row
from benchmarks.report.columns import COLUMNS, remarks
from benchmarks.report.verdicts import verdicts, worst_speed

NAME_WIDTH, LAYOUT_WIDTH, CELL_WIDTH = 52, 8, 10
SCORES_SHOWN = 6


def header() -> str:
    groups = groupby(COLUMNS, lambda column: column.heading)
    headings = (f"| {name}".ljust(CELL_WIDTH * len(list(members))) for name, members in groups)
    return "\n".join(
        [_line("", "", list(headings)), _line("case", "layout", [c.title for c in COLUMNS])]
    )


def line(row: Row) -> str:
    cells = [column.text(row) for column in COLUMNS]
    return "  ".join([_line(row.name, row.layout, cells), *remarks(row)])


def summary(results: Results) -> str:
    """The setup, the targets, and the rows with the worst first."""
    lines = [f"{name}: {value}" for name, value in results.setup.items()]
    lines.append("")
    for verdict in verdicts(results):
        if verdict.scores:
            lines.append(f"{verdict.outcome:10} {verdict.title}, {verdict.goal}: {verdict.summary}")
            lines += (f"{s.text:>32}  {name}" for name, s in verdict.scores[:SCORES_SHOWN])
    lines += ["", "The worst first:", header(), *map(line, sorted(results.rows, key=worst_speed))]
    return "\n".join(lines)


def _line(name: str, layout: str, cells: list[str]) -> str:
    figures = "".join(cell.rjust(CELL_WIDTH) for cell in cells)
    return f"{name:{NAME_WIDTH}} {layout:{LAYOUT_WIDTH}}{figures}".rstrip()
