"""Constructors. Each takes a `layout` (block-cyclic by default), a `device` and a `comm`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.sparse import issparse

from commla.algorithms import gather
from commla.algorithms.trapezoid import fill_diagonal
from commla.backend import HOST, Array, backend_of, device_of
from commla.backend.blas import is_column_major
from commla.checks import Call, require_castable, require_unmasked, supported_dtype
from commla.layout.axis import Indices
from commla.layout.constructors import integers
from commla.layout.layout import Layout
from commla.matrix import DistMatrix
from commla.provenance import Provenance
from commla.runtime.mpi import Comm
from commla.transfer.view import MatrixView

T = TypeVar("T")
Entries = Callable[[Indices, Indices], ArrayLike]

TILE_COLUMNS = 120  # not a power of two, at which the copy into columns would thrash the cache
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def zeros(
    shape: tuple[int, int],
    dtype: DTypeLike = np.float64,
    *,
    layout: Layout | None = None,
    device: str = "cpu",
    comm: Comm | None = None,
) -> DistMatrix:
    """A matrix of zeros."""
    with Call("zeros", comm=comm) as call:
        A = call.new_matrix(shape, layout, dtype, device, zeroed=True)
    return DistMatrix(A)


def eye(
    n: int,
    m: int | None = None,
    k: int = 0,
    *,
    layout: Layout | None = None,
    dtype: DTypeLike = np.float64,
    device: str = "cpu",
    comm: Comm | None = None,
) -> DistMatrix:
    """The identity: `n` by `n`, or `n` by `m`; `k` moves its ones up by so many diagonals."""
    with Call("eye", comm=comm) as call:
        A = call.new_matrix((n, n if m is None else m), layout, dtype, device, zeroed=True)
        call.depends_on(k=(k := operator.index(k)))
    fill_diagonal(A[max(0, -k) :, max(0, k) :], 1)
    return DistMatrix(A)


def from_function(
    f: Entries,
    shape: tuple[int, int],
    *,
    layout: Layout | None = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
    comm: Comm | None = None,
) -> DistMatrix:
    """Make the matrix of `f(i, j)`, each rank its own entries.

    Parameters
    ----------
    f : callable
        Takes a column `i` and a row `j` of global indices, a tile at a time. It must not
        communicate.
    shape : (int, int)
    layout : Layout, optional
        Block-cyclic over all ranks by default.
    dtype : dtype, optional
        By default that of the entry (0, 0), which every rank computes; integers become float64.
    device : {"cpu", "cuda"}, optional
    comm : mpi4py intracommunicator, optional
        The world by default.

    Returns
    -------
    DistMatrix

    Examples
    --------
    >>> commla.from_function(lambda i, j: 10 * i + j, (2, 2)).gather().tolist()
    [[0.0, 1.0], [10.0, 11.0]]
    """
    with Call("from_function", comm=comm) as call:
        if dtype is None:
            corner = np.indices(
                [min(1, side) for side in integers("shape", shape, 2, least=0)], sparse=True
            )
            dtype = np.asarray(f(*corner)).dtype
        A = call.new_matrix(shape, layout, dtype, device)

    def entries(i: Indices, j: Indices) -> Array:
        require_unmasked("the result of f", given := f(i, j))
        values = np.asarray(given)
        require_castable(supported_dtype(values.dtype), A.dtype)
        return A.backend.from_host(values)

    with call:
        _fill(A, entries)
    return DistMatrix(A)


def random(
    shape: tuple[int, int],
    *,
    seed: int = 0,
    layout: Layout | None = None,
    dtype: DTypeLike = np.float64,
    device: str = "cpu",
    comm: Comm | None = None,
) -> DistMatrix:
    """Uniform on [0, 1), in both parts if complex; the same for every layout and rank count."""
    with Call("random", comm=comm) as call:
        A = call.new_matrix(shape, layout, dtype, device)
        call.depends_on(seed=(seed := operator.index(seed)))
        real_key, imaginary_key = np.random.SeedSequence(seed).generate_state(2, np.uint64)
    bits = np.finfo(A.dtype).nmant + 1

    def entries(i: Indices, j: Indices) -> Array:
        i, j = A.backend.from_host(i), A.backend.from_host(j)
        real = _uniform(real_key, i, j, bits)
        return real + 1j * _uniform(imaginary_key, i, j, bits) if A.dtype.kind == "c" else real

    with call:
        _fill(A, entries)
    return DistMatrix(A)


def scatter(
    array: ArrayLike | None,
    *,
    root: int = 0,
    layout: Layout | None = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
    comm: Comm | None = None,
) -> DistMatrix:
    """Deal out one rank's array.

    Parameters
    ----------
    array : (m, n) or (m,) array_like, or None
        Read on the root alone. A vector becomes a column.
    root : int, optional
    layout : Layout, optional
        Block-cyclic over all ranks by default.
    dtype : dtype, optional
        By default that of the array; integers become float64.
    device : {"cpu", "cuda"}, optional
    comm : mpi4py intracommunicator, optional
        The world by default.

    Returns
    -------
    DistMatrix

    Examples
    --------
    >>> commla.scatter(np.arange(3)).shape
    (3, 1)
    """
    values = description = None
    with Call("scatter", comm=comm) as call:
        call.place_on(device)
        if call.root(root) == call.context.rank:
            if issparse(array):
                raise TypeError("a DistMatrix is dense: scatter the sparse array's toarray()")
            require_unmasked("array", array)
            backend = backend_of(array)
            values = backend.to_host(backend.asarray(array))
            if values.ndim not in (1, 2):
                raise ValueError(
                    f"the root must pass a matrix or a vector, got shape {values.shape}"
                )
            values = values[:, None] if values.ndim == 1 else values
            values = values.astype(supported_dtype(values.dtype), copy=False)
            description = values.shape, values.dtype, not is_column_major(values)
    shape, given, row_major = call.context.from_root(description, root)
    with Call("scatter", comm=comm) as call:
        A = call.new_matrix(shape, layout, given if dtype is None else dtype, HOST.device)
        require_castable(given, A.dtype)
    gather.scatter(values, given, root, row_major, A)
    return on_device(A, device)


def from_local(
    local: ArrayLike | Sequence[ArrayLike] | None,
    layout: Layout,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    comm: Comm | None = None,
) -> DistMatrix:
    """Wrap each rank's array as its part of a matrix, without a copy.

    Parameters
    ----------
    local : array, list of arrays, or None
        In C or Fortran order, padded or not. On a GPU it may come from CuPy, or from any library
        with DLPack or the CUDA array interface. A rank with several pieces passes a list, in the
        order of `layout.pieces(rank)`, and one with none may pass None.
    layout : Layout
    dtype : dtype, optional
        By default that of the arrays; integers become float64.
    device : {"cpu", "cuda"}, optional
        By default that of the arrays.
    comm : mpi4py intracommunicator, optional
        The world by default.

    Returns
    -------
    DistMatrix
        It shares the arrays' memory. But an array that needs another dtype or device, or has
        reversed strides or gaps along both dimensions, is copied. Writing would not reach that
        array, so the matrix is then read-only; its `copy()` is not.

    Examples
    --------
    >>> from mpi4py.MPI import COMM_WORLD as world
    >>> mine = np.ones((1, 2))
    >>> A = commla.from_local(mine, commla.block_cyclic((world.size, 2), 1, (world.size, 1)))
    >>> A *= 3
    >>> mine
    array([[3., 3.]])
    """
    with Call("from_local", comm=comm) as call:
        context, layout = call.context, call.layout(layout)
        call.depends_on(device=device)
        require_unmasked("local", local)
        given = _local_arrays(local)
        filled = [array for array in given if array.size]
        shapes = [layout.cell_shape(cell) for cell in layout.filled_cells(context.rank)]
        if [array.shape for array in filled] != shapes:
            raise ValueError(
                f"the layout gives rank {context.rank} the shapes {shapes}, "
                f"but it passed {[array.shape for array in given]}"
            )
        # Ranks without entries have a say in the dtype and the device only if no rank has any.
        voters = given if 0 in layout.shape else filled
        kinds = {supported_dtype(array.dtype) for array in voters}
        places = set(map(device_of, voters))
        if dtype is not None:
            for kind in kinds:
                require_castable(kind, dtype)
            kinds = {supported_dtype(dtype)}
        lean = sum(
            array.size * (is_column_major(array.T) - is_column_major(array)) for array in filled
        )
    all_kinds, all_places, leans = zip(*context.from_all((kinds, places, lean)), strict=True)
    with Call("from_local", comm=comm) as call:
        kind = _unanimous("dtype", all_kinds, np.dtype(np.float64))
        context, backend = call.place_on(_unanimous("device", all_places, HOST.device))
        arrays = dict(zip(layout.filled_cells(context.rank), filled, strict=True))
        cells = {
            cell: backend.adopt(arrays[cell], kind)
            if cell in arrays
            else backend.allocate(layout.cell_shape(cell), kind)
            for cell in layout.owners.cells(context.rank)
        }
        copied = any(cells[cell] is not array for cell, array in arrays.items())
    copied_on = context.from_all(copied or (bool(arrays) and device not in (None, backend.device)))
    view = MatrixView(context, backend, layout, kind, cells, row_major=sum(leans) > 0)
    A = on_device(view, backend.device if device is None else device)
    return _read_only(A.view, copied_on.index(True)) if any(copied_on) else A


def _read_only(A: MatrixView, rank: int) -> DistMatrix:
    """On all ranks alike. The flags are those of views, so the caller's arrays keep their own."""
    cells = {cell: A.backend.read_only(array[...]) for cell, array in A.cells.items()}
    reason = (
        f"from_local had to copy the array of rank {rank} for its dtype, strides or device, so "
        "writing would not reach it. Convert the array first, or write to the matrix's copy()"
    )
    return DistMatrix(Provenance.of_new(A.holding(A.layout, cells), reason))


def on_device(A: MatrixView, device: str) -> DistMatrix:
    """A new matrix, moved if need be to the device that all ranks have asked for."""
    return DistMatrix(A) if device == A.backend.device else DistMatrix(A).to(device)


def _local_arrays(local: Any) -> list[Array]:
    if local is None:
        return []
    if isinstance(local, list | tuple):
        pieces = [backend_of(piece).asarray(piece) for piece in local]
        if all(piece.ndim == 2 for piece in pieces):
            return pieces
    return [backend_of(local).asarray(local)]


def _unanimous(what: str, votes: Sequence[set[T]], default: T) -> T:
    values = set().union(*votes) or {default}
    if len(values) > 1:
        names = " and ".join(sorted(map(str, values)))
        raise ValueError(f"ranks disagree about the {what}: {names}")
    return values.pop()


def _fill(A: MatrixView, entries: Callable[[Indices, Indices], Array]) -> None:
    """A tile at a time, so that the temporaries of `entries` stay small."""
    most = A.backend.strip_entries
    for rows, cols, array in A.blocks():
        height = most // min(len(cols), TILE_COLUMNS)
        width = most // min(len(rows), height)
        for left in range(0, len(cols), width):
            for top in range(0, len(rows), height):
                i, j = slice(top, top + height), slice(left, left + width)
                array[i, j] = entries(rows[i, None].copy(), cols[None, j].copy())


def _uniform(key: np.uint64, i: Indices, j: Indices, bits: int) -> NDArray[Any]:
    """Output `i` of the SplitMix64 generator whose state is output `j` of the one at `key`."""
    columns = _split_mix(j.T.astype(np.uint64) * _GOLDEN + key)
    values = _split_mix(columns + i.T.astype(np.uint64) * _GOLDEN)
    values >>= np.uint64(64 - bits)
    return (values.view(np.int64) * 2.0**-bits).T


def _split_mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    x ^= x >> np.uint64(31)
    return x
