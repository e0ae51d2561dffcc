"""commla's own API, in place in the caller's arrays."""

from functools import partial
from typing import Any

from mpi4py import MPI

import commla
from benchmarks.libraries.base import Call
from benchmarks.operands import Operands, Part
from benchmarks.probes import Matrix


def prepare(operands: Operands, comm: MPI.Comm | None = None) -> Call:
    matrices = [_wrapped(part, comm) for part in operands.parts]
    return Call(partial(operands.operation.native, operands.problem, *matrices), _for_check)


def _wrapped(part: Part, comm: MPI.Comm | None) -> commla.DistMatrix:
    layout = commla.block_cyclic(part.whole_shape, part.layout.block, part.layout.grid)
    whole, (top, left) = commla.from_local(part.storage, layout, comm=comm), part.corner
    return whole[top:, left:] if top or left else whole


def _for_check(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_for_check, result))
    if isinstance(result, commla.DistMatrix):
        return Matrix(result.shape, result.dtype, result.blocks(), MPI.COMM_WORLD)
    return result
