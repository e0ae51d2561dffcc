"""The plots, as matplotlib figures."""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.records import DROP_IN, INTERFACES, LIMIT, NATIVE, PYTHON, SCALAPACK, SCIPY, Row
from benchmarks.suites import sweep, targets

WIDTH = 11.5
STYLES = {
    LIMIT: {"color": "#555555", "linestyle": ":"},
    SCIPY: {"color": "#009e73", "marker": "^"},
    SCALAPACK: {"color": "#e69f00", "marker": "s"},
    DROP_IN: {"color": "#cc79a7", "marker": "x", "linestyle": "--"},
    PYTHON: {"color": "#56b4e9", "marker": "+", "linestyle": "--"},
    NATIVE: {"color": "#0b4f9e", "marker": "o"},
}


def figures(rows: list[Row]) -> dict[str, Figure]:
    """Those for which there are rows."""

    def measured(*groups: str) -> list[Row]:
        return [row for row in rows if row.group in groups and not row.failed]

    plots: dict[str, tuple[Callable[[list[Row]], Figure], list[Row]]] = {
        "headline": (_speeds_by_case, measured(targets.HEADLINE)),
        "sizes": (_rates_by_size, measured(sweep.BY_SIZE)),
        "ranks": (_rates_by_ranks, measured(sweep.BY_RANKS)),
        "sweep": (_speeds_by_operation, [r for r in measured(*sweep.GROUPS) if r.speed(SCALAPACK)]),
    }
    return {name: draw(chosen) for name, (draw, chosen) in plots.items() if chosen}


def as_svg(figure: Figure, name: str) -> str:
    """An element for a page, whose ids differ from those of the other figures' elements."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    svg = text.getvalue().replace('<g id="', f'<g id="{name}-')
    return svg[svg.index("<svg") :]


def _speeds_by_case(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(WIDTH, 1 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for rival in SCALAPACK, SCIPY, LIMIT:
        points = [(speed, y) for y, row in enumerate(rows) if (speed := row.speed(rival))]
        if points:
            style = {"marker": "d"} | STYLES[rival] | {"linestyle": "none"}
            axes.plot(*zip(*points, strict=True), label=rival, **style)
    axes.set_yticks(range(len(rows)), [row.name for row in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    _speed_axis(axes, "commla's speed over the other's")
    return _finished(figure)


def _speeds_by_operation(rows: list[Row]) -> Figure:
    names = list(dict.fromkeys(row.operation for row in rows))
    figure = Figure(figsize=(WIDTH, 1.2 + 0.26 * len(names)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, is_large in zip(panels, (True, False), strict=True):
        chosen = [row for row in rows if (row.entries >= targets.LARGE_ENTRIES) == is_large]
        for shift, interface in enumerate(INTERFACES, -1):
            points = [
                (speed, names.index(row.operation) + shift / 4)
                for row in chosen
                if (speed := row.speed(SCALAPACK, interface))
            ]
            if points:
                style = STYLES[interface] | {"linestyle": "none", "markersize": 4}
                axes.plot(*zip(*points, strict=True), label=interface, **style)
        axes.set_title("From 1024² entries up" if is_large else "Smaller", fontsize=11)
    for axes in panels:
        _speed_axis(axes, "commla's speed over ScaLAPACK's")
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    return _finished(figure)


def _rates_by_size(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(WIDTH, 6), layout="constrained")
    for axes, series in _panels(figure, rows, columns=3):
        _plot_rates(axes, series, lambda row: row.size[0])
        axes.set(
            xlabel="n", title=series[0].operation, yscale="linear" if series[0].flops else "log"
        )
    return _finished(figure)


def _rates_by_ranks(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.2), layout="constrained")
    for axes, series in _panels(figure, rows, columns=4):
        _plot_rates(axes, series, lambda row: row.ranks)
        axes.set(xlabel="ranks", title=f"{series[0].operation}, n = {series[0].size[0]}")
    return _finished(figure)


def _panels(figure: Figure, rows: list[Row], columns: int) -> Iterator[tuple[Axes, list[Row]]]:
    by_operation = defaultdict(list)
    for row in rows:
        by_operation[row.operation].append(row)
    shape = math.ceil(len(by_operation) / columns), min(columns, len(by_operation))
    for number, series in enumerate(by_operation.values(), 1):
        yield figure.add_subplot(*shape, number), series


def _plot_rates(axes: Axes, rows: list[Row], position: Callable[[Row], int]) -> None:
    rows = sorted(rows, key=position)
    for library, style in STYLES.items():
        points = [
            (position(row), (row.flops or 8 * row.entries) / seconds / 1e9)
            for row in rows
            if (seconds := row.seconds(library))
        ]
        if points:
            axes.plot(*zip(*points, strict=True), label=library, markersize=5, **style)
    axes.set(xscale="log", ylabel="Gflop/s" if rows[0].flops else "GB/s")
    axes.set_xticks([position(row) for row in rows], [str(position(row)) for row in rows])
    axes.xaxis.minorticks_off()
    if rows[0].flops:
        axes.set_ylim(bottom=0)


def _speed_axis(axes: Axes, label: str) -> None:
    axes.set_xscale("log", base=2)
    axes.axvline(1, color="black", linewidth=1)
    left, right = axes.get_xlim()
    axes.axvspan(left, 1, color="#c0392b", alpha=0.06, linewidth=0)
    axes.set(xlim=(left, right), xlabel=f"{label} (shaded: slower)")
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}×" if x >= 1 else f"1/{1 / x:g}×")


def _finished(figure: Figure) -> Figure:
    entries = {}
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=6, frameon=False)
    return figure
