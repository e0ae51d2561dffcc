"""Elementwise functions of matrices in any mix of layouts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from commla.algorithms.slabs import slab_bytes, slabs
from commla.comm.shards import Shards
from commla.comm.tasks import finish
from commla.comm.transfer import fetch


def apply(
    function: Callable[..., Any], operands: Sequence[Any], out: Shards, reserved: int
) -> None:
    """`function(*operands, out=out)`, for operands that are scalars or matrices of out's shape."""
    matrices = [x for x in operands if isinstance(x, Shards)]
    in_place = all(M.layout == out.layout and not M.conj for M in matrices)
    # An operand may be fetched and then conjugated, and be twice as wide as out.
    nbytes = slab_bytes(out, reserved, copies=4 * len(operands))
    for slab in [np.s_[:, :]] if in_place else slabs(out, nbytes):
        target = out[slab]
        fetched = iter(finish(fetch(*((M[slab], target.layout) for M in matrices))))
        local = [next(fetched) if isinstance(x, Shards) else x for x in operands]
        for cell, array in target.cells.items():
            with np.errstate(all="ignore"):  # a warning that is an error would stop one rank alone
                function(*(_values(x, cell) for x in local), out=array)
            if out.conj:
                np.conjugate(array, out=array)
        del fetched, local


def _values(operand: Any, cell: tuple[int, int]) -> Any:
    if not isinstance(operand, Shards):
        return operand
    return operand.cells[cell].conj() if operand.conj else operand.cells[cell]
