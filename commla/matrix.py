"""The distributed matrix that users hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from commla import arithmetic, summaries
from commla.algorithms.gather import gather
from commla.backend import Array
from commla.checks import Call, require_castable, supported_dtype
from commla.layout.axis import Indices
from commla.layout.layout import Layout
from commla.provenance import Provenance
from commla.runtime.mpi import Comm
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView, moved


class Block(NamedTuple):
    """`array[i, j]` is the matrix's entry `(rows[i], cols[j])`."""

    rows: Indices
    cols: Indices
    array: Array


def _operators(ufunc: np.ufunc) -> list[Callable[[DistMatrix, Any], DistMatrix]]:
    """An operator in its plain, reflected and in-place forms."""
    return [
        lambda self, other: ufunc(self, other),
        lambda self, other: ufunc(other, self),
        lambda self, other: ufunc(self, other, out=self),
    ]


def _reduction(operation: str) -> Callable[..., Any]:
    def method(self: DistMatrix, axis: summaries.Axes = None, *, keepdims: bool = False) -> Any:
        return summaries.reduce(operation, self, axis, keepdims)

    method.__name__ = method.__qualname__ = operation
    method.__doc__ = f"The {operation} of all entries, or along an axis as a shared NumPy vector."
    return method


class DistMatrix:
    """A matrix whose entries are dealt out to the ranks of a communicator by a layout.

    Made by `zeros`, `random`, `from_function`, `scatter`, `from_local`, `load` and the like.
    Properties, views and `repr` are local. Everything else is collective: all ranks must call it.
    """

    __slots__ = ("provenance", "view")
    ndim = 2

    def __init__(self, source: MatrixView | Provenance) -> None:
        """A MatrixView makes a new matrix, which all ranks do together, after a `Call` block."""
        self.provenance = Provenance.of_new(source) if isinstance(source, MatrixView) else source
        self.view = self.provenance.view

    @property
    def shape(self) -> tuple[int, int]:
        return self.view.shape

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.dtype

    @property
    def layout(self) -> Layout:
        return self.view.layout

    @property
    def device(self) -> str:
        return self.view.backend.device

    @property
    def comm(self) -> Comm:
        return self.view.context.user_comm

    @property
    def local(self) -> Array:
        """This rank's entries; writing to them changes the matrix. Empty if it owns none."""
        cell = self.layout.only_cell(self.view.context.rank)
        if cell is None:
            return self.view.backend.allocate((0, 0), self.dtype)
        return self._values(self.view.cells[cell])

    @local.setter
    def local(self, values: Array) -> None:
        self.local[...] = values

    @property
    def rows(self) -> Indices:
        """The global row of each row of `local`."""
        cell = self.layout.only_cell(self.view.context.rank)
        return np.arange(0) if cell is None else self.layout.rows.indices(cell[0])

    @property
    def cols(self) -> Indices:
        """The global column of each column of `local`."""
        cell = self.layout.only_cell(self.view.context.rank)
        return np.arange(0) if cell is None else self.layout.cols.indices(cell[1])

    def blocks(self) -> list[Block]:
        """`(rows, cols, array)` for each piece that this rank owns."""
        return [Block(rows, cols, self._values(array)) for rows, cols, array in self.view.blocks()]

    def _values(self, array: Array) -> Array:
        """A conjugated view has no memory of its own to hand out, so it gives a read-only copy."""
        return self.view.backend.read_only(array.conj()) if self.view.conj else array

    @property
    def T(self) -> DistMatrix:
        """The transpose, as a view."""
        return DistMatrix(self.provenance.transpose(conjugate=False))

    @property
    def H(self) -> DistMatrix:
        """The conjugate transpose, as a view."""
        return DistMatrix(self.provenance.transpose(conjugate=True))

    def conj(self) -> DistMatrix:
        """The complex conjugate. As in NumPy, that is a copy, or a real matrix itself."""
        return self.H.T.copy() if self.dtype.kind == "c" else self

    def __getitem__(self, key: slice | tuple[slice, slice]) -> DistMatrix:
        """A submatrix, as a view."""
        given: Any = key if isinstance(key, tuple) else (key, slice(None))
        slices: Any = tuple(slice(None) if side is ... else side for side in given)
        if len(slices) != 2 or not all(
            isinstance(s, slice) and s.step in (None, 1) for s in slices
        ):
            raise IndexError(f"a DistMatrix takes slices of step 1, like A[2:5, :], got {key!r}")
        return DistMatrix(self.provenance.sliced(*slices))

    def __setitem__(self, key: slice | tuple[slice, slice], value: Any) -> None:
        """Assign a matrix in any layout, a scalar, or an array that every rank holds."""
        arithmetic.apply_ufunc(np.positive, [value], self[key])

    def copy(self) -> DistMatrix:
        return self.astype(self.dtype)

    def astype(self, dtype: DTypeLike) -> DistMatrix:
        """A copy in the same layout."""
        with Call("astype", self) as call:
            A = call.matrix("the matrix", self)
            if np.dtype(dtype).char not in "fdFD":
                raise TypeError(f"a DistMatrix cannot hold {np.dtype(dtype)}")
            call.depends_on(dtype=(dtype := supported_dtype(dtype)))
            require_castable(A.dtype, dtype)
            copy = A.new(dtype=dtype, row_major=A.row_major)
        finish(transfer(Move(A, copy)))
        return DistMatrix(copy)

    def _part(self, name: str) -> DistMatrix:
        with Call(name, self) as call:
            A = call.matrix("the matrix", self)
            part = A.new(dtype=np.finfo(A.dtype).dtype, row_major=A.row_major)
        for cell, array in part.cells.items():
            array[...] = getattr(A.cells[cell], name)
        part.scale(-1 if A.conj and name == "imag" else 1)
        return DistMatrix(part)

    def to(self, device: str) -> DistMatrix:
        """The matrix on a device: itself, if it is there already."""
        with Call("to", self) as call:
            call.place_on(device)
            there = moved(call.matrix("the matrix", self), device)
        return self if there is self.view else DistMatrix(there)

    def gather(self, root: int | None = None) -> Any:
        """The whole matrix as a NumPy array: on every rank, or on `root` and None elsewhere."""
        with Call("gather", self) as call:
            A = call.matrix("the matrix", self)
            root = None if root is None else call.root(root)
        return gather(A, root)

    sum, mean, max, min = map(_reduction, ("sum", "mean", "max", "min"))

    def diagonal(self, offset: int = 0) -> NDArray[Any]:
        """The entries `[i, i + offset]`, as a NumPy vector on every rank."""
        return summaries.diagonal(self, offset)

    def trace(self, offset: int = 0) -> Any:
        return summaries.trace(self, offset)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __pow__, __rpow__, __ipow__ = _operators(np.power)

    def __neg__(self) -> DistMatrix:
        return DistMatrix(arithmetic.apply_ufunc(np.negative, [self]))

    def __pos__(self) -> DistMatrix:
        return self.copy()

    def __abs__(self) -> DistMatrix:
        return DistMatrix(arithmetic.apply_ufunc(np.absolute, [self]))

    def __matmul__(self, other: Any) -> Any:
        return wrap(arithmetic.product(self, other))

    def __rmatmul__(self, other: Any) -> Any:
        return wrap(arithmetic.product(other, self))

    def __imatmul__(self, other: Any) -> DistMatrix:
        arithmetic.product(self, other, self)
        return self

    def __array_ufunc__(
        self,
        ufunc: np.ufunc,
        method: str,
        *inputs: Any,
        out: tuple[Any, ...] = (None,),
        **keywords: Any,
    ) -> Any:
        if method != "__call__" or keywords or ufunc.nout != 1:
            raise TypeError(
                f"on a DistMatrix, {ufunc.__name__} can only be called plainly, for one result, "
                "and with no keyword but out"
            )
        if ufunc is np.matmul:
            result = arithmetic.product(inputs[0], inputs[1], out[0])
        elif ufunc.signature is None:
            result = arithmetic.apply_ufunc(ufunc, inputs, out[0])
        else:
            return NotImplemented
        return wrap(result, out[0])

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a DistMatrix is spread over ranks: use gather() for a NumPy array")

    __iter__ = __array__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DistMatrix | np.ndarray | np.number | int | float | complex):
            raise TypeError("a DistMatrix holds no booleans: compare commla.norm(A - B) with zero")
        return NotImplemented

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise ValueError("the truth value of a DistMatrix is ambiguous")

    def __len__(self) -> int:
        return self.shape[0]

    def __copy__(self, _memo: object = None) -> DistMatrix:
        return self.copy()

    __deepcopy__ = __copy__

    def __array_function__(
        self, function: Any, _: object, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        if function is np.result_type:
            return function(*(x.dtype if isinstance(x, DistMatrix) else x for x in args))
        if function not in _NUMPY_FUNCTIONS or not args or args[0] is not self:
            raise TypeError(
                f"{function.__module__}.{function.__name__} would gather a DistMatrix: "
                "use commla's own function, or gather() for a NumPy array"
            )
        return _NUMPY_FUNCTIONS[function](*args, **keywords)

    def __repr__(self) -> str:
        return f"DistMatrix({self.shape}, {self.dtype}, {self.device!r}, {self.layout})"


_NUMPY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(np, name): getattr(DistMatrix, name)
        for name in ("sum", "mean", "max", "min", "diagonal", "trace", "copy")
    },
    np.amax: DistMatrix.max,
    np.amin: DistMatrix.min,
    np.shape: lambda A: A.shape,
    np.ndim: lambda A: A.ndim,
    np.size: lambda A, axis=None: A.size if axis is None else A.shape[axis],
    np.real: lambda A: A._part("real"),
    np.imag: lambda A: A._part("imag"),
    np.transpose: lambda A: A.T,
    np.iscomplexobj: lambda A: A.dtype.kind == "c",
    np.isrealobj: lambda A: A.dtype.kind != "c",
}


def wrap(result: MatrixView | NDArray[Any], out: DistMatrix | None = None) -> Any:
    """A result as its caller gets it: `out` itself, if one was given."""
    if out is not None:
        return out
    return DistMatrix(result) if isinstance(result, MatrixView) else result
