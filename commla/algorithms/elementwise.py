"""Elementwise functions of matrices in any mix of layouts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from commla.algorithms.planning import slab_bytes, slabs
from commla.layout.axis import Axis
from commla.layout.layout import Layout, Owners
from commla.runtime.tasks import finish
from commla.transfer.moves import fetch
from commla.transfer.view import MatrixView


def apply(function: Callable[..., Any], operands: Sequence[Any], out: MatrixView) -> None:
    """`function(*operands, out=out)`, for scalars and for matrices that broadcast to out."""
    if function is np.negative and getattr(operands[0], "dtype", out.dtype).kind == "f":
        # Before NumPy 2.6 it misreads an array of some strides, if out has a stride too.
        function, operands = np.multiply, [operands[0], -1]
    if out.backend.walks_by_rows and not out.row_major:
        operands, out = [x.T if isinstance(x, MatrixView) else x for x in operands], out.T
    matrices = [x for x in operands if isinstance(x, MatrixView)]
    in_place = all(M.layout == out.layout and not M.conj for M in matrices if M.shape == out.shape)
    # An operand may be fetched and then conjugated, and be twice as wide as out.
    nbytes = slab_bytes(out, copies=4 * len(operands))
    spans = sum(max(axis.sizes) for axis in (out.layout.rows, out.layout.cols))
    in_place &= all(M.shape == out.shape for M in matrices) or spans * out.dtype.itemsize <= nbytes
    for slab in [np.s_[:, :]] if in_place else slabs(out, nbytes):
        target = out[slab]
        fetched = iter(finish(fetch(*(_beside(M, out, slab) for M in matrices))))
        local = [next(fetched) if isinstance(x, MatrixView) else x for x in operands]
        for cell, array in target.cells.items():
            with np.errstate(all="ignore"):  # a warning that is an error would stop one rank alone
                function(*(_values(x, cell) for x in local), out=array)
            if out.conj:
                np.conjugate(array, out=array)
        del fetched, local


def _beside(M: MatrixView, out: MatrixView, slab: tuple[slice, slice]) -> tuple[MatrixView, Layout]:
    """An operand's part in a slab of out, and the layout that puts it beside out's cells.

    A single row or column is copied along the grid, and never stretched.
    """
    layout, key = out[slab].layout, list(slab)
    if M.shape == out.shape:
        return M[slab], layout
    axes, ranks = [layout.rows, layout.cols], layout.owners.table
    for side in (0, 1):
        if M.shape[side] != out.shape[side]:
            key[side], axes[side] = slice(None), Axis.even(1, 1)
            ranks = np.concatenate(np.split(ranks, ranks.shape[side], side), axis=2)
    if len(holders := np.unique(ranks)) < ranks.size:  # no cell may name a rank twice
        ranks = np.tile(holders, (*ranks.shape[:2], 1))
    return M[key[0], key[1]], Layout(axes[0], axes[1], Owners(ranks))


def _values(operand: Any, cell: tuple[int, int]) -> Any:
    if not isinstance(operand, MatrixView):
        return operand
    rows, cols = operand.layout.grid
    array = operand.cells[cell[0] % rows, cell[1] % cols]
    return array.conj() if operand.conj else array
