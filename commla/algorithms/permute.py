"""Permuting the rows of a matrix, in place or into another."""

from commla.algorithms.slabs import column_slabs, slab_bytes
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import Move, transfer
from commla.layout.axis import Indices


def permute_rows(source: Shards, order: Indices, target: Shards) -> None:
    """target = source[order]. The two share no memory, or are the same matrix."""
    if target.layout.rows.count == 1:  # every rank has whole columns
        if target is not source:
            finish(transfer(Move(source, target)))
        for array in target.cells.values():
            target.backend.permute_rows(array, order)
        return
    # A column depends on no other, so a copy of a few at a time suffices.
    for cols in column_slabs(source, slab_bytes(source)):
        finish(transfer(Move(source[:, cols].copy().take_rows(order), target[:, cols])))
