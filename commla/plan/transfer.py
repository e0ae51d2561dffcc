"""One rank's part in a transfer between layouts: the messages it sends and receives."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby, islice
from operator import itemgetter

import numpy as np

from commla.layout.memo import memoized, store
from commla.layout.overlap import overlap
from commla.layout.owners import Cell
from commla.layout.strand import Strand
from commla.layout.topology import Topology
from commla.plan.messages import Leg, Message, Share, loads
from commla.plan.routes import route

MESSAGE_BYTES = 1024  # that a planned message takes in memory

Route = tuple[int, tuple[tuple[int, int], ...]]
"""An origin, and each receiver after its sender. A local copy has none."""


class TransferPlan:
    """`rank`'s part in moving all legs at once, in messages of at most `chunk_bytes`."""

    def __init__(
        self, legs: tuple[Leg, ...], rank: int, topology: Topology, chunk_bytes: int
    ) -> None:
        self._legs, self._rank, self._chunk_bytes = legs, rank, chunk_bytes
        self._ranks = topology.ranks
        self._cargo: dict[Route, list[Share]] = defaultdict(list)
        self.views: list[dict[Cell, tuple[Cell, slice, slice]]] = [{} for _ in legs]
        """By leg: the target cells that are borrowed from a local source cell."""
        for number, leg in enumerate(legs):
            for share, path in _routed_shares(number, leg, rank, topology):
                if not path[1] and (view := _view(leg, share.target, share.rows, share.cols)):
                    self.views[number][share.target] = share.source, *view
                else:
                    self._cargo[path].append(share)
        self.is_idle = not self._cargo

        # A short list of messages is kept. A long one would outgrow the buffers that it saves.
        most = store.capacity // 16 // MESSAGE_BYTES
        queues = [list(islice(self._stream(outgoing), most + 1)) for outgoing in (False, True)]
        self._kept = [queue if len(queue) <= most else None for queue in queues]
        boxes = sum(len(message.boxes) for queue in self._kept for message in queue or ())
        self.nbytes = MESSAGE_BYTES * (boxes + sum(map(len, self._cargo.values())))

    @cached_property
    def largest_bytes(self) -> int:
        """Of a source cell on any rank."""
        return max(leg.source.largest_cell * leg.itemsize for leg in self._legs)

    def messages(self, *, outgoing: bool) -> Iterable[Message]:
        """Local copies count as incoming, which fixes their place in a sum."""
        kept = self._kept[outgoing]
        return self._stream(outgoing) if kept is None else kept

    def _stream(self, outgoing: bool) -> Iterator[Message]:
        paths = [p for p in self._cargo if (p[0] == self._rank and bool(p[1])) == outgoing]
        return iter(heapq.merge(*map(self._along, paths), key=itemgetter(0)))

    def _along(self, path: Route) -> Iterator[Message]:
        origin, hops = path
        # Ranks start with different partners, so that no receiver is everyone's first.
        shift = (hops[0][1] - origin) % self._ranks if hops else 0
        sender = next((sender for sender, receiver in hops if receiver == self._rank), origin)
        peers = tuple(receiver for sender, receiver in hops if sender == self._rank)
        for turn, load in enumerate(loads(self._cargo[path], self._legs, self._chunk_bytes)):
            yield Message((turn, shift, path), origin, sender, peers, *load)


@memoized(lambda plan: plan.nbytes)
def plan_transfer(
    legs: tuple[Leg, ...], rank: int, topology: Topology, chunk_bytes: int
) -> TransferPlan:
    return TransferPlan(legs, rank, topology, chunk_bytes)


def _routed_shares(
    number: int, leg: Leg, rank: int, topology: Topology
) -> Iterator[tuple[Share, Route]]:
    """The shares that `rank` handles, in an order that is the same for all ranks on a route."""
    source, target = leg.source, leg.target
    sources, targets = source.owners.cells(rank), target.owners.cells(rank)
    if not (sources or targets) or not target.owners.depth:
        return
    rows, cols = overlap(source.rows, target.rows), overlap(source.cols, target.cols)
    meetings = sorted(
        {
            (i, j, p, q, row_pair, col_pair)
            for i, j in sources
            for p, row_pair in rows.by_source.get(i, ())
            for q, col_pair in cols.by_source.get(j, ())
        }
        | {
            (i, j, p, q, row_pair, col_pair)
            for p, q in targets
            for i, row_pair in rows.by_target.get(p, ())
            for j, col_pair in cols.by_target.get(q, ())
        }
    )
    if not meetings:
        return
    source_cells = np.array([i * source.cols.count + j for i, j, *_ in meetings])
    target_cells = np.array([p * target.cols.count + q for _, _, p, q, *_ in meetings])
    hops = route(source.owners, target.owners, source_cells, target_cells, topology)
    for (meeting, origin), group in groupby(sorted(np.array(hops).T.tolist()), itemgetter(0, 1)):
        pairs = [(sender, receiver) for _, _, sender, receiver in group]
        remote = tuple(pair for pair in pairs if pair[1] != origin)
        paths: list[Route] = [(origin, ())] if origin == rank and len(remote) < len(pairs) else []
        paths += [(origin, remote)] if any(rank in hop for hop in remote) else []
        i, j, p, q, row_pair, col_pair = meetings[meeting]
        for path in paths:
            yield (
                Share(number, (i, j), (p, q), rows.strands(row_pair), cols.strands(col_pair)),
                path,
            )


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
