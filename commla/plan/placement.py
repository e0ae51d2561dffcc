"""Which rank takes which place in a grid."""

from collections.abc import Callable, Iterator

import numpy as np

from commla.layout.grid import Grid, GridShape, numbered
from commla.layout.layout import Layout
from commla.layout.topology import Topology
from commla.plan.relabel import best_labels, meetings, shared_entries

MAX_MEETINGS = 1 << 17  # where that many cells meet, no rank holds much of any place's data
MAX_RANKS = 2048  # beyond which an exact assignment for every candidate takes too long


def placements(
    shape: GridShape,
    transfers: Callable[[Grid], list[tuple[Layout, Layout]]],
    weights: tuple[float, float, float],
    topology: Topology,
) -> Iterator[Grid]:
    """The grids worth costing: one that finds most of its data nearby, and one made for nodes.

    `transfers` gives a grid's pairs of a caller's and a working layout. `weights` says how much
    data is shared along each side of the grid.
    """
    grid = numbered(shape)
    pairs = [pair for pair in transfers(grid) if meetings(*pair) <= MAX_MEETINGS]
    if pairs and topology.ranks <= MAX_RANKS:
        grid = Grid(best_labels(shared_entries(pairs, topology.ranks), topology)[grid.ranks])
    yield grid
    if not topology.is_flat:
        yield _in_bricks(shape, weights, topology)


def _in_bricks(shape: GridShape, weights: tuple[float, float, float], topology: Topology) -> Grid:
    """Each node, rack and so on gets a brick of the grid, longest where the most is shared.

    What is shared along a side crosses the network once for each brick along that side.
    """
    places = np.indices(shape).reshape(3, -1)
    brick, keys = np.ones(3, np.int64), []
    for groups in topology.groups:
        size = np.bincount(groups).max()
        while options := [
            (weights[side] * shape[side] / brick[side], -factor, side)
            for side in range(3)
            for factor in _least_factor(
                int(np.gcd(size // brick.prod(), shape[side] // brick[side]))
            )
        ]:
            _, factor, side = max(options)
            brick[side] *= -factor
        keys.append(np.ravel_multi_index(tuple(places // brick[:, None]), shape))
    ranks = np.empty(places.shape[1], np.int64)
    ranks[np.lexsort(keys)] = np.lexsort(topology.groups)[: len(ranks)]
    return Grid(ranks.reshape(shape))


def _least_factor(number: int) -> list[int]:
    """Its smallest prime factor; none for 1."""
    return [factor for factor in range(2, number + 1) if number % factor == 0][:1]
