"""The results as text and as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from benchmarks.records import Row, Settings
from benchmarks.targets import TARGETS

HEADER = (
    ("", "", "seconds", "", "", "", "speed vs", "", "", "", "MB", "first"),
    (
        *("case", "layout", "commla", "ScaLAPACK", "SciPy", "limit"),
        *("ScaLAPACK", "SciPy", "limit", "residual", "moved", "call"),
    ),
)

LEGEND = """\
float64; the best times of {repeats} repeats. matmul_t is A.T @ B; a solve's size is n x columns.
layout: grid/block, where commla starts and ends; ScaLAPACK's fastest, where it has a choice.
limit: the flops at the rate of a local GEMM on all ranks at once, or a plain local copy.
speed vs: the other's time over commla's. The last three columns are commla's."""


def as_text(settings: Settings, setup: dict[str, str], rows: list[Row]) -> str:
    targets = [
        (target.case, f"{target.speed}x {target.rival}", target.verdict(settings, rows))
        for target in TARGETS
    ]
    sections = [
        _table(list(setup.items()), text_columns=2),
        _table([*HEADER, *map(_cells, rows)], text_columns=2),
        LEGEND.format(repeats=settings.repeats),
        _table([("target", "speed", "result"), *targets], text_columns=3),
    ]
    return "\n\n".join(sections)


def as_json(settings: Settings, setup: dict[str, str], rows: list[Row]) -> str:
    targets = [target._asdict() | {"result": target.verdict(settings, rows)} for target in TARGETS]
    document = {"settings": settings, "setup": setup, "cases": rows, "targets": targets}
    return json.dumps(document, default=asdict, indent=2) + "\n"


def _cells(row: Row) -> list[str]:
    return [
        row.name,
        row.layout,
        *map(_seconds, (row.commla, row.scalapack, row.scipy, row.limit)),
        *(f"{other / row.commla:.2f}x" if other else "-" for other in (row.scalapack, row.scipy)),
        f"{row.limit / row.commla:.0%}",
        f"{row.residual:.0e}",
        f"{row.bytes_moved / 1e6:.1f}",
        _seconds(row.first_call),
    ]


def _seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.5f}" if value < 0.01 else f"{value:#.3g}"


def _table(lines: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i])
            for i, cell in enumerate(line)
        ).rstrip()
        for line in lines
    )
