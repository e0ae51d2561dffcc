"""Writes the JSON, the page and the plots."""

import json
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from benchmarks.records import Results
from benchmarks.report.page import as_html
from benchmarks.report.verdicts import verdicts

PNG_DPI = 110


def write_json(results: Results, path: Path) -> None:
    document = asdict(results) | {"targets": [asdict(verdict) for verdict in verdicts(results)]}
    path.write_text(json.dumps(document, indent=1) + "\n")


def read_json(path: Path) -> Results:
    return Results.from_json(json.loads(path.read_text()))


def write_report(results: Results, page: Path, png_folder: Path | None) -> None:
    """Without matplotlib the page has no plots."""
    drawings = {}
    if find_spec("matplotlib"):
        from benchmarks.report import plots

        for name, figure in plots.figures(results.rows).items():
            drawings[name] = plots.as_svg(figure, name)
            if png_folder:
                png_folder.mkdir(parents=True, exist_ok=True)
                figure.savefig(png_folder / f"{name}.png", dpi=PNG_DPI)
    else:
        print("the plots need matplotlib: pip install 'commla[bench]'", file=sys.stderr)
    page.write_text(as_html(results, drawings), encoding="utf-8")
    print(f"wrote {page}")
