"""Layouts are plain values: none of this needs a second rank."""

import gc
import pickle
import sys

import numpy as np
import pytest

import commla
from commla import block_cyclic, blocked

from .support import KINDS, make_layout, owners


@pytest.mark.parametrize("source", [(0, 0), (1, 2)])
@pytest.mark.parametrize("block", [(1, 1), (4, 3), (50, 50)])
@pytest.mark.parametrize(
    ("keywords", "table"),
    [
        ({}, [[0, 1, 2], [3, 4, 5]]),
        ({"order": "col"}, [[0, 2, 4], [1, 3, 5]]),
        ({"ranks": [[7, 0, 3], [1, 6, 2]]}, [[7, 0, 3], [1, 6, 2]]),
    ],
)
def test_block_cyclic_is_scalapacks_layout(source, block, keywords, table):
    layout = block_cyclic((23, 17), block, (2, 3), source=source, **keywords)
    i, j = np.ogrid[:23, :17]
    expected = np.array(table)[(i // block[0] + source[0]) % 2, (j // block[1] + source[1]) % 3]
    assert layout.shape == (23, 17)
    assert owners(layout, 8).tolist() == expected.tolist()
    assert [[layout.owner(i, j) for j in range(17)] for i in range(23)] == expected.tolist()
    for rank in np.unique(expected).tolist():
        mine = expected == rank
        assert layout.local_shape(rank) == (mine.any(axis=1).sum(), mine.any(axis=0).sum())


def test_a_rank_outside_the_grid_owns_nothing():
    layout = block_cyclic((9, 9), 2, (1, 2), ranks=[[0, 2]])
    assert layout.pieces(1) == layout.pieces(3) == []
    assert layout.local_shape(1) == (0, 0)


def test_pieces_follow_the_owner_table():
    layout = blocked([0, 2, 5], [0, 1, 4], [[0, 1], [1, 1]])
    pieces = [(rows.tolist(), cols.tolist()) for rows, cols in layout.pieces(1)]
    assert pieces == [([0, 1], [1, 2, 3]), ([2, 3, 4], [0]), ([2, 3, 4], [1, 2, 3])]
    assert (layout.shape, layout.local_shape(0), layout.owner(1, 0)) == ((5, 4), (2, 1), 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(0, 0), (0, 4), (1, 1), (29, 31)])
def test_every_entry_has_one_owner(kind, shape):
    layout = make_layout(kind, shape, size=6)
    count = np.zeros(shape, int)
    for rank in range(6):
        for piece in layout.pieces(rank):
            count[np.ix_(*piece)] += 1
    assert (count == 1).all()


def test_layouts_compare_by_value():
    layout = block_cyclic((20, 30), 4, (2, 3))
    twins = [
        block_cyclic((20, 30), (4, 4), (2, 3), ranks=np.arange(6).reshape(2, 3)),
        pickle.loads(pickle.dumps(layout)),
    ]
    others = [
        block_cyclic((20, 31), 4, (2, 3)),
        block_cyclic((20, 30), 5, (2, 3)),
        block_cyclic((20, 30), 4, (3, 2)),
        block_cyclic((20, 30), 4, (2, 3), source=(0, 1)),
    ]
    assert all(twin == layout and hash(twin) == hash(layout) for twin in twins)
    assert all(other != layout for other in others)


def test_extents_beyond_32_bits():
    layout = block_cyclic((2**33, 2**33), 2**31, (2, 2))
    assert layout.local_shape(3) == (2**32, 2**32)
    assert layout.owner(2**33 - 1, 0) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"shape": (-1, 4)},
        {"shape": (4, 4, 4)},
        {"shape": (4.5, 4)},
        {"block": 0},
        {"block": (2, -1)},
        {"block": 1.5},
        {"grid": (0, 2)},
        {"grid": (2, 2, 2)},
        {"source": (2, 0)},
        {"order": "diagonal"},
        {"ranks": [[0, 1, 2]]},
        {"ranks": [[0, 1], [2, -3]]},
    ],
    ids=str,
)
def test_block_cyclic_refuses(change):
    with pytest.raises((ValueError, TypeError)):
        block_cyclic(**{"shape": (4, 4), "block": 2, "grid": (2, 2)} | change)


@pytest.mark.parametrize(
    ("row_splits", "table"),
    [
        ([1, 4], [[0]]),
        ([0, 3, 2], [[0], [1]]),
        ([0, 1.5, 4], [[0], [1]]),
        ([], [[0]]),
        ([0, 2, 4], [[0, 1]]),
        ([0, 4], [[-1]]),
        ([0, 4], [[0.5]]),
    ],
    ids=str,
)
def test_blocked_refuses(row_splits, table):
    with pytest.raises((ValueError, TypeError)):
        blocked(row_splits, [0, 4], table)


def test_transposing_again_and_again_keeps_nothing():
    layout = commla.block_cyclic((9, 9), 2, (2, 3))
    assert layout.T.T.owners is layout.owners


def test_a_prediction_keeps_nothing():
    def objects():
        for n in range(2000, 2020):
            commla.predict("lu", (n, n), ranks=4)
        gc.collect()
        return sys.getallocatedblocks()

    before = objects()
    assert objects() < before + 1000
