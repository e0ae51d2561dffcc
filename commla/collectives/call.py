"""One collective's arguments and arrays, from the check to the result."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

import numpy as np

from commla.backend import Array, backend_of
from commla.checks import Call, require_unmasked
from commla.comm import vectors
from commla.comm.mpi import Comm
from commla.layout.axis import Axis
from commla.plan.collectives import ALGORITHMS, automatic
from commla.plan.vector_messages import Collective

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
            self.x is not None and out is not self.x and self.backend.overlap(self.x, self.work)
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
