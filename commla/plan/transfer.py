"""One rank's part in a transfer between layouts: the messages it sends and receives.

A cell's copies all receive, and one of them sends. Its partial sums all send, and one receives.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from commla.layout.layout import Layout
from commla.layout.memo import memoized
from commla.layout.overlap import overlap
from commla.layout.owners import Cell, Owners
from commla.layout.strand import Strand

TRANSPOSED_SIDE = 256  # boxes that are transposed on arrival are about square, to stay in cache


class Leg(NamedTuple):
    """What a plan needs to know of one matrix's journey."""

    source: Layout
    target: Layout
    itemsize: int
    row_major: bool  # the order of the source's arrays, and so of the entries on the wire
    transposing: bool  # the target's arrays have the other order
    borrowing: bool  # a target cell that lies ready inside a local source cell may be a view


class Box(NamedTuple):
    """A strand of rows by a strand of columns: one strided copy."""

    leg: int
    source: Cell
    target: Cell
    rows: Strand
    cols: Strand
    offset: int  # in the message, in bytes


class Message(NamedTuple):
    """Boxes that are packed once and sent to every target.

    All ranks order messages by their first four fields. The earliest message that is still
    under way is then first in line at both its ends, so bounded buffers cannot deadlock.
    """

    turn: int
    shift: int
    source: int
    targets: tuple[int, ...]
    boxes: list[Box]
    nbytes: int


class TransferPlan(NamedTuple):
    sends: list[Message]
    receives: list[Message]  # local copies among them, which fixes the order of sums
    views: list[dict[Cell, tuple[Cell, slice, slice]]]  # by leg: the borrowed target cells


Route = tuple[int, tuple[int, ...]]  # a sender and its receivers


def _weight(plan: TransferPlan) -> int:
    return sum(200 + 450 * len(message.boxes) for message in plan.sends + plan.receives)


@memoized(_weight)
def plan_transfer(legs: tuple[Leg, ...], rank: int, ranks: int, chunk_bytes: int) -> TransferPlan:
    """Plan `rank`'s part in moving all legs at once, in messages of at most `chunk_bytes`."""
    cargo: dict[Route, list[Box]] = defaultdict(list)
    plan = TransferPlan([], [], [{} for _ in legs])
    for number, leg in enumerate(legs):
        for source, target, rows, cols in _shared_cells(leg, rank):
            routes = list(_routes(leg, source, target, rank))
            if (rank, (rank,)) in routes and (view := _view(leg, target, rows, cols)):
                plan.views[number][target] = source, *view
                routes.remove((rank, (rank,)))
            for route in routes:
                cargo[route] += (
                    Box(number, source, target, *strands, 0)
                    for strands in _chunks(leg, rows, cols, chunk_bytes // leg.itemsize)
                )
    for (sender, receivers), boxes in cargo.items():
        queue = plan.receives if rank in receivers else plan.sends
        for turn, (load, nbytes) in enumerate(_loads(boxes, legs, chunk_bytes)):
            shift = (receivers[0] - sender) % ranks
            queue.append(Message(turn, shift, sender, receivers, load, nbytes))
    for queue in plan.sends, plan.receives:
        queue.sort(key=lambda message: message[:4])
    return plan


def _shared_cells(leg: Leg, rank: int) -> Iterator[tuple[Cell, Cell, list[Strand], list[Strand]]]:
    """Each source cell and target cell that meet, where `rank` holds either, in a common order."""
    sources, targets = leg.source.owners.cells(rank), leg.target.owners.cells(rank)
    if not sources and not targets:
        return
    rows, cols = (
        overlap(leg.source.rows, leg.target.rows),
        overlap(leg.source.cols, leg.target.cols),
    )
    meetings = {
        ((i, j), (p, q), row_pair, col_pair)
        for i, j in sources
        for p, row_pair in rows.by_source.get(i, ())
        for q, col_pair in cols.by_source.get(j, ())
    } | {
        ((i, j), (p, q), row_pair, col_pair)
        for p, q in targets
        for i, row_pair in rows.by_target.get(p, ())
        for j, col_pair in cols.by_target.get(q, ())
    }
    for source, target, row_pair, col_pair in sorted(meetings):
        yield source, target, rows.strands(row_pair), cols.strands(col_pair)


def _routes(leg: Leg, source: Cell, target: Cell, rank: int) -> Iterator[Route]:
    """`rank`'s routes for what two cells share. A rank that holds it already serves itself."""
    senders, receivers = leg.source.owners.of(source), leg.target.owners.of(target)
    if not senders or not receivers:
        return
    both = set(senders).intersection(receivers)
    if leg.target.owners.partial:
        receivers = (min(both) if both else _in_turn(receivers, source, leg.source.owners),)
    if rank in both and rank in receivers:
        yield rank, (rank,)
    if not leg.source.owners.partial:
        receivers = tuple(other for other in receivers if other not in both)
        senders = (min(both) if both else _in_turn(senders, target, leg.target.owners),)
    for sender in senders:
        involved = rank == sender or rank in receivers
        if involved and (others := tuple(other for other in receivers if other != sender)):
            yield sender, others


def _in_turn(ranks: tuple[int, ...], cell: Cell, owners: Owners) -> int:
    """One of several equal ranks, chosen by the other end's cell so that they share the load."""
    return ranks[(cell[0] * owners.table.shape[1] + cell[1] + cell[0]) % len(ranks)]


def _view(
    leg: Leg, target: Cell, rows: list[Strand], cols: list[Strand]
) -> tuple[slice, slice] | None:
    """The slices of the source cell that are the whole target cell, if there are such."""
    if not leg.borrowing or (rows[0].size, cols[0].size) != leg.target.cell_shape(target):
        return None
    match rows[0], cols[0]:
        case (
            Strand(slice(step=1) as row_slice, slice()),
            Strand(slice(step=1) as col_slice, slice()),
        ):
            return row_slice, col_slice
    return None


def _chunks(
    leg: Leg, rows: list[Strand], cols: list[Strand], most: int
) -> Iterator[tuple[Strand, Strand]]:
    """Cut rows by columns into boxes of at most `most` entries, in the order of memory."""
    fast, slow = (cols, rows) if leg.row_major else (rows, cols)
    longest = max(strand.size for strand in fast)
    if leg.transposing:
        across = min(TRANSPOSED_SIDE, max(strand.size for strand in slow))
        longest = min(longest, max(1, most // across))
    longest = min(longest, most)
    fast = [piece for strand in fast for piece in strand.cut(longest)]
    for strand in slow:
        for piece in strand.cut(most // longest):
            for other in fast:
                yield (piece, other) if leg.row_major else (other, piece)


def _loads(
    boxes: list[Box], legs: tuple[Leg, ...], chunk_bytes: int
) -> Iterator[tuple[list[Box], int]]:
    """Fill messages with boxes, in order."""
    load: list[Box] = []
    end = 0
    for box in boxes:
        itemsize = legs[box.leg].itemsize
        nbytes = box.rows.size * box.cols.size * itemsize
        offset = -(-end // itemsize) * itemsize
        if offset + nbytes > chunk_bytes:
            yield load, end
            load, offset = [], 0
        load.append(Box(*box[:5], offset))
        end = offset + nbytes
    yield load, end
