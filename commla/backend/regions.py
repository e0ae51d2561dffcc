"""Copies between selected rows and columns of host arrays."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from commla.layout.strand import Lattice, Selection

ALIASING_STRIDE = 512  # bytes
CACHE_LINE = 64
SHORT_RUN_BYTES = 2048
LONG_INDEX = 256
TILE_SIDE = 248
SMALL_ENTRIES = 1 << 12
STRIP_ENTRIES = 1 << 15  # small enough for a few temporaries to stay in cache

Region = tuple[NDArray[Any], Any]
"""A view, and the index arrays that remain to be applied to it; None if it is all there."""


def region(array: NDArray[Any], rows: Selection, cols: Selection) -> Region:
    """`array[rows, cols]`, with two dimensions for each lattice."""
    if type(rows) is slice:
        if type(cols) is slice:
            return array[rows, cols], None
        view, key = array[rows], None
    elif type(rows) is Lattice:
        view, key = _runs(array, rows), None
    elif type(cols) is np.ndarray:
        return array, (np.reshape(rows, (-1, 1)), cols)
    else:
        view, key = array, (rows,)
    if type(cols) is slice:
        return view[..., cols], key
    if type(cols) is Lattice:
        return _runs(view.T, cols).T.swapaxes(-1, -2), key
    return view, (..., cols)


def _runs(array: NDArray[Any], lattice: Lattice) -> NDArray[Any]:
    """A lattice of the first dimension, as two dimensions."""
    start, step, runs, length = lattice
    first = min(start, len(array) - runs * step)  # of whole periods that hold the lattice
    if first >= 0 and start - first + length <= step:
        periods = array[first : first + runs * step].reshape(runs, step, *array.shape[1:])
        return periods[:, start - first : start - first + length]
    strides = step * array.strides[0], *array.strides
    return as_strided(array[start:], (runs, length, *array.shape[1:]), strides)


def combine(source: Region, target: Region, alpha: complex, beta: complex, conj: bool) -> None:
    """target = alpha source + beta target, where a target with beta = 0 is never read."""
    (values, source_key), (into, target_key) = source, target
    if source_key is not None:
        values = _taken(values, source_key)
    if conj:
        values = values.conj()
    if target_key is None:
        if into.size > SMALL_ENTRIES:
            values, into = _in_long_loops(values, into, alpha == 1 and beta == 0)
        _axpby(values, into, alpha, beta)
    elif alpha == 1 and beta == 0:
        _put(into, target_key, values)
    else:
        updated = _taken(into, target_key)
        _axpby(values, updated, alpha, beta)
        _put(into, target_key, updated)


def _indexed_dimension(array: NDArray[Any], key: tuple[Any, ...]) -> int | None:
    """The one with a long index, if it runs along memory. NumPy would then loop across memory."""
    dim = 0 if len(key) == 1 else -1 if key[0] is ... else None
    is_along = dim is not None and array.strides[dim] == array.itemsize
    return dim if is_along and len(key[-1]) >= LONG_INDEX else None


def _taken(array: NDArray[Any], key: tuple[Any, ...]) -> NDArray[Any]:
    """array[key]"""
    if (dim := _indexed_dimension(array, key)) is None:
        return array[key]
    lines = array.swapaxes(dim, -1)
    values = np.empty((*lines.shape[:-1], len(key[-1])), array.dtype)
    for line in np.ndindex(lines.shape[:-1]):
        lines[line].take(key[-1], out=values[line], mode="clip")  # "raise" would buffer
    return values.swapaxes(dim, -1)


def _put(array: NDArray[Any], key: tuple[Any, ...], values: NDArray[Any]) -> None:
    """array[key] = values"""
    if (dim := _indexed_dimension(array, key)) is None:
        array[key] = values
        return
    lines, values = array.swapaxes(dim, -1), values.swapaxes(dim, -1)
    for line in np.ndindex(lines.shape[:-1]):
        lines[line][key[-1]] = values[line]


def _in_long_loops(x: NDArray[Any], y: NDArray[Any], is_copy: bool) -> tuple[Any, Any]:
    """The same entries, arranged for NumPy, whose inner loop runs along y's nearest neighbours."""
    x, y = x.squeeze(), y.squeeze()
    if y.strides[-1] != y.itemsize:
        order = sorted(range(y.ndim), key=y.strides.__getitem__, reverse=True)
        x, y = x.transpose(order), y.transpose(order)
    run_bytes = y.shape[-1] * y.itemsize
    if x.strides[-1] > min(x.strides) > 0:  # it is transposed
        if x.strides[-1] % ALIASING_STRIDE == 0:
            x = _unaliased(x)
        if y.ndim > 2:  # into contiguous memory, the loop spans all of a lattice's runs
            x = np.ascontiguousarray(x)
    is_plain = is_copy and x.dtype == y.dtype and x.strides[-1] == y.strides[-1] == y.itemsize
    if is_plain and run_bytes <= SHORT_RUN_BYTES:  # a whole run counts as one entry
        return x.view(_void(run_bytes)), y.view(_void(run_bytes))
    return x, y


def _unaliased(x: NDArray[Any]) -> NDArray[Any]:
    """A copy in the same order, in which the last dimension's stride is an odd number of lines.

    A transposing copy keeps one cache line of each of x's columns alive, and columns that are a
    power of two apart all compete for the same few cache sets.
    """
    strides, nbytes = [0] * x.ndim, x.itemsize
    for dim in sorted(range(x.ndim), key=x.strides.__getitem__):
        if dim == x.ndim - 1:
            nbytes = (-(-nbytes // CACHE_LINE) | 1) * CACHE_LINE
        strides[dim], nbytes = nbytes, nbytes * x.shape[dim]
    copy: NDArray[Any] = np.ndarray(x.shape, x.dtype, np.empty(nbytes, np.uint8), 0, strides)
    values, into = _in_long_loops(x, copy, is_copy=True)
    into[...] = values
    return copy


@lru_cache(maxsize=64)
def _void(nbytes: int) -> np.dtype[Any]:
    return np.dtype((np.void, nbytes))


def _axpby(x: NDArray[Any], y: NDArray[Any], alpha: complex, beta: complex) -> None:
    if beta == 0 and alpha == 1:
        y[...] = x
    elif beta == 0:
        np.multiply(x, alpha, out=y, dtype=np.result_type(x, y))
    else:
        if beta != 1:
            y *= beta
        y += x if alpha == 1 else np.multiply(x, alpha, dtype=np.result_type(x, y))


def tiles(shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """Pieces that stay in cache while they are transposed."""
    m, n = shape
    height = max(1, min(m, max(TILE_SIDE, TILE_SIDE**2 // max(1, n))))
    width = TILE_SIDE**2 // height
    for left in range(0, n, width):
        for top in range(0, m, height):
            yield slice(top, top + height), slice(left, left + width)


def strips(array: NDArray[Any], entries: int = STRIP_ENTRIES) -> Iterator[tuple[slice, slice]]:
    """Cut an array into small pieces, in the order of memory."""
    if array.strides[0] > array.strides[1]:
        yield from ((rows, cols) for cols, rows in strips(array.T, entries))
        return
    m, n = array.shape
    height = max(1, min(m, entries))
    width = entries // height
    for left in range(0, n, width):
        for top in range(0, m, height):
            yield slice(top, top + height), slice(left, left + width)
