"""Cutting what travels along one route into messages of bounded size."""

from collections.abc import Iterator
from typing import NamedTuple

from commla.layout.layout import Layout
from commla.layout.owners import Cell
from commla.layout.strand import Strand

TRANSPOSED_SIDE = 248  # a box that is transposed on arrival is about square, to stay in cache


class Leg(NamedTuple):
    """What a plan needs to know of one matrix's journey."""

    source: Layout
    target: Layout
    itemsize: int
    row_major: bool  # the order of the source's arrays, and so of the entries on the wire
    transposing: bool  # the target's arrays have the other order
    borrowing: bool  # a target cell that lies ready inside a local source cell may be a view


class Share(NamedTuple):
    """What a source cell and a target cell of one leg have in common."""

    leg: int
    source: Cell
    target: Cell
    rows: list[Strand]
    cols: list[Strand]


class Box(NamedTuple):
    """A strand of rows by a strand of columns: one strided copy."""

    leg: int
    source: Cell
    target: Cell
    rows: Strand
    cols: Strand
    offset: int  # in the message, in bytes


class Message(NamedTuple):
    """Boxes that their origin packs once, as one of the ranks on their route sees them.

    All ranks handle messages in the same `order`. The earliest that is still under way is then
    first in line at all its ends, so bounded buffers cannot deadlock.
    """

    order: tuple[object, ...]
    origin: int
    sender: int  # who hands it to this rank; this rank itself, at the origin
    peers: tuple[int, ...]  # whom this rank hands it to; none, for a local copy
    boxes: list[Box]
    nbytes: int


def loads(
    shares: list[Share], legs: tuple[Leg, ...], chunk_bytes: int
) -> Iterator[tuple[list[Box], int]]:
    """The boxes and the bytes of each message."""
    load: list[Box] = []
    end = 0
    for share in shares:
        itemsize = legs[share.leg].itemsize
        for rows, cols in _chunks(legs[share.leg], share.rows, share.cols, chunk_bytes // itemsize):
            nbytes = rows.size * cols.size * itemsize
            offset = -(-end // itemsize) * itemsize
            if offset + nbytes > chunk_bytes:
                yield load, end
                load, offset = [], 0
            load.append(Box(share.leg, share.source, share.target, rows, cols, offset))
            end = offset + nbytes
    yield load, end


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
    for strand in slow:
        for piece in strand.cut(most // longest):
            for other in (part for strand in fast for part in strand.cut(longest)):
                yield (piece, other) if leg.row_major else (other, piece)
