"""What is timed: an operation with its sizes, options, dtype and layout."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

DTYPES = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
SMALLEST_SHRUNK = 70
SMALLEST_VARIED = 32  # a smaller dimension, such as one column, is the point of its case
ROUND = 64  # columns of such lengths collide in the cache

IN_PLACE: dict[str, Any] = {"overwrite_a": True, "check_finite": False}
INTO_B: dict[str, Any] = {"overwrite_b": True, "check_finite": False}


class Cyclic(NamedTuple):
    """A block-cyclic layout with square blocks and row-major ranks."""

    grid: tuple[int, int]
    block: int

    def __str__(self) -> str:
        return f"{self.grid[0]}x{self.grid[1]}b{self.block}"


def grids(ranks: int) -> list[tuple[int, int]]:
    """Every grid of so many ranks: the squarest first, and wide before tall."""
    shapes = [(rows, ranks // rows) for rows in range(1, ranks + 1) if ranks % rows == 0]
    return sorted(shapes, key=lambda grid: (sum(grid), grid[0]))


class Operand(NamedTuple):
    """A "dominant" matrix has triangles that are well conditioned, and definite when mirrored."""

    shape: tuple[int, int]
    kind: Literal["random", "dominant", "graded", "rank one"] = "random"
    written: bool = False


@dataclass
class Problem:
    """A case's sizes and options, under their names in BLAS."""

    dtype: np.dtype[Any]
    ranks: int
    m: int = 0
    n: int = 0
    k: int = 0
    side: str = "L"
    uplo: str = "L"
    trans: str = "N"
    transb: str = "N"
    diag: str = "N"
    norm: str = "F"

    def __post_init__(self) -> None:
        self.left, self.lower, self.unit = self.side == "L", self.uplo == "L", self.diag == "U"
        self.trans_code = "NTC".index(self.trans)
        # The shape of k vectors of length n, which stand on the given side of a square matrix.
        self.rows, self.cols = (self.n, self.k) if self.left else (self.k, self.n)

    @cached_property
    def pivots(self) -> NDArray[np.int32]:
        """Row swaps that make LU factors of a dominant matrix's two triangles."""
        return np.random.default_rng(0).integers(np.arange(self.n), self.n).astype(np.int32)

    def routine(self, name: str) -> Callable[..., Any]:
        """SciPy's wrapper of a routine of BLAS or LAPACK."""
        return _routine(name, self.dtype)


@dataclass(frozen=True, eq=False)
class Operation:
    """`native` and `scipy` take the problem and its operands, and return the result.

    `scalapack` lists the routines with their arguments, and after "->" what holds the result.
    The operands are A, B and C, and "real|complex" names a routine that has two names.
    `residual` takes the problem, the result and the operands as they were before the call.
    """

    name: str
    sizes: str
    shapes: tuple[tuple[float, ...], ...]  # for the sweep, as multiples of an order; 0 gives 1
    operands: Callable[[Problem], list[Operand]]
    flops: Callable[[Problem], float] | None  # in real arithmetic; None if the limit is a copy
    native: Callable[..., Any] | None
    scalapack: str | None
    scipy: Callable[..., Any] | None
    residual: Callable[..., float]
    options: dict[str, str] = field(default_factory=dict)
    prefixes: str = "sdcz"
    scalapack_for_vector: str | None = None  # faster, for one column on the right of the matrix
    scalapack_takes_offsets: bool = True
    native_only: bool = False  # ScaLAPACK's interface has no way to ask commla for this
    mpi: Callable[..., Any] | None = None  # a collective's peer; both get each rank's vectors


@dataclass(frozen=True)
class Case:
    """One row of the report."""

    operation: Operation
    options: str  # a letter for each of the operation's options
    size: tuple[int, ...]
    layouts: tuple[Cyclic, ...]  # ScaLAPACK picks its fastest; without it, the first is used
    prefix: str = "d"
    destination: Cyclic | None = None  # the last operand's layout, where it differs
    order: str = "F"  # of the local arrays
    offset: int = 0  # if not zero, the operands are views that start inside a block
    calls: int = 1  # if more, only repeats are timed: so many in a row, on this very size
    title: str = ""
    suite: str = ""

    @property
    def layout(self) -> Cyclic:
        return self.layouts[0]

    @property
    def ranks(self) -> int:
        return math.prod(self.layout.grid)

    @property
    def name(self) -> str:
        words = [
            self.prefix + self.operation.name,
            self.options,
            "x".join(map(str, self.size)),
            "best" if len(self.layouts) > 1 else str(self.layout),
            self.destination and f"to-{self.destination}",
            self.order == "C" and "rowmajor",
            self.offset and f"offset{self.offset}",
            self.calls > 1 and "repeated",
        ]
        return "-".join(word for word in words if word)

    @cached_property
    def problem(self) -> Problem:
        names = [*self.operation.sizes, *self.operation.options]
        values = dict(zip(names, [*self.size, *self.options], strict=True))
        return Problem(np.dtype(DTYPES[self.prefix]), self.ranks, **values)

    @property
    def flops(self) -> float:
        """In real arithmetic. Zero for an operation that only passes over its data."""
        if self.operation.flops is None:
            return 0
        return self.operation.flops(self.problem) * (4 if self.prefix in "cz" else 1)

    @property
    def entries(self) -> int:
        """Of the largest operand."""
        return max(math.prod(operand.shape) for operand in self.operation.operands(self.problem))

    def on(self, layout: Cyclic) -> "Case":
        return replace(self, layouts=(layout,))

    def shrunk(self, divisor: int) -> "Case":
        size = tuple(max(n // divisor, min(n, SMALLEST_SHRUNK)) for n in self.size)
        return replace(self, size=size)

    def nearby(self) -> Iterator["Case"]:
        """Ever further from this size, on both sides in turn, and never at a round size."""
        varied = [n for n in self.size if n >= SMALLEST_VARIED]
        if not varied:
            raise ValueError(f"{self.name} is too small to have nearby sizes")
        for distance in count(1):
            for shift in distance, -distance:
                if all(n + shift >= SMALLEST_VARIED and (n + shift) % ROUND for n in varied):
                    size = tuple(n + shift if n in varied else n for n in self.size)
                    yield replace(self, size=size)


class UnseenSizes:
    """Hands out each largest dimension once, whatever the operation: operations share plans."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def near(self, case: Case) -> Case:
        unseen = next(other for other in case.nearby() if max(other.size) not in self._seen)
        self._seen.add(max(unseen.size))
        return unseen


def op(matrix: Any, trans: str) -> Any:
    """BLAS's op(A), for anything with `.T` and `.H`."""
    return matrix if trans == "N" else matrix.T if trans == "T" else matrix.H


def stored(rows: int, cols: int, trans: str) -> Operand:
    """The operand whose op() has this shape."""
    return Operand((rows, cols) if trans == "N" else (cols, rows))


def output(rows: int, cols: int) -> Operand:
    return Operand((rows, cols), written=True)


def dominant(n: int, *, written: bool = False) -> Operand:
    return Operand((n, n), "dominant", written)


@cache
def _routine(name: str, dtype: np.dtype[Any]) -> Callable[..., Any]:
    try:
        return linalg.get_blas_funcs(name, dtype=dtype)
    except ValueError:
        return linalg.get_lapack_funcs(name, dtype=dtype)
