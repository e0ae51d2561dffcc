"""Bytes against ranks: counted on the wire where that was run, and predicted beyond."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.network.cases import Network, cases, predicted, title

PREDICTED_RANKS = [4, 16, 64, 256, 1024]


def plot(counted: dict[Network, Any], path: Path) -> None:
    names = [title(case) for case in cases(4)]
    flat = {n.ranks: rows for n, rows in counted.items() if n.nodes == n.ranks and not n.rate}
    figure = Figure(figsize=(13, 3.2), layout="constrained")
    panels = figure.subplots(1, len(names))
    for number, (axes, name) in enumerate(zip(panels, names, strict=True)):
        line = [predicted(cases(p)[number], Network(p, p)) / 1e6 for p in PREDICTED_RANKS]
        axes.plot(PREDICTED_RANKS, line, "C0--o", mfc="none", ms=9, label="commla, predicted")
        for library, style in ("commla", "C0o"), ("ScaLAPACK", "C1s"):
            ranks = [p for p, rows in flat.items() if library in rows[name]]
            moved = [flat[p][name][library]["wire"] / 1e6 for p in ranks]
            axes.plot(ranks, moved, style, ms=5, label=f"{library}, measured")
        axes.set(xscale="log", xlabel="ranks", title=name, ylim=(0, None))
        axes.set_xticks(PREDICTED_RANKS, map(str, PREDICTED_RANKS))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("MB on the wire")
    panels[2].legend(fontsize="small", loc="upper left")
    figure.savefig(path, dpi=100)
