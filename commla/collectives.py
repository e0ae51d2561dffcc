"""Collectives on NumPy and CuPy arrays, which know how the ranks are grouped.

Each takes `comm=` (the world by default), `out=` (which may be `x`), and an `algorithm`:
"ring", "tree", "shared", "hierarchical", "mpi", or "auto" to choose by size and topology.
Reductions take `op="sum"`, "max" or "min". Every rank gets the same bits.
"""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

import numpy as np

from commla.backend import Array, backend_of
from commla.checks import Call, require_unmasked
from commla.layout.axis import Axis
from commla.runtime.context import Context
from commla.runtime.mpi import Comm
from commla.runtime.options import current_options
from commla.transfer import collectives as vectors
from commla.transfer.collective_steps import ALGORITHMS, Collective, automatic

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
            (x.shape, x.dtype, str(op), str(algorithm), current_options()),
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


MAX_MPI_COUNT = 2**31 - 1


class CollectiveCall(Call):
    is_counted = False  # while one rank makes this call, another may `confirm` an earlier one

    def __init__(self, name: str, comm: Comm | None, algorithm: str, op: str = "sum") -> None:
        super().__init__(name, comm=comm)
        self.algorithm, self.op = algorithm, op
        self.x: Array = None
        self.depends_on(algorithm=algorithm, op=op)

    def __enter__(self) -> CollectiveCall:
        super().__enter__()
        return self

    def as_array(self, x: object) -> Array:
        require_unmasked("x", x)
        self.backend = backend_of(x)
        array = self.backend.asarray(x)
        if array.dtype.kind not in "biufc":
            raise TypeError(f"{self.name} takes an array of numbers, got {array.dtype}")
        return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)

    def describe(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if self.algorithm not in ("auto", "mpi", *ALGORITHMS):
            names = ", ".join(map(repr, ("auto", "mpi", *ALGORITHMS)))
            raise ValueError(f"algorithm must be one of {names}, got {self.algorithm!r}")
        self.shape, self.dtype = shape, dtype
        self.depends_on(shape=shape, dtype=dtype, device=self.backend.device)

    def take(self, x: object) -> None:
        """The terms of a reduction."""
        self.x = self.as_array(x)
        self.describe(self.x.shape, self.x.dtype)
        if self.op not in tuple(vectors.UFUNCS):
            raise ValueError(f"op must be 'sum', 'max' or 'min', got {self.op!r}")
        if self.dtype.kind == ("b" if self.op == "sum" else "c"):
            raise TypeError(f"{self.op} is not defined for {self.dtype}")

    def array_for(self, shape: tuple[int, ...], out: Any) -> Array:
        if out is None:
            return self.backend.xp.empty(shape, self.dtype)
        require_unmasked("out", out)
        if not isinstance(out, self.backend.xp.ndarray) or (out.shape, out.dtype) != (
            shape,
            self.dtype,
        ):
            raise ValueError(f"out must be a {self.dtype} array of shape {shape} on x's device")
        if not self.backend.is_writable(out):
            raise ValueError("out is read-only")
        return out

    def allocate(self, shape: tuple[int, ...], out: Array | None) -> None:
        """The work array is the result itself, where that is safe."""
        self.result = self.work = self.array_for(shape, out)
        aliased = (
            self.x is not None and out is not self.x and self.backend.aliases(self.x, self.work)
        )
        if aliased or not self.work.flags.c_contiguous:
            self.work = self.array_for(shape, None)

    def run(self, root: int = 0, row_bounds: list[int] | None = None) -> Array:
        work, ranks = self.work.reshape(-1), self.context.size
        x = work if self.x is None or self.x is self.work else self.x.reshape(-1)
        row = math.prod(self.work.shape[1:])
        bounds = (
            [row * edge for edge in row_bounds] if row_bounds else even_bounds(len(work), ranks)
        )
        algorithm = self._algorithm(work)
        self.job = Collective(self.name, algorithm, tuple(bounds), int(root), work.itemsize)
        if ranks == 1:
            work[...] = x
        elif algorithm == "mpi":
            vectors.run_mpi(self.context, self.job, self.op, x, work)
        else:
            vectors.run(self.context, self.backend, self.job, self.op, x, work)
        if self.result is not self.work:
            self.result[...] = self.work
        return self.result

    def _algorithm(self, work: Array) -> str:
        # MPI's max and min treat a NaN differently on different ranks, and it lacks some types.
        suits_mpi = (
            self.backend.device == "cpu"
            and 0 < len(work) <= MAX_MPI_COUNT
            and self.dtype.char not in "e?"
            and (self.op == "sum" or self.dtype.kind != "f")
        )
        chosen = self.algorithm
        if chosen == "auto":
            chosen = automatic(work.nbytes, self.context.topology)
        return "hierarchical" if chosen == "mpi" and not suits_mpi else chosen

    def forget_arrays(self) -> CollectiveCall:
        self.x = self.work = self.result = None
        return self


def even_bounds(length: int, parts: int) -> list[int]:
    return [0, *accumulate(Axis.even(length, parts).sizes)]
