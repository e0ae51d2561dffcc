"""Collectives on NumPy and CuPy arrays, which know how the ranks are grouped.

Each takes `comm=` (the world by default), `out=` (which may be `x`), and an `algorithm`:
"ring", "tree", "shared", "hierarchical", "mpi", or "auto" to choose by size and topology.
Reductions take `op="sum"`, "max" or "min". Every rank gets the same bits.
"""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from commla.backend import Array
from commla.collectives.call import CollectiveCall, even_bounds
from commla.comm import settings, vectors
from commla.comm.context import Context
from commla.comm.mpi import Comm

__all__ = ["allgather", "allreduce", "bcast", "reduce", "reduce_scatter"]

MAX_REMEMBERED = 64


def allreduce(
    x: Array,
    *,
    out: Array | None = None,
    op: str = "sum",
    comm: Comm | None = None,
    algorithm: str = "auto",
) -> Array:
    """The elementwise sum, maximum or minimum of all ranks' arrays, on every rank."""
    key = None
    if _is_plain(x) and (out is None or (_is_plain(out) and _fits(x, out))):
        # A small all-reduce in a loop cannot afford more than to confirm an earlier agreement.
        context, key = (
            Context.of(comm),
            (x.shape, x.dtype, str(op), str(algorithm), settings.current()),
        )
        if known := context.agreed.get(key):
            call, job = known
            call.confirm()
            out = np.empty_like(x) if out is None else out
            vectors.run_mpi(context, job, op, x, out)
            return out
    with CollectiveCall("allreduce", comm, algorithm, op) as call:
        call.take(x)
        call.allocate(call.shape, out)
    result = call.run()
    if key and call.job.algorithm == "mpi" and call.context.size > 1:
        if len(call.context.agreed) >= MAX_REMEMBERED:
            call.context.agreed.clear()
        call.context.agreed[key] = call.forget_arrays(), call.job
    return result


def reduce(
    x: Array,
    *,
    root: int = 0,
    out: Array | None = None,
    op: str = "sum",
    comm: Comm | None = None,
    algorithm: str = "auto",
) -> Array | None:
    """As `allreduce`, on the root alone; the other ranks get None."""
    with CollectiveCall("reduce", comm, algorithm, op) as call:
        is_root = call.root(root) == call.context.rank
        call.take(x)
        call.allocate(call.shape, out if is_root else None)
    result = call.run(root)
    return result if is_root else None


def reduce_scatter(
    x: Array,
    *,
    out: Array | None = None,
    op: str = "sum",
    comm: Comm | None = None,
    algorithm: str = "auto",
) -> Array:
    """As `allreduce`, but rank `i` gets only `numpy.array_split(result, ranks)[i]`."""
    with CollectiveCall("reduce_scatter", comm, algorithm, op) as call:
        call.take(x)
        if not call.shape:
            raise ValueError("reduce_scatter needs an array with an axis to split")
        rank, rows = call.context.rank, even_bounds(call.shape[0], call.context.size)
        share = call.array_for((rows[rank + 1] - rows[rank], *call.shape[1:]), out)
        call.allocate(call.shape, None)
    share[...] = call.run(row_bounds=rows)[rows[rank] : rows[rank + 1]]
    return share


def allgather(
    x: Array, *, out: Array | None = None, comm: Comm | None = None, algorithm: str = "auto"
) -> Array:
    """All ranks' arrays joined along the first axis, in which they may differ; on every rank."""
    with CollectiveCall("allgather", comm, algorithm) as call:
        mine = call.as_array(x)
        mine = mine if mine.ndim else mine[None]
        call.describe(mine.shape[1:], mine.dtype)
    rank, rows = call.context.rank, [0, *accumulate(call.context.from_all(len(mine)))]
    with call:
        call.allocate((rows[-1], *mine.shape[1:]), out)
        call.work[rows[rank] : rows[rank + 1]] = mine
    return call.run(row_bounds=rows)


def bcast(
    x: Array | None,
    *,
    root: int = 0,
    out: Array | None = None,
    comm: Comm | None = None,
    algorithm: str = "auto",
) -> Array:
    """The root's array, on every rank. The other ranks may pass None."""
    with CollectiveCall("bcast", comm, algorithm) as call:
        array = call.as_array(x) if call.root(root) == call.context.rank else None
    description = array is not None and (array.shape, array.dtype, call.backend.device)
    shape, dtype, device = call.context.from_root(description or None, root)
    with call:
        _, call.backend = call.place_on(device)
        call.describe(shape, dtype)
        call.allocate(shape, out)
        if array is not None:
            call.work[...] = array
    return call.run(root)


def _is_plain(x: object) -> bool:
    return type(x) is np.ndarray and x.flags.c_contiguous and x.dtype.isnative


def _fits(x: Array, out: Array) -> bool:
    apart = out is x or not np.may_share_memory(x, out)
    return apart and out.shape == x.shape and out.dtype == x.dtype and out.flags.writeable
