"""The matrices behind a transfer's messages: packing, unpacking and copying their boxes."""

from collections.abc import Sequence
from typing import NamedTuple

from commla.backend import Array
from commla.backend.base import Region
from commla.comm.shards import Shards
from commla.plan.messages import Box, Leg, Message


class Move(NamedTuple):
    """target = alpha source + beta target. A source in partial sums needs beta = 1.

    A target in partial sums must start as zeros, since only one of its terms is written.
    """

    source: Shards
    target: Shards
    alpha: complex = 1
    beta: complex = 0

    @property
    def leg(self) -> Leg:
        source, target = self.source, self.target
        assert self.beta == 1 or not source.layout.owners.partial
        itemsize, transposing = source.dtype.itemsize, source.row_major != target.row_major
        return Leg(source.layout, target.layout, itemsize, source.row_major, transposing, False)


class Cargo:
    def __init__(self, moves: Sequence[Move]) -> None:
        self.moves = moves
        self.backend = moves[0].source.backend

    def source_bytes(self, message: Message) -> Array | None:
        """The message's bytes inside its source, if they lie there just as they travel."""
        return self._flat(message, self._source(message.boxes[0]))

    def target_bytes(self, message: Message) -> Array | None:
        """Where the message can land in its target, if it needs no unpacking."""
        source, target, alpha, beta = self.moves[message.boxes[0].leg]
        plain = (alpha, beta, source.dtype, source.conj) == (1, 0, target.dtype, target.conj)
        return self._flat(message, self._target(message.boxes[0])) if plain else None

    def packed_bytes(self, message: Message) -> Array:
        """The message's bytes, where they lie or in new memory."""
        if (payload := self.source_bytes(message)) is None:
            self.pack(message, payload := self.backend.buffer(message.nbytes))
        return payload

    def pack(self, message: Message, buffer: Array) -> None:
        self.backend.combine(
            [
                (box.leg, self._source(box), self._packed(box, buffer), 1, 0, False)
                for box in message.boxes
            ]
        )

    def unpack(self, message: Message, buffer: Array | None) -> None:
        """Without a buffer, this is a local copy."""
        copies, region = [], self.backend.region
        for box in message.boxes:
            leg, source_cell, target_cell, rows, cols, _ = box
            source, target, alpha, beta = self.moves[leg]
            if target.conj:
                alpha, beta = alpha.conjugate(), beta.conjugate()
            if buffer is None:
                values = region(source.cells[source_cell], rows.source, cols.source)
            else:
                values = self._packed(box, buffer)
            into = region(target.cells[target_cell], rows.target, cols.target)
            copies.append((leg, values, into, alpha, beta, source.conj != target.conj))
        self.backend.combine(copies)

    def _flat(self, message: Message, region: Region) -> Array | None:
        if len(message.boxes) > 1 or region[1] is not None:
            return None
        return self.backend.flat(region[0], self.moves[message.boxes[0].leg].source.row_major)

    def _source(self, box: Box) -> Region:
        array = self.moves[box.leg].source.cells[box.source]
        return self.backend.region(array, box.rows.source, box.cols.source)

    def _target(self, box: Box) -> Region:
        array = self.moves[box.leg].target.cells[box.target]
        return self.backend.region(array, box.rows.target, box.cols.target)

    def _packed(self, box: Box, buffer: Array) -> Region:
        source = self.moves[box.leg].source
        shapes = box.rows.shape, box.cols.shape
        return self.backend.packed(
            buffer, box.offset, source.dtype, *shapes, source.row_major
        ), None
