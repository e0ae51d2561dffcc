"""The picture behind `commla plan --plot`."""

from commla.prediction import Prediction


def plot(series: dict[int, dict[str, Prediction]], title: str, path: str) -> None:
    """The bytes that each named grid moves, against the rank count."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("--plot needs matplotlib: pip install matplotlib") from None
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(name for plans in series.values() for name in plans):
        counts = [count for count, plans in series.items() if name in plans]
        moved = [series[count][name].total_bytes / 1e9 for count in counts]
        axes.plot(counts, moved, marker="o", label=name, linewidth=4 if name == "chosen" else 1)
    bounds = [plans["chosen"].lower_bound_bytes / 1e9 or float("nan") for plans in series.values()]
    axes.plot(list(series), bounds, "k--", label="lower bound for an even spread")
    axes.set(xscale="log", yscale="log", xlabel="ranks", ylabel="GB moved, predicted", title=title)
    axes.set_xticks(list(series), map(str, series), minor=False)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)
