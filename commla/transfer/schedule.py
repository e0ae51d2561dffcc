"""One rank's part in a transfer: the messages that it sends and receives, made as they are needed.

What a source cell and a target cell share is a block. Blocks that take the same path form a
stream, which is cut into messages of bounded size. All ranks handle messages in one order: the
first of each stream, then the second, and so on. The earliest that is still under way is then
first in line at all its ends, so bounded buffers cannot deadlock.

Compiled. A rank looks only at its own cells, and one without any is done at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import cython
from cython import Py_ssize_t as Index
from cython import bint, cast, cclass, cfunc, declare

from commla.backend import Array
from commla.backend.base import Copy
from commla.backend.copy import SOURCE, TARGET, as_slice, cut
from commla.layout.axis import cut_up
from commla.layout.layout import Cell
from commla.layout.staircase import column_tops
from commla.transfer.routes import Router
from commla.transfer.view import MatrixView

# What is transposed on arrival is about square, and no power of 2.
TRANSPOSED_SIDE = declare(Index, 248)
IN_PLACE_BYTES = declare(Index, 4 << 10)  # less is copied sooner than found to need no copy
PANELS, MIN_PANEL, MAX_PANEL = 32, 32, 256  # of a trapezoid, whose bytes grow by 1 / PANELS

_by_place, _by_order = attrgetter("place"), attrgetter("order")


@cython.final
@cython.freelist(16)
@cython.no_gc
@cclass
class Move:
    """target = alpha source + beta target. A source in partial sums needs beta = 1.

    A target in partial sums must start as zeros, since only one of its terms is written. With a
    `diagonal`, only the entries with `j <= i + diagonal` change; an upper trapezoid is the lower
    one of the transposes.
    """

    source: MatrixView = declare(object, visibility="readonly")
    target: MatrixView = declare(object, visibility="readonly")
    alpha: Any = declare(object, visibility="readonly")
    beta: Any = declare(object, visibility="readonly")
    diagonal: int | None = declare(object, visibility="readonly")
    # What each message needs of the two matrices, looked up once.
    backend: Any
    dtype: Any
    itemsize: Index
    row_major: bint
    is_transposing: bint
    sources: dict
    targets: dict
    tops: dict  # of each target cell's columns

    def __init__(
        self,
        source: MatrixView,
        target: MatrixView,
        alpha: Any = 1,
        beta: Any = 0,
        diagonal: Any = None,
    ) -> None:
        layout = source.layout
        if layout.shape != target.layout.shape or (layout.owners.partial and beta != 1):
            raise ValueError(f"cannot move {source} to {target}, with beta = {beta}")
        self.source, self.target, self.alpha, self.beta = source, target, alpha, beta
        self.sources, self.targets, self.diagonal = source.cells, target.cells, diagonal

    def panels(self) -> list[Move]:
        """A trapezoid as block columns, which travel whole and take along little above it."""
        (m, n), source, target = self.source.shape, self.source, self.target
        assert self.diagonal is not None
        full, end = max(0, min(n, self.diagonal)), min(n, m + self.diagonal)
        moves = [Move(source[:, :full], target[:, :full], self.alpha, self.beta)] if full else []
        for cols in cut_up(full, end, max(MIN_PANEL, min(MAX_PANEL, (end - full) // PANELS))):
            panel = slice(cols.start - self.diagonal, m), cols
            moves.append(Move(source[panel], target[panel], self.alpha, self.beta, 0))
        return moves

    @cfunc
    def prepare(self) -> cython.void:
        self.backend, self.dtype = self.source.backend, self.source.dtype
        self.itemsize, self.row_major = self.dtype.itemsize, self.source.row_major
        self.is_transposing = self.row_major != cast(bint, self.target.row_major)
        if self.diagonal is not None:
            layout = self.target.layout
            self.tops = {cell: column_tops(layout, cell, self.diagonal) for cell in self.targets}


@cython.final
@cython.freelist(16)
@cython.no_gc
@cclass
class _Block:
    """Its `place` is its move's number, its source cell and its target cell."""

    place = declare(tuple, visibility="readonly")
    move: Move
    rows: bytes
    cols: bytes


@cython.final
@cython.no_gc
@cclass
class Message:
    """Boxes that their origin packs once, as one of the ranks on their path sees them."""

    order = declare(tuple, visibility="readonly")
    origin: int = declare(Index, visibility="readonly")
    sender: int = declare(Index, visibility="readonly")  # this rank itself, at the origin
    peers: tuple[int, ...] = declare(tuple, visibility="readonly")  # whom this rank hands it to
    nbytes: int = declare(Index, visibility="readonly")
    boxes: list  # a block, its rows and columns in this message, and their offset in bytes

    def source_bytes(self) -> Array | None:
        """The message's bytes inside its source, if they lie there just as they travel."""
        return self.in_place(TARGET)

    def target_bytes(self) -> Array | None:
        """Where the message can land in its target, if it needs no unpacking."""
        move = cast(_Block, self.boxes[0][0]).move
        source, target = move.source, move.target
        is_plain = move.alpha == 1 and move.beta == 0 and source.conj == target.conj
        return self.in_place(SOURCE) if is_plain and source.dtype == target.dtype else None

    @cfunc
    def in_place(self, packed: Index) -> object:
        block: _Block = self.boxes[0][0]
        # A trapezoid's source may be the other triangle of its target.
        if len(self.boxes) > 1 or self.nbytes < IN_PLACE_BYTES or block.move.tops is not None:
            return None
        _, top, bottom, left, right, _ = self.boxes[0]
        rows = as_slice(cut(block.rows, top, bottom, packed), 1 - packed)
        cols = as_slice(cut(block.cols, left, right, packed), 1 - packed)
        if rows is None or cols is None:
            return None
        move = block.move
        array = move.sources[block.place[1]] if packed == TARGET else move.targets[block.place[2]]
        return move.backend.flat(array[rows, cols], move.row_major)

    def pack(self, buffer: Array) -> None:
        """The message then lets go of its sources."""
        copies: list[Copy] = []
        block: _Block
        for block, top, bottom, left, right, offset in self.boxes:
            move, (number, cell, _) = block.move, block.place
            shape = bottom - top, right - left
            box = move.backend.packed(buffer, offset, move.dtype, shape, move.row_major)
            rows, cols = cut(block.rows, top, bottom, TARGET), cut(block.cols, left, right, TARGET)
            copies.append((number, move.sources[cell], box, rows, cols, 1, 0, False, None))
        move.backend.axpby(copies)
        self.boxes = []

    def unpack(self, buffer: Array | None) -> None:
        """Without a buffer, this is a local copy."""
        copies, packed = [], -1 if buffer is None else SOURCE
        block: _Block
        for block, top, bottom, left, right, offset in self.boxes:
            move, (number, cell, other) = block.move, block.place
            alpha, beta, conj = move.alpha, move.beta, move.source.conj
            if move.target.conj:
                alpha, beta, conj = alpha.conjugate(), beta.conjugate(), not conj
            if buffer is None:
                box = move.sources[cell]
            else:
                shape = bottom - top, right - left
                box = move.backend.packed(buffer, offset, move.dtype, shape, move.row_major)
            rows, cols = cut(block.rows, top, bottom, packed), cut(block.cols, left, right, packed)
            tops = None if move.tops is None else move.tops[other]
            copies.append((number, box, move.targets[other], rows, cols, alpha, beta, conj, tops))
        move.backend.axpby(copies)
        self.boxes = []


@cython.final
@cython.freelist(16)
@cython.no_gc
@cclass
class _Stream:
    """The blocks on one path, and how far they have been cut into messages."""

    order = declare(tuple, visibility="readonly")
    sender: Index
    peers: tuple
    blocks: list
    turn: Index
    block: Index
    along: Index  # the direction of the source's memory
    across: Index

    @cfunc
    def next_message(self, chunk_bytes: Index) -> Message:
        """Boxes, in the order of memory, until the next would not fit."""
        message: Message = Message.__new__(Message)
        message.order, message.origin = (self.turn, *self.order), self.order[1]
        message.sender, message.peers, message.boxes = self.sender, self.peers, []
        self.turn += 1
        while self.block < len(self.blocks):
            block: _Block = self.blocks[self.block]
            row_major, itemsize = block.move.row_major, block.move.itemsize
            length = _size(block.cols if row_major else block.rows)
            lines = _size(block.rows if row_major else block.cols)
            most = chunk_bytes // itemsize
            if block.move.is_transposing:
                most = max(1, most // min(TRANSPOSED_SIDE, lines))
            longest = min(length, most)
            end = min(length, self.along + longest)
            last = min(lines, self.across + chunk_bytes // itemsize // longest)
            offset = (message.nbytes + itemsize - 1) // itemsize * itemsize
            nbytes = offset + (end - self.along) * (last - self.across) * itemsize
            if nbytes > chunk_bytes:
                break
            if row_major:
                message.boxes.append((block, self.across, last, self.along, end, offset))
            else:
                message.boxes.append((block, self.along, end, self.across, last, offset))
            message.nbytes, self.along = nbytes, end
            if end == length:
                self.along, self.across = 0, last
            if self.across == lines:
                self.across, self.block = 0, self.block + 1
        return message


@cython.final
@cython.no_gc
@cclass
class Schedule:
    """Moves are added, and then `outgoing()` and `incoming()` give their messages."""

    router: Router
    rank: Index
    chunk_bytes: Index
    moves: Index
    sends: dict
    receives: dict  # and local copies, which fixes their place in a sum

    def __init__(self, router: Router, rank: Index, chunk_bytes: Index) -> None:
        self.router, self.rank, self.chunk_bytes = router, rank, chunk_bytes
        self.sends, self.receives = {}, {}

    @property
    def is_empty(self) -> bool:
        return not (self.sends or self.receives)

    def add(self, move: Move, borrow: bint = False) -> None:
        """If it may `borrow`, a target cell that lies ready in a source cell becomes a view."""
        self.moves += 1
        cells = move.target.layout.owners.cells(self.rank)
        if move.sources or cells:
            move.prepare()
        if move.sources:
            self.add_cells(move, move.sources, True, False)
        if cells:
            self.add_cells(move, cells, False, borrow)

    @cfunc
    def add_cells(self, move: Move, cells: Any, outgoing: bint, borrow: bint) -> cython.void:
        source, target = move.source.layout, move.target.layout
        mine, theirs = (source, target) if outgoing else (target, source)
        streams = self.sends if outgoing else self.receives
        last_row, by_row, by_col = None, [], {}  # a rank's cells come row by row
        for own in cells:
            i, j = own
            if i != last_row:
                last_row, by_row = i, mine.rows.intersect(i, theirs.rows, outgoing)
            if by_row and j not in by_col:
                by_col[j] = mine.cols.intersect(j, theirs.cols, outgoing)
            for p, rows in by_row:
                for q, cols in by_col[j]:
                    cell, other = (own, (p, q)) if outgoing else ((p, q), own)
                    for order, sender, peers in self.router.paths(
                        source.owners, cell, target.owners, other, self.rank, outgoing
                    ):
                        if borrow and sender == self.rank and _lend(move, cell, other, rows, cols):
                            continue
                        block: _Block = _Block.__new__(_Block)
                        block.place, block.move = (self.moves, cell, other), move
                        block.rows, block.cols = rows, cols
                        stream: _Stream = cast(_Stream, streams.get(order))
                        if stream is None:
                            stream = streams[order] = _Stream.__new__(_Stream)
                            stream.order, stream.sender, stream.peers = order, sender, peers
                            stream.blocks = []
                        stream.blocks.append(block)

    def outgoing(self) -> Iterator[Message]:
        return _Messages(self.sends, self.chunk_bytes) if self.sends else iter(())

    def incoming(self) -> Iterator[Message]:
        return _Messages(self.receives, self.chunk_bytes) if self.receives else iter(())


@cfunc
def _size(runs: bytes) -> Index:
    return cast(cython.p_Py_ssize_t, cast(cython.p_char, runs))[len(runs) // 8 - 1]


@cfunc
def _lend(move: Move, cell: Cell, other: Cell, rows: bytes, cols: bytes) -> bint:
    """Make the target's cell a view of the source's, if a block is all of it and unbroken."""
    down, across = as_slice(rows, SOURCE), as_slice(cols, SOURCE)
    if down is None or across is None:
        return False
    if (_size(rows), _size(cols)) != move.target.layout.cell_shape(other):
        return False
    move.targets[other] = move.sources[cell][down, across]
    return True


@cython.final
@cython.no_gc
@cclass
class _Messages:
    """One message from each stream in turn."""

    streams: list
    unfinished: list
    at: Index
    chunk_bytes: Index

    def __init__(self, streams: dict, chunk_bytes: Index) -> None:
        self.streams, self.unfinished, self.chunk_bytes = list(streams.values()), [], chunk_bytes
        if len(self.streams) > 1:
            self.streams.sort(key=_by_order)
        stream: _Stream
        for stream in self.streams:
            if len(stream.blocks) > 1:
                stream.blocks.sort(key=_by_place)

    def __iter__(self) -> _Messages:
        return self

    def __next__(self) -> Message:
        if self.at == len(self.streams):
            if not self.unfinished:
                raise StopIteration
            self.streams, self.unfinished, self.at = self.unfinished, [], 0
        stream: _Stream = self.streams[self.at]
        message = stream.next_message(self.chunk_bytes)
        self.at += 1
        if stream.block < len(stream.blocks):
            self.unfinished.append(stream)
        return message
