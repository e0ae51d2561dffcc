"""Row swaps in LAPACK's form, where step `i` swaps row `i` with row `swaps[i]`.

Compiled: the loops are sequential, and on a column-major matrix they wait on memory.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import cast, cfunc, declare, p_Py_ssize_t, pointer
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcpy
from numpy.typing import ArrayLike

from commla.layout.axis import Indices

cnp.import_array()

Pair: Any = cython.struct(real=cython.double, imag=cython.double)
Entry: Any = cython.fused_type(cython.uint, cython.ulonglong, Pair)

CACHE_LINE = declare(Index, 64)


def order_after(swaps: ArrayLike, count: Index) -> Indices:
    """Which of `count` rows ends up in each place."""
    pivots, order = _checked(swaps, count), cast(cnp.ndarray, np.empty(count, np.int64))
    rows, other = _data(order), _data(pivots)
    for i in range(count):
        rows[i] = i
    for i in range(pivots.shape[0]):
        rows[i], rows[other[i]] = rows[other[i]], rows[i]
    return order


def swaps_to_front(rows: ArrayLike) -> Indices:
    """The swaps that bring these different rows to the front, in this order."""
    swaps = cast(cnp.ndarray, np.array(rows, np.int64))
    places = _data(swaps)
    for front in range(swaps.shape[0]):
        # A row has left its place only if it was at the front before its turn.
        while 0 <= places[front] < front and places[places[front]] > places[front]:
            places[front] = places[places[front]]
    return swaps


def swap_rows(a: cnp.ndarray, swaps: ArrayLike) -> None:
    """Of a host array in either order."""
    pivots = _checked(swaps, a.shape[0])
    size, count = cnp.PyArray_ITEMSIZE(a), pivots.shape[0]
    if a.shape[0] < 2 or a.shape[1] == 0 or count == 0:
        return
    if a.strides[0] != size and a.strides[1] == size:
        _swap_whole_rows(a, _data(pivots), count)
    elif a.strides[0] == size and a.shape[1] > 1 and count * CACHE_LINE > a.shape[0] * size:
        permute_rows(a, order_after(pivots, a.shape[0]))  # every cache line is needed anyway
    elif size == 4:
        _swap_in_columns(cast(cython.p_uint, a.data), a, _data(pivots), count)
    elif size == 8:
        _swap_in_columns(cast(cython.p_ulonglong, a.data), a, _data(pivots), count)
    else:
        _swap_in_columns(cast(pointer[Pair], a.data), a, _data(pivots), count)


def permute_rows(a: cnp.ndarray, order: ArrayLike) -> None:
    """a = a[order], for a column-major array. Each column streams through the cache once."""
    rows, size = _checked(order, a.shape[0]), cnp.PyArray_ITEMSIZE(a)
    if rows.shape[0] != a.shape[0] or (a.shape[0] > 1 and a.strides[0] != size):
        raise ValueError("expected a column-major array, and a place for each of its rows")
    column = cast(cnp.ndarray, np.empty(a.shape[0], a.dtype))
    if size == 4:
        _gather_columns(
            cast(cython.p_uint, a.data), cast(cython.p_uint, column.data), a, _data(rows)
        )
    elif size == 8:
        words = cast(cython.p_ulonglong, column.data)
        _gather_columns(cast(cython.p_ulonglong, a.data), words, a, _data(rows))
    else:
        _gather_columns(
            cast(pointer[Pair], a.data), cast(pointer[Pair], column.data), a, _data(rows)
        )


@cfunc
def _gather_columns(
    column: pointer[Entry], old: pointer[Entry], a: cnp.ndarray, order: p_Py_ssize_t
) -> cython.void:
    m, size = a.shape[0], cast(Index, cnp.PyArray_ITEMSIZE(a))
    for _ in range(a.shape[1]):
        memcpy(old, column, m * size)
        for i in range(m):
            column[i] = old[order[i]]
        column += a.strides[1] // size


@cfunc
def _swap_in_columns(
    first: pointer[Entry], a: cnp.ndarray, swaps: p_Py_ssize_t, count: Index
) -> cython.void:
    size = cast(Index, cnp.PyArray_ITEMSIZE(a))
    down, across = a.strides[0] // size, a.strides[1] // size
    for left in range(0, a.shape[1], 4):  # several columns at once keep more reads under way
        for i in range(count):
            for j in range(left, min(left + 4, a.shape[1])):
                x, y = i * down + j * across, swaps[i] * down + j * across
                first[x], first[y] = first[y], first[x]


@cfunc
def _swap_whole_rows(a: cnp.ndarray, swaps: p_Py_ssize_t, count: Index) -> cython.void:
    words = a.shape[1] * cnp.PyArray_ITEMSIZE(a) // 4
    for i in range(count):
        one = cast(cython.p_uint, a.data + i * a.strides[0])
        other = cast(cython.p_uint, a.data + swaps[i] * a.strides[0])
        for j in range(words if swaps[i] != i else 0):
            one[j], other[j] = other[j], one[j]


@cfunc
def _checked(rows: ArrayLike, count: Index) -> cnp.ndarray:
    words = cast(cnp.ndarray, np.ascontiguousarray(rows, np.int64))
    for i in range(words.shape[0]):
        if i >= count or not 0 <= _data(words)[i] < count:
            raise IndexError(f"cannot swap row {i} with row {_data(words)[i]} of {count}")
    return words


@cfunc
@cython.exceptval(check=False)
def _data(words: cnp.ndarray) -> p_Py_ssize_t:
    return cast(p_Py_ssize_t, words.data)
