"""The form of an entry in the table of operations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from benchmarks.cases import DTYPES, Case

IN_PLACE: dict[str, Any] = {"overwrite_a": True, "check_finite": False}
INTO_B: dict[str, Any] = {"overwrite_b": True, "check_finite": False}


class Operand(NamedTuple):
    """A "dominant" matrix has triangles that are well conditioned, and definite when mirrored."""

    shape: tuple[int, int]
    kind: Literal["random", "dominant", "graded", "rank one"] = "random"
    written: bool = False


@dataclass
class Problem:
    """A case's sizes and options, under their names in BLAS."""

    dtype: np.dtype[Any]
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


@dataclass(frozen=True)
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
    scipy: Callable[..., Any]
    residual: Callable[..., float]
    options: dict[str, str] = field(default_factory=dict)
    prefixes: str = "sdcz"
    scalapack_for_vector: str | None = None  # faster, for one column on the right of the matrix
    scalapack_takes_offsets: bool = True
    native_only: bool = False  # ScaLAPACK's interface has no way to ask commla for this

    def problem(self, case: Case) -> Problem:
        names, values = [*self.sizes, *self.options], [*case.size, *case.options]
        return Problem(np.dtype(DTYPES[case.prefix]), **dict(zip(names, values, strict=True)))

    def real_flops(self, case: Case) -> float:
        return (
            self.flops(self.problem(case)) * (4 if case.prefix in "cz" else 1) if self.flops else 0
        )

    def entries(self, case: Case) -> int:
        """Of the largest operand."""
        return max(rows * cols for (rows, cols), *_ in self.operands(self.problem(case)))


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
