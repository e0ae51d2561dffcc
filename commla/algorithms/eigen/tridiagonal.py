"""The second stage: Q^H B Q is real and tridiagonal, for the band matrix B.

One rank chases the bulges. It deals out their reflectors, a group of sweeps at a time.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commla.backend import HOST, Array, blas
from commla.backend.bulges import Band
from commla.layout.axis import cut_up
from commla.layout.layout import whole
from commla.runtime.profile import phase
from commla.runtime.progress import tracked
from commla.runtime.tasks import Work, finish, look_ahead, perform
from commla.transfer.moves import fetch, pipeline
from commla.transfer.view import MatrixView, moved


class Sweeps(NamedTuple):
    """The reflectors that cleared some columns, step by step, each above its column of T."""

    columns: slice
    V: MatrixView


@phase("to tridiagonal")
def chase_bulges(
    blocks: MatrixView, group: int, keep: bool
) -> tuple[NDArray[Any], NDArray[Any], list[Sweeps]]:
    """From `reduce_to_band`'s result: the tridiagonal's two vectors, and perhaps the reflectors."""
    blocks = moved(blocks, HOST.device)
    context, b, n = blocks.context, blocks.shape[0] // 2, blocks.shape[1]
    (gathered,) = finish(fetch((blocks, whole(blocks.shape, (0,)))))
    array = np.zeros((2 * b, n if gathered.cells else 0), blocks.dtype, "F")
    for shift in range(b if gathered.cells else 0):
        array[: b + 1, shift::b] = gathered.local[shift : shift + b + 1, shift::b]
    del gathered
    band, kept = Band(array), []
    for number, columns in enumerate(tracked(cut_up(0, n - 1, group), "eigh: chase", context.rank)):
        count, cells = columns.stop - columns.start, {}
        if array.size:
            cells[0, 0] = band.chase(columns.start, count).reshape(-1, b).T
        if keep:
            shape = b, -(-(n - 1 - columns.start) // b) * count
            V, keeper = blocks.holding(whole(shape, (0,)), cells), (number % context.size,)
            (V,) = finish(fetch((V, whole(shape, keeper))))
            cells = {cell: _with_factors(reflectors, count) for cell, reflectors in V.cells.items()}
            kept.append(Sweeps(columns, V.holding(whole((b + count, shape[1]), keeper), cells)))
    diagonals = np.array(array[:2].real, np.float64, order="C") if array.size else np.empty((2, n))
    finish(context.broadcast(diagonals, 0))
    return diagonals[0], diagonals[1, :-1], kept


@phase("from tridiagonal")
def apply_sweeps(groups: list[Sweeps], Z: MatrixView) -> None:
    """Z = Q Z, where each rank has whole columns of Z. It uses up the groups."""
    takers, backend = tuple(Z.layout.ranks[0].tolist()), Z.backend

    async def last_group() -> Sweeps:
        columns, V = groups.pop()
        return Sweeps(columns, *await fetch((V, whole(V.shape, takers)), background=True))

    def reflect(sweeps: Sweeps) -> Work:
        """A group's reflectors of one step make a block, and the blocks act from the top down."""
        if not Z.cells:
            return
        z, count = Z.local[sweeps.columns.start + 1 :], sweeps.columns.stop - sweeps.columns.start
        V, VT = map(backend.from_host, _blocks(sweeps.V.local, count))
        b, height = sweeps.V.shape[0] - count, len(V)
        W = Z.panel(count, z.shape[1])
        for step, top in enumerate(range(0, len(z), b)):
            rows, these = z[top : top + height], slice(step * count, (step + 1) * count)
            # Z -= V T V^H Z
            yield partial(backend.gemm, V[: len(rows), these].T, rows, W, 1, 0, True)
            yield partial(backend.gemm, VT[: len(rows), these], W, rows, -1, 1)

    with pipeline(Z.context):
        held = finish(last_group())
        for _ in tracked(range(len(groups)), "eigh: back to the band", Z.context.rank):
            held = look_ahead(last_group(), reflect(held))
        perform(reflect(held))


def _staggered(reflectors: Array, count: int) -> Array:
    """Side by side, the V of each step, in which each sweep starts a row below the last."""
    b = len(reflectors)
    V = np.zeros((b + count - 1, reflectors.shape[1]), reflectors.dtype, "F")
    for sweep in range(count):
        V[sweep : sweep + b, sweep::count] = reflectors[:, sweep::count]
        V[sweep, sweep::count] = 1
    return V


def _with_factors(reflectors: Array, count: int) -> Array:
    """Put the T of each step's block reflector I - V T V^H below its reflectors."""
    both = np.zeros((len(reflectors) + count, reflectors.shape[1]), reflectors.dtype, "F")
    both[:-count], taus, V = reflectors, reflectors[0].copy(), _staggered(reflectors, count)
    for step in cut_up(0, V.shape[1], count):
        T = both[-count:, step]
        blas.call("larft", V.dtype, b"F", b"C", len(V), count, V[:, step], taus[step], T)
    return both


def _blocks(both: Array, count: int) -> tuple[Array, Array]:
    """V and V T."""
    V = _staggered(both[:-count], count)
    VT = np.empty_like(V)
    for step in cut_up(0, V.shape[1], count):
        HOST.gemm(V[:, step], both[-count:, step], VT[:, step], 1, 0)
    return V, VT
