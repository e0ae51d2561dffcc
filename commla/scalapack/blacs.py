"""Process grids in the style of BLACS, each known by an integer context."""

import operator
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from commla.checks import Call, require_unmasked
from commla.layout.constructors import block_cyclic, integers
from commla.runtime.mpi import MPI, Comm

OUTSIDE = -1
"""The context on a rank that is not in the grid."""


class ProcessGrid(NamedTuple):
    comm: Comm  # the grid's ranks alone, numbered row by row
    shape: tuple[int, int]
    place: tuple[int, int]  # this rank's row and column


_grids: dict[int, ProcessGrid] = {}
_contexts = count()


def grid_of(ictxt: int) -> ProcessGrid | None:
    """None on a rank outside the grid."""
    if ictxt != OUTSIDE and ictxt not in _grids:
        raise ValueError(f"context {ictxt} was not made by blacs_gridinit, or has been freed")
    return _grids.get(ictxt)


def blacs_gridinit(order: str, nprow: int, npcol: int, comm: Comm | None = None) -> int:
    """A grid of the first ranks of `comm`, in "R"ow or "C"olumn order; -1 on the other ranks."""
    with Call("blacs_gridinit", comm=comm):
        shape = integers("nprow and npcol", (nprow, npcol), 2, least=1)
        if (letter := str(order)[:1].upper()) not in ("R", "C"):
            raise ValueError(f"order must be 'R' or 'C', got {order!r}")
        ranks = np.arange(nprow * npcol).reshape(shape, order="C" if letter == "R" else "F")
    return blacs_gridmap(ranks, comm)


def blacs_gridmap(usermap: ArrayLike, comm: Comm | None = None) -> int:
    """The grid with rank `usermap[i][j]` of `comm` in row i and column j; -1 on the other ranks."""
    with Call("blacs_gridmap", comm=comm) as call:
        require_unmasked("usermap", usermap)
        rows, cols = integers("the shape of usermap", np.shape(usermap), 2, least=1)
        layout = call.layout(block_cyclic((rows, cols), 1, (rows, cols), ranks=usermap))
    place = layout.only_cell(call.context.rank)
    if place is None:
        call.context.comm.Split(MPI.UNDEFINED)
        return OUTSIDE
    members = MPI.Intracomm(call.context.comm.Split(0, place[0] * cols + place[1]))
    _grids[ictxt := next(_contexts)] = ProcessGrid(members, (rows, cols), place)
    return ictxt


def blacs_gridinfo(ictxt: int) -> tuple[int, int, int, int]:
    """`nprow, npcol, myrow, mycol`; all are -1 on a rank outside the grid."""
    grid = _grids.get(operator.index(ictxt))
    return (-1, -1, -1, -1) if grid is None else (*grid.shape, *grid.place)


def blacs_gridexit(ictxt: int) -> None:
    """Free a grid, and the buffers that commla keeps for it."""
    if grid := grid_of(ictxt):
        del _grids[ictxt]
        grid.comm.Free()
