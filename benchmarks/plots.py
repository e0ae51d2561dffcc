"""The plots, as matplotlib figures."""

import io
import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import median

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cases import Case
from benchmarks.results import COMMLA, PEER, SCIPY, Results, Row
from benchmarks.suites import SIZES, SWEEP, by_size
from benchmarks.targets import LARGE_ENTRIES

WIDTH = 11.5
FIRST = {"label": "commla, first call", "color": "#0b4f9e", "marker": "o"}
REPEAT = {"label": "commla, repeat", "color": "#56b4e9", "marker": "+", "linestyle": "--"}
SCALAPACK = {"label": "ScaLAPACK", "color": "#e69f00", "marker": "s"}
SERIAL = {"label": "SciPy", "color": "#009e73", "marker": "^"}
LIMIT = {"label": "the limit", "color": "#555555", "linestyle": ":"}

Series = Mapping[int, float]  # by the number of ranks


def figures(results: Results) -> dict[str, Figure]:
    """Those for which there are rows."""
    rows, drawn = [row for row in results.rows if not row.failed], {}
    if plotted := [row for row in rows if row.suite == SIZES]:
        drawn[SIZES] = _rates_by_size(plotted, by_size(results.settings.ranks))
    if swept := [row for row in rows if row.suite == SWEEP and row.speed()]:
        drawn[SWEEP] = _speeds_by_operation(swept)
    return drawn


def as_svg(figure: Figure, name: str) -> str:
    """An element for a page, whose ids differ from those of the other figures' elements."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    svg = text.getvalue().replace('<g id="', f'<g id="{name}-')
    return svg[svg.index("<svg") :]


def bytes_by_ranks(megabytes: dict[str, tuple[Series, Series, Series]]) -> Figure:
    """A panel for each title, with commla's prediction, its count and ScaLAPACK's count."""
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    styles = [
        REPEAT | {"label": "commla, predicted"},
        FIRST | {"label": "commla, measured", "linestyle": "none"},
        SCALAPACK | {"label": "ScaLAPACK, measured", "linestyle": "none", "fillstyle": "none"},
    ]
    for number, (title, series) in enumerate(megabytes.items(), 1):
        axes = figure.add_subplot(1, len(megabytes), number)
        for points, style in zip(series, styles, strict=True):
            axes.plot(list(points), list(points.values()), **style)
        axes.set(xlabel="ranks", ylim=(0, None))
        axes.set_title(title, fontsize=10)
        _logarithmic_x(axes, list(series[0]))
    figure.axes[0].set_ylabel("MB on the wire")
    return _finished(figure)


def _speeds_by_operation(rows: list[Row]) -> Figure:
    names = list(dict.fromkeys(row.operation for row in rows))
    figure = Figure(figsize=(WIDTH, 1.2 + 0.26 * len(names)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, is_large in zip(panels, (True, False), strict=True):
        chosen = [row for row in rows if (row.entries >= LARGE_ENTRIES) == is_large]
        for style, repeat, shift in (FIRST, False, -0.15), (REPEAT, True, 0.15):
            speeds = [row.speed(repeat=repeat) for row in chosen]
            heights = [names.index(row.operation) + shift for row in chosen]
            axes.plot(speeds, heights, **style | {"linestyle": "none", "markersize": 4})
        axes.set_title("From 1024² entries" if is_large else "Smaller", fontsize=11)
    for axes in panels:
        axes.set_xscale("log", base=2)
        axes.axvline(1, color="black", linewidth=1)
        left, right = axes.get_xlim()
        axes.axvspan(left, 1, color="#c0392b", alpha=0.06, linewidth=0)
        axes.set(xlim=(left, right), xlabel="commla's speed over ScaLAPACK's (shaded: slower)")
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}×" if x >= 1 else f"1/{1 / x:g}×")
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    return _finished(figure)


def _rates_by_size(rows: list[Row], cases: list[Case]) -> Figure:
    figure, named = Figure(figsize=(WIDTH, 6), layout="constrained"), {c.name: c for c in cases}

    def rate(row: Row, times: list[float]) -> float:
        """In Gflop/s, or GB/s for a copy."""
        timed = [replace(named[row.name], size=tuple(size)) for size in row.sizes]
        work = [case.flops or 8 * case.entries for case in timed]
        return median(w / t for w, t in zip(work, times, strict=True)) / 1e9 if times else math.nan

    names = list(dict.fromkeys(row.operation for row in rows))
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(math.ceil(len(names) / 3), min(3, len(names)), number)
        series = [row for row in rows if row.operation == name]
        orders = [row.size[0] for row in series]
        for style, times in [
            (LIMIT, lambda row: row.limits),
            (SERIAL, lambda row: row.times(SCIPY)),
            (SCALAPACK, lambda row: row.times(PEER)),
            (REPEAT, lambda row: row.times(COMMLA, repeat=True)),
            (FIRST, lambda row: row.times(COMMLA)),
        ]:
            axes.plot(orders, [rate(row, times(row)) for row in series], markersize=5, **style)
        if named[series[0].name].flops:
            axes.set(ylabel="Gflop/s", ylim=(0, None))
        else:
            axes.set(ylabel="GB/s", yscale="log")
        axes.set(xlabel="n", title=name)
        _logarithmic_x(axes, orders)
    return _finished(figure)


def _logarithmic_x(axes: Axes, ticks: list[int]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.minorticks_off()


def _finished(figure: Figure) -> Figure:
    entries = {}
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=6, frameon=False)
    return figure
