"""The results as one HTML page that needs no other file."""

from collections.abc import Iterable
from html import escape
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean

from benchmarks.records import SCALAPACK, SCIPY, Results, Row
from benchmarks.report.columns import COLUMNS, Column, ratio, remarks
from benchmarks.report.verdicts import Verdict, verdicts, worst_speed
from benchmarks.suites import sweep, targets

LOSSES_SHOWN = 10
SCORES_SHOWN = 7
TIE = 0.03

SECTIONS = [  # title, groups, plot, text
    (
        "Headline cases",
        [targets.HEADLINE],
        "headline",
        "In full precision. Where a name says “best”, ScaLAPACK has its fastest grid and block "
        "size, and commla starts and ends in that same layout.",
    ),
    (
        "Mixed precision",
        [targets.MIXED],
        None,
        "commla factors in single precision and refines in double. ScaLAPACK, SciPy and the limit "
        "are in double precision throughout, and all are held to the same tolerance.",
    ),
    ("Against size", [sweep.BY_SIZE], "sizes", "In float64, at block 64 on the squarest grid."),
    ("Against rank count", [sweep.BY_RANKS], "ranks", "The same problem on more and more ranks."),
    ("One rank", [targets.ONE_RANK], None, "Every library has one thread."),
    ("Tiny calls", [targets.TINY], None, f"The mean of {targets.TINY_CALLS} calls in a row."),
    (
        "The sweep",
        [sweep.FIXED, sweep.DRAWN],
        "sweep",
        "Every operation and option, in varied dtypes, shapes and layouts, with the worst first.",
    ),
]
METHOD = {
    "Names": "The dtype (s, d, c, z) and the routine, its options as in BLAS, its sizes, and the "
    "grid with the block size. A solve's sizes are its order and its number of right-hand sides.",
    "Times": "The best of several runs, in which the libraries take turns, on the slowest rank. "
    "Calls are in place where they can be, and do not check for NaN. commla's time is that of its "
    "native call, or of commla.scalapack where it has none. SciPy gets one node's cores.",
    "Speeds": f"The other's time over commla's. Within {TIE:.0%} of 1 a cell has no colour. "
    "“Python” is commla.scalapack. The drop-in forwards small calls to ScaLAPACK.",
    "The limit": "The flops at the rate of a large local GEMM on all ranks at once, or for an "
    "operation that only passes over its data, a local copy.",
    "Residuals": "Every timed result is checked with a random vector, against 50 √n roundings.",
    "Memory": "The most that a rank allocates in one call on a new communicator, with any result "
    "that is not in place, but without the arena that a node's ranks share.",
    "†": "ScaLAPACK and the drop-in got the nearest case that ScaLAPACK takes: Fortran order, and "
    "for LAPACK's routines no offsets.",
}


class Html(str):
    """Text that needs no escaping."""


def tag(name: str, *children: str, **attributes: object) -> Html:
    opening = "".join(
        f' {key.rstrip("_")}="{escape(str(x))}"' for key, x in attributes.items() if x
    )
    inner = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{opening}>{inner}</{name}>")


def as_html(results: Results, drawings: dict[str, str]) -> str:
    """`drawings` holds each plot's SVG element."""
    judged = verdicts(results)
    sections = {"Targets": [_targets(judged)]}
    if losses := _largest_losses(results.rows):
        text = "Among the cases from 1024² entries up, by their slowest interface."
        sections["Largest losses"] = [tag("p", text), _table(losses)]
    for title, groups, plot, text in SECTIONS:
        if rows := [row for row in results.rows if row.group in groups]:
            table = _table(sorted(rows, key=worst_speed) if sweep.FIXED in groups else rows)
            drawing = [tag("figure", Html(drawings[plot]))] if plot in drawings else []
            if drawing and (sweep.BY_SIZE in groups or sweep.BY_RANKS in groups):
                table = tag("details", tag("summary", "The figures"), table)
            sections[title] = [tag("p", text), *drawing, table]
    settings = ", ".join(f"{key} {x}" for key, x in vars(results.settings).items() if x or x == 0)
    sections["Method"] = [_definitions(METHOD)]
    sections["Setup"] = [_definitions(results.setup | {"Settings": settings})]

    anchors = {title: title.lower().replace(" ", "-") for title in sections}
    title = "commla benchmarks"
    body = [
        tag("h1", title),
        tag("p", " · ".join(results.setup.get(key, "") for key in ("Processor", "Job", "Date"))),
        *_warnings(results),
        _tiles(results.rows, judged),
        tag("nav", *(tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items())),
        *(tag("section", tag("h2", name), *sections[name], id=anchors[name]) for name in sections),
    ]
    meta = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    style = Path(__file__).with_name("style.css").read_text()
    head = tag("head", Html(meta), tag("title", title), tag("style", Html(style)))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', *body), lang='en')}\n"


def _warnings(results: Results) -> Iterable[Html]:
    if failed := [row.name for row in results.rows if row.failed]:
        yield tag("p", f"Wrong or failed: {', '.join(failed)}", class_="banner loss")
    if (shrink := results.settings.shrink) > 1:
        yield tag("p", f"Sizes were divided by {shrink}, so no target is judged.", class_="banner")


def _is_large(row: Row) -> bool:
    return row.entries >= targets.LARGE_ENTRIES and row.group != targets.MIXED


def _largest_losses(rows: list[Row]) -> list[Row]:
    losses = (row for row in rows if _is_large(row) and worst_speed(row) < 1 - TIE)
    return sorted(losses, key=worst_speed)[:LOSSES_SHOWN]


def _tiles(rows: list[Row], judged: list[Verdict]) -> Html:
    outcomes = [verdict.outcome for verdict in judged]
    missed, unjudged = outcomes.count("missed"), outcomes.count("not judged")
    tiles = [
        (
            f"{outcomes.count('met')} of {len(judged)}",
            f"targets met; {missed} missed, {unjudged} not judged",
        )
    ]
    for rival in SCALAPACK, SCIPY:
        if speeds := [speed for row in rows if _is_large(row) and (speed := row.speed(rival))]:
            slower = sum(speed < 1 for speed in speeds)
            text = f"{rival}'s speed, as the geometric mean of {len(speeds)} large cases"
            tiles.append((ratio(geometric_mean(speeds)), f"{text}; slower in {slower}"))
    tiles.append((f"{sum(not row.failed for row in rows)} of {len(rows)}", "cases correct"))
    return tag("div", *(tag("div", tag("b", x), text) for x, text in tiles), class_="tiles")


def _targets(judged: list[Verdict]) -> Html:
    lines = [
        tag("tr", *(tag("th", x) for x in ("Target", "Goal", "Verdict", "Cases, worst first")))
    ]
    for verdict in judged:
        scores = [
            tag("div", tag("span", score.text, class_="win" if score.margin >= 1 else "loss"), name)
            for name, score in verdict.scores[:SCORES_SHOWN]
        ]
        colour = {"met": "win", "missed": "loss"}.get(verdict.outcome, "")
        outcome = tag("b", verdict.outcome, class_=colour), tag("small", verdict.summary)
        cells = [verdict.title], [verdict.goal], outcome, scores
        lines.append(tag("tr", *(tag("td", *cell) for cell in cells)))
    return tag("div", tag("table", *lines, class_="targets"), class_="scroll")


def _table(rows: list[Row]) -> Html:
    columns = [c for c in COLUMNS if any(c.value(row) is not None for row in rows)]
    groups = groupby(columns, lambda column: column.heading)
    headings = (
        tag("th", name, colspan=len(list(x)), class_=name and "group") for name, x in groups
    )
    titles = (tag("th", text) for text in ("case", "layout", *(c.title for c in columns)))
    head = tag("thead", tag("tr", tag("th", colspan=2), *headings), tag("tr", *titles))
    lines = []
    for row in rows:
        name = row.name + " †" * bool(row.scalapack_case)
        notes = (tag("small", text, class_="loss") for text in remarks(row))
        cells = (_cell(column, row) for column in columns)
        lines.append(tag("tr", tag("td", name, *notes), tag("td", row.layout), *cells))
    return tag("div", tag("table", head, tag("tbody", *lines), class_="cases"), class_="scroll")


def _cell(column: Column, row: Row) -> Html:
    speed = column.value(row) if column.format is ratio else None
    colour = "" if not speed or abs(speed - 1) <= TIE else "win" if speed > 1 else "loss"
    return tag("td", column.text(row), class_=colour)


def _definitions(entries: dict[str, str]) -> Html:
    return tag(
        "dl", *(x for term, text in entries.items() for x in (tag("dt", term), tag("dd", text)))
    )
