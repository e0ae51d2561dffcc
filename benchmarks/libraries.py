"""Turns an operation and its operands into a call of one library, and checks what that gives."""

from ast import literal_eval
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

import commla
from benchmarks.binding import Scalapack
from benchmarks.operands import Operands, Part
from benchmarks.probes import Array, Matrix
from commla import scalapack


class Call(NamedTuple):
    operands: Operands
    run: Callable[[], Any]  # what is timed
    result: Callable[[Any], Any]  # turns what `run` returned into what the check takes

    def residual(self, returned: Any) -> float:
        operands = self.operands
        inputs = [part.as_matrix(operands.comm) for part in operands.inputs]
        return operands.operation.residual(operands.problem, self.result(returned), *inputs)


Library = Callable[[Operands], Call]


def native(operands: Operands) -> Call:
    """commla's own API, in place in the caller's arrays."""
    if operands.operation.mpi:
        arguments = [part.local[:, 0] for part in operands.parts]
    else:
        arguments = [_wrapped(part, operands.comm) for part in operands.parts]
    run = partial(operands.operation.native, operands.problem, *arguments)
    return Call(operands, run, partial(_for_check, comm=operands.comm))


def mpi(operands: Operands) -> Call:
    vectors = [part.local[:, 0] for part in operands.parts]
    return Call(operands, partial(operands.operation.mpi, operands.comm, *vectors), np.asarray)


def serial(operands: Operands) -> Call:
    """SciPy and NumPy, on operands that one process holds whole."""
    arrays = [part.local for part in operands.parts]
    run = partial(operands.operation.scipy, operands.problem, *arrays)
    return Call(operands, run, partial(_for_check, comm=operands.comm))


def _wrapped(part: Part, comm: MPI.Comm) -> commla.DistMatrix:
    layout = commla.block_cyclic(part.whole_shape, part.layout.block, part.layout.grid)
    whole, (top, left) = commla.from_local(part.storage, layout, comm=comm), part.corner
    return whole[top:, left:] if top or left else whole


def _for_check(result: Any, comm: MPI.Comm) -> Any:
    if isinstance(result, tuple):
        return tuple(_for_check(item, comm) for item in result)
    if isinstance(result, commla.DistMatrix):
        return Matrix(result.shape, result.dtype, result.blocks(), comm)
    if np.ndim(result) == 2:
        block = (*map(np.arange, result.shape), result)
        return Matrix(result.shape, result.dtype, [block], MPI.COMM_SELF)
    return result


class FromPython:
    """`commla.scalapack`, with the methods of the ctypes binding."""

    def __init__(self) -> None:
        self._contexts: dict[tuple[int, int], int] = {}

    def context(self, grid: tuple[int, int]) -> int:
        if grid not in self._contexts:
            self._contexts[grid] = scalapack.blacs_gridinit("R", *grid)
        return self._contexts[grid]

    def bind(self, name: str, *arguments: Any) -> Callable[[], Any]:
        function = getattr(scalapack, name)
        values = [value for argument in arguments for value in self._values(argument)]
        return partial(function, *values[: len(signature(function).parameters)])  # less info

    def _values(self, argument: Any) -> list[Any]:
        if not isinstance(argument, Part):
            return [argument]
        (grid, block), lld = argument.layout, argument.lld
        desc = scalapack.descinit(
            *argument.whole_shape, block, block, 0, 0, self.context(grid), lld
        )
        return [argument.storage, *(start + 1 for start in argument.corner), desc]


def routines(library: Scalapack | FromPython, operands: Operands, *, vectors: bool = False) -> Call:
    """ScaLAPACK's routines, from ScaLAPACK itself, from the drop-in or from `commla.scalapack`.

    With `vectors`, one column goes to the level 2 routine, which commla does not offer.
    """
    operation, problem = operands.operation, operands.problem
    for_vector = vectors and problem.left and problem.k == 1 and operation.scalapack_for_vector
    spelling, results = (for_vector or operation.scalapack).split("->")
    values = _arguments(library, operands)
    calls = []
    for names, *words in map(str.split, spelling.split(";")):
        stem = names.split("|")[-1 if problem.dtype.kind == "c" else 0]
        arguments = [values[word] if word in values else literal_eval(word) for word in words]
        calls.append(library.bind(f"p{operands.case.prefix}{stem}", *arguments))

    def result(returned: Any) -> Any:
        match results.split():
            case ["value"]:
                return returned
            case [matrix, "ipiv"]:
                pivots = _global_pivots(values[matrix], values["ipiv"], operands.comm)
                return values[matrix].as_matrix(operands.comm), pivots
        return values[results.strip()].as_matrix(operands.comm)

    run = calls[0] if len(calls) == 1 else lambda: [call() for call in calls]
    return Call(operands, run, result)


def _arguments(library: Scalapack | FromPython, operands: Operands) -> dict[str, Any]:
    """Workspaces are ample for every routine. A failure shows in the residual, not in `info`."""
    problem, A = operands.problem, operands.parts[0]
    block = A.layout.block
    length = (
        sum(sum(part.storage.shape) for part in operands.parts) + min(A.whole_shape) + 4 * block
    )
    ipiv = np.zeros(length, np.intc)
    if A.shape == (problem.n, problem.n):
        ipiv[_pivot_range(A)] = problem.pivots[A.rows] + A.corner[0] + 1
    return {
        **vars(problem),
        **dict(zip("ABC", operands.parts, strict=False)),
        "ictxt": library.context(A.layout.grid),
        "ipiv": ipiv,
        "tau": np.empty(length, problem.dtype),
        "work": np.empty(length * (block + 1), problem.dtype),
        "lwork": length * (block + 1),
        "iwork": np.empty(length, np.intc),
        "liwork": length,
        "info": np.zeros(1, np.intc),
    }


def _pivot_range(A: Part) -> slice:
    return slice(len(A.storage) - len(A.rows), len(A.storage))


def _global_pivots(A: Part, ipiv: Array, comm: MPI.Comm) -> Array:
    pivots = np.zeros(A.shape[0], np.intp)
    pivots[A.rows] = ipiv[_pivot_range(A)] - A.corner[0] - 1
    comm.Allreduce(MPI.IN_PLACE, pivots, op=MPI.MAX)
    return pivots[: min(A.shape)]
