"""A layout, drawn in text."""

from commla.layout.axis import Axis
from commla.layout.layout import Layout
from commla.matrix import DistMatrix


def picture(layout: Layout | DistMatrix, blocks: int = 12) -> str:
    """A table of the rank that owns each block, under its first column and beside its first row.

    At most `blocks` are shown along each side. It takes a matrix too, and never communicates.
    """
    layout = layout.layout if isinstance(layout, DistMatrix) else layout
    if not isinstance(layout, Layout):
        raise TypeError(f"expected a layout or a DistMatrix, got {type(layout).__name__}")
    if blocks < 1:
        raise ValueError(f"blocks must be at least 1, got {blocks}")
    rows, cols = _shown(layout.rows, blocks), _shown(layout.cols, blocks)
    table = [[label for label, _ in cols]]
    table += [
        ["…" if i is None or j is None else str(layout.ranks[i, j]) for _, j in cols]
        for _, i in rows
    ]
    labels = ["", *(label for label, _ in rows)]
    margin, width = max(map(len, labels)), max((len(x) for row in table for x in row), default=0)
    header, *body = (
        f"{label:>{margin}} │" + "".join(f" {entry:>{width}}" for entry in row)
        for label, row in zip(labels, table, strict=True)
    )
    rule = "─" * (margin + 1) + "┼" + "─" * (len(cols) * (width + 1))
    return "\n".join([f"{layout.shape[0]} × {layout.shape[1]}", header, rule, *body])


def _shown(axis: Axis, most: int) -> list[tuple[str, int | None]]:
    """The first index and the part of each run, and an ellipsis for those left out."""
    runs = zip(map(str, axis.edges), axis.parts[:most].tolist(), strict=False)
    return [*runs, *[("…", None)] * (len(axis.parts) > most)]
