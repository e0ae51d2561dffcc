"""With layers, each gets one slice of a panel's depth: from the ranks that solved it, to a team.

The solvers hand the slices to a few roots in each layer, and those broadcast them. So only ranks
near the panel plan a transfer, and no link carries more than a few copies.
"""

from collections.abc import Sequence

from commla.backend import Array
from commla.backend.copy import span
from commla.layout.axis import Axis
from commla.layout.layout import Layout, Owners
from commla.transfer.moves import Move, transfer
from commla.transfer.team import Place
from commla.transfer.view import MatrixView
from commla.tuning.factor import FactorPlan, Seats


async def deal_out(
    solved: MatrixView | None,
    array: Array,
    solvers: Seats,
    place: Place,
    plan: FactorPlan,
    *,
    is_row: bool = False,
    also: Sequence[Move] = (),
) -> None:
    """Fill a rank's array with its slice of a block column, or of a block row.

    A rank that is in no line of the solvers need not know what they have `solved`.
    """
    team, part = (place.column, place.j) if is_row else (place.row, place.i)
    roots = list(dict.fromkeys(line for line, _ in solvers))
    long = array.T if is_row else array
    edges = [way * len(long) // len(roots) for way in range(len(roots) + 1)]
    pieces = [long[edges[way] : edges[way + 1]] for way in range(len(roots))]
    if solved is not None:
        source = solved.T if is_row else solved
        ranks = plan.grid.ranks.swapaxes(0, 1) if is_row else plan.grid.ranks
        # The solvers' parts are the grid's, each cut up; so are the roots'.
        rows = source.layout.rows.joined(len(ranks)).regrouped(len(ranks) * len(roots))
        owners = Owners(ranks[:, roots].reshape(rows.count, -1))
        cells = {
            (part * len(roots) + way, place.layer): pieces[way]
            for way, root in enumerate(roots)
            if root == team.me
        }
        target = source.holding(Layout(rows, plan.slices(source.shape[1]), owners), cells)
        await transfer(Move(source, target), *also, background=True)
    messages = team.nothing()
    for root, piece in zip(roots, pieces, strict=True):
        messages += team.broadcast(piece.T if is_row else piece, root)
    await messages


def keep_columns(L: Array, factors: MatrixView, K: slice, slices: Axis, layer: int) -> None:
    """Local. Store a rank's own columns of a slice, which ends with the rank's last row."""
    (((_, part), array),), cols = factors.cells.items(), factors.layout.cols
    target = array[len(array) - len(L) :, cols.local_slice(part, K.start, K.stop)]
    if target.size:
        ((_, runs),) = cols.sliced(K.start, K.stop).intersect(part, slices, False)
        factors.backend.axpby([(0, L, target, span(len(L)), runs, 1, 0, False, None)])
