"""The results as one HTML page that needs no other file."""

import re
import sys
from html import escape
from importlib.util import find_spec
from pathlib import Path

from benchmarks import report
from benchmarks.report import Table
from benchmarks.results import Results
from benchmarks.targets import FLOOR, GOAL, MISSED

TIE = 0.03
PNG_DPI = 110

METHOD = {
    "Names": "The dtype (s, d, c, z) and the routine, its options as in BLAS, its sizes, and the "
    "grid with the block size. A solve's sizes are its order and its number of right-hand sides.",
    "First calls": "Each case runs on several sizes near the named one, none of which the process "
    "has seen, after a warm-up on another. The libraries take turns, and each call is then "
    "repeated. Times are medians over those sizes, on the slowest rank.",
    "Speeds": "The median ratio of the other's time to commla's, for first calls unless the column "
    f"says otherwise. Within {TIE:.0%} of 1 a cell has no colour. SciPy gets one node's cores.",
    "Layouts": "Both sides start and end in the same one. Where the case names none, it is "
    "ScaLAPACK's fastest, found on another size.",
    "The limit": "The flops at the rate of a large local GEMM on all ranks at once, or for an "
    "operation that only passes over its data, a local copy.",
    "Checks": "Every timed result is checked with a random vector, against 50 √n roundings.",
    "Workspace": "The most that a rank allocates, as a share of its local matrix.",
    "†": "ScaLAPACK got the nearest case that it takes: Fortran order, and for LAPACK's routines "
    "no offsets.",
}
STYLE = """
body { max-width: 1240px; margin: 2rem auto; padding: 0 1rem; color: #1c2430; background: #fff;
       font: 15px/1.45 system-ui, sans-serif; }
h2 { margin: 2.2rem 0 0.4rem; }
nav { display: flex; flex-wrap: wrap; gap: 0.3rem 1.2rem; }
a { color: #0b4f9e; }
figure { margin: 1rem 0; }
svg { width: 100%; height: auto; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.35rem 1.5rem; }
dt { font-weight: 600; }
dd { margin: 0; overflow-wrap: anywhere; }
section { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2rem 0.6rem; text-align: right; }
:is(th, td):first-child { text-align: left; }
td { border-top: 1px solid #e3e7ed; }
.warning { padding: 0.5rem 0.8rem; background: #fff4d6; }
.win { background: #dcf1e3; color: #14592b; }
.loss { background: #fbe0dd; color: #8f1d12; }
"""


class Html(str):
    """Text that needs no escaping."""


def tag(name: str, *children: str, **attributes: str) -> Html:
    opening = "".join(f' {key.rstrip("_")}="{escape(x)}"' for key, x in attributes.items() if x)
    inner = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{opening}>{inner}</{name}>")


def write(results: Results, path: Path, png_folder: Path | None) -> None:
    """Without matplotlib the page has no plots."""
    drawings = {}
    if find_spec("matplotlib"):
        from benchmarks import plots

        for name, figure in plots.figures(results).items():
            drawings[name] = plots.as_svg(figure, name)
            if png_folder:
                png_folder.mkdir(parents=True, exist_ok=True)
                figure.savefig(png_folder / f"{name}.png", dpi=PNG_DPI)
    else:
        print("the plots need matplotlib: pip install 'commla[bench]'", file=sys.stderr)
    path.write_text(as_html(results, drawings), encoding="utf-8")


def as_html(results: Results, drawings: dict[str, str]) -> str:
    """`drawings` holds each plot's SVG element."""
    sections = {}
    for table in report.manual_tables(results) + report.detail_tables(results):
        drawing = [tag("figure", Html(drawings[table.plot]))] if table.plot in drawings else []
        sections[table.title] = [*drawing, _table(table)]
    settings = ", ".join(f"{key} {value}" for key, value in vars(results.settings).items() if value)
    sections["Method"] = [_definitions(METHOD)]
    sections["Set-up"] = [_definitions(results.setup | {"Settings": settings})]

    anchors = {name: re.sub(r"\W+", "-", name.lower()) for name in sections}
    title = "commla benchmarks"
    body = [
        tag("h1", title),
        tag("p", " · ".join(results.setup.get(key, "") for key in ("Processor", "Job", "Date"))),
        *(tag("p", line, class_="warning") for line in report.warnings(results)),
        tag("nav", *(tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items())),
        *(tag("section", tag("h2", name), *sections[name], id=anchors[name]) for name in sections),
    ]
    meta = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head = tag("head", Html(meta), tag("title", title), tag("style", Html(STYLE)))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', *body), lang='en')}\n"


def _table(table: Table) -> Html:
    lines = [tag("tr", *(tag("th", heading) for heading in table.headings))]
    for line in table.lines:
        cells = zip(table.headings, line, strict=True)
        lines.append(tag("tr", *(tag("td", text, class_=_colour(x, text)) for x, text in cells)))
    return tag("table", *lines)


def _colour(heading: str, text: str) -> str:
    if text in (FLOOR, GOAL):
        return "win"
    if text == MISSED or "WRONG" in text or "FAILED" in text:
        return "loss"
    if not (text and "against" in heading.lower()):
        return ""
    speed = float(text.removesuffix("×"))
    return "" if abs(speed - 1) <= TIE else "win" if speed > 1 else "loss"


def _definitions(entries: dict[str, str]) -> Html:
    return tag(
        "dl", *(x for term, text in entries.items() for x in (tag("dt", term), tag("dd", text)))
    )
