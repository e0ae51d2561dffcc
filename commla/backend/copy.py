"""The host's one copy kernel: target = alpha source + beta target, along runs of rows and columns.

Compiled. It packs, unpacks, transposes, conjugates, converts and adds, as `cuda/axpby.cu` does.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as Index
from cython import bint, cast, cfunc, declare, p_char, p_double, p_float, p_Py_ssize_t, pointer
from cython.cimports import numpy as cnp
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.ref import Py_INCREF
from cython.cimports.libc.string import memcpy, memmove
from numpy.typing import NDArray

from commla.layout.axis import Runs

cnp.import_array()

SOURCE, TARGET = 0, 1  # the sides of `Runs`

TILE = declare(Index, 256)  # indices of each axis whose addresses are worked out at once
BAND = declare(Index, 8)  # lines of the target that a transposition fills together
SHORT_RUN = declare(Index, 4)  # entries; runs that average fewer are copied entry by entry

Given: Any = cython.fused_type(cython.float, cython.double)
Wanted: Any = cython.fused_type(cython.float, cython.double)
Pair: Any = cython.struct(real=cython.double, imag=cython.double)

# One axis of a copy: its runs, and the bytes between neighbours in the source and in the target.
Side: Any = cython.struct(runs=p_Py_ssize_t, count=Index, size=Index, source=Index, target=Index)
Formula: Any = cython.struct(
    alpha=Pair,
    beta=Pair,
    conj=bint,
    is_plain=bint,  # only bytes move
    source_bytes=Index,
    target_bytes=Index,
    source_is_complex=bint,
    target_is_complex=bint,
)


def cut(runs: bytes, first: Index, last: Index, packed: Index = -1) -> Runs:
    """The indices `first:last` of some runs. On a `packed` side they become 0, 1, 2 and so on."""
    rows, count = _rows(runs), len(runs) // 24 - 1
    if first == 0 and last == rows[3 * count + 2] and packed < 0:
        return runs
    begin, end = _run_at(rows, count, first), _run_at(rows, count, last - 1) + 1
    result = PyBytes_FromStringAndSize(cython.NULL, 24 * (end - begin + 1))
    row = _rows(result)
    for r in range(begin, end):
        position = max(first, rows[3 * r + 2])
        row[0] = rows[3 * r] + position - rows[3 * r + 2]
        row[1] = rows[3 * r + 1] + position - rows[3 * r + 2]
        row[2] = position - first
        if packed >= 0:
            row[packed] = row[2]
        if (
            r == begin
            or row[0] - row[-3] != row[2] - row[-1]
            or row[1] - row[-2] != row[2] - row[-1]
        ):
            row += 3
    row[0], row[1], row[2] = 0, 0, last - first
    return result[: cast(p_char, row + 3) - cast(p_char, result)]


def as_slice(runs: bytes, side: Index) -> slice | None:
    """One side's indices, if there is a single run."""
    rows = _rows(runs)
    return slice(rows[side], rows[side] + rows[5]) if len(runs) == 48 else None


def size_of(runs: bytes) -> int:
    return _rows(runs)[len(runs) // 8 - 1]


def span(size: Index) -> Runs:
    """All indices below `size`, on both sides."""
    row = declare("Py_ssize_t[6]", [0, 0, 0, 0, 0, size])
    return PyBytes_FromStringAndSize(cast(p_char, row), 48)


def packed(
    buffer: cnp.ndarray, offset: Index, dtype: Any, shape: tuple[int, int], row_major: bint
) -> NDArray[Any]:
    """A stretch of a message, as a matrix."""
    sides = declare("Py_ssize_t[2]", [shape[0], shape[1]])
    if offset + sides[0] * sides[1] * dtype.itemsize > cnp.PyArray_NBYTES(buffer):
        raise ValueError("the buffer is too short for its message")
    order = cnp.NPY_ARRAY_CARRAY if row_major else cnp.NPY_ARRAY_FARRAY
    array = cnp.PyArray_New(
        cnp.ndarray,
        2,
        cast(pointer[cnp.npy_intp], sides),
        dtype.num,
        cython.NULL,
        buffer.data + offset,
        0,
        order,
        None,
    )
    Py_INCREF(buffer)  # the array takes over this reference
    cnp.PyArray_SetBaseObject(array, buffer)
    return array


def axpby(copies: list) -> None:
    """Carry out a list of `base.Copy`."""
    for _, source, target, rows, cols, alpha, beta, conj in copies:
        _axpby(source, target, rows, cols, alpha, beta, conj)


def add_lower(source: cnp.ndarray, target: cnp.ndarray, tops: cnp.ndarray, beta: complex) -> None:
    """target = source + beta target, in column `j` from row `tops[j]` down. Tops never fall."""
    m, n = target.shape[0], target.shape[1]
    down, across = _side(span(m), source, target, 0), _side(span(n), source, target, 1)
    f, top = _formula(source, target, 1, beta, False), cast(p_Py_ssize_t, tops.data)
    by_columns: bint = m == 1 or (down.source == f.source_bytes and down.target == f.target_bytes)
    by_rows: bint = n == 1 or (across.source == f.source_bytes and across.target == f.target_bytes)
    if tops.shape[0] != n or not (by_columns or by_rows):
        raise ValueError("a triangle is added between arrays of one order")
    if by_columns:
        for j in range(n):
            i = max(0, min(m, top[j]))
            x = source.data + i * down.source + j * across.source
            _run(x, target.data + i * down.target + j * across.target, m - i, f)
        return
    width: Index = 0
    for i in range(m):
        while width < n and top[width] <= i:
            width += 1
        _run(source.data + i * down.source, target.data + i * down.target, width, f)


@cfunc
def _axpby(
    source: cnp.ndarray,
    target: cnp.ndarray,
    rows: bytes,
    cols: bytes,
    alpha: complex,
    beta: complex,
    conj: bint,
) -> cython.void:
    """A target with beta = 0 is never read. The two share no memory, or are the same entries."""
    down, across = _side(rows, source, target, 0), _side(cols, source, target, 1)
    f = _formula(source, target, alpha, beta, conj)
    # The fast axis is the one along the target's memory.
    if down.size == 1 or (across.size > 1 and abs(across.target) < abs(down.target)):
        fast, slow = across, down
    else:
        fast, slow = down, across
    is_along: bint = fast.source == f.source_bytes and fast.target == f.target_bytes
    x, y = source.data, target.data
    with cython.nogil:
        if is_along and fast.size >= SHORT_RUN * fast.count:
            _by_runs(x, y, fast, slow, f)
        else:
            _by_tiles(x, y, fast, slow, f)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _by_runs(x: p_char, y: p_char, fast: Side, slow: Side, f: Formula) -> cython.void:
    """For arrays of one order, line by line."""
    for s in range(slow.count):
        for line in range(slow.runs[3 * s + 5] - slow.runs[3 * s + 2]):
            given = x + (slow.runs[3 * s] + line) * slow.source
            wanted = y + (slow.runs[3 * s + 1] + line) * slow.target
            for r in range(fast.count):
                run = fast.runs + 3 * r
                _run(
                    given + run[0] * fast.source, wanted + run[1] * fast.target, run[5] - run[2], f
                )


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _by_tiles(x: p_char, y: p_char, fast: Side, slow: Side, f: Formula) -> cython.void:
    """For arrays of opposite orders, or short runs: with the offset of each index listed."""
    fast_x, fast_y = declare("Py_ssize_t[256]"), declare("Py_ssize_t[256]")  # TILE each
    slow_x, slow_y = declare("Py_ssize_t[256]"), declare("Py_ssize_t[256]")
    band = declare("double[4096]")  # BAND lines of TILE entries of the largest kind
    lines, size = cast(p_char, band), f.source_bytes
    for left in range(0, slow.size, 256):
        width = _offsets(slow, left, slow_x, slow_y)
        for top in range(0, fast.size, 256):
            height = _offsets(fast, top, fast_x, fast_y)
            is_unbroken: bint = True
            for i in range(1, height):
                is_unbroken &= fast_y[i] - fast_y[i - 1] == f.target_bytes
            for first in range(0, width, 8):
                count = min(BAND, width - first)
                _load(x, fast_x, height, slow_x + first, count, lines, size)
                for j in range(count):
                    line, wanted = lines + TILE * j * size, y + slow_y[first + j]
                    if is_unbroken:
                        _run(line, wanted + fast_y[0], height, f)
                    else:
                        _scatter(line, wanted, fast_y, height, f)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _load(
    x: p_char,
    fast: p_Py_ssize_t,
    height: Index,
    slow: p_Py_ssize_t,
    count: Index,
    lines: p_char,
    size: Index,
) -> cython.void:
    """Gather a band of lines. If they cross the source's memory, each cache line is read once."""
    if count == BAND:
        for i in range(height):
            for j in range(8):
                _move(x + fast[i] + slow[j], lines + (256 * j + i) * size, size)
    else:
        for j in range(count):
            for i in range(height):
                _move(x + fast[i] + slow[j], lines + (256 * j + i) * size, size)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _scatter(
    line: p_char, y: p_char, offsets: p_Py_ssize_t, count: Index, f: Formula
) -> cython.void:
    """Write consecutive values to listed offsets."""
    if f.is_plain:
        for i in range(count):
            _move(line + i * f.source_bytes, y + offsets[i], f.source_bytes)
        return
    first: Index = 0
    for i in range(1, count + 1):
        if i == count or offsets[i] != offsets[i - 1] + f.target_bytes:
            _run(line + first * f.source_bytes, y + offsets[first], i - first, f)
            first = i


@cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _move(x: p_char, y: p_char, size: Index) -> cython.void:
    """One entry. With a constant size, memcpy is a single instruction."""
    if size == 8:
        memcpy(y, x, 8)
    elif size == 4:
        memcpy(y, x, 4)
    else:
        memcpy(y, x, 16)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _offsets(side: Side, first: Index, source: p_Py_ssize_t, target: p_Py_ssize_t) -> Index:
    """List a tile's offsets in bytes, from an index on. Returns how many there are."""
    count = min(TILE, side.size - first)
    run = side.runs + 3 * _run_at(side.runs, side.count, first)
    for i in range(count):
        if first + i == run[5]:
            run += 3
        source[i] = (run[0] + first + i - run[2]) * side.source
        target[i] = (run[1] + first + i - run[2]) * side.target
    return count


@cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _run(x: p_char, y: p_char, count: Index, f: Formula) -> cython.void:
    """Entries that are neighbours on both sides."""
    if f.is_plain:
        memmove(y, x, count * f.target_bytes)
        return
    source_is_single: bint = f.source_bytes == (8 if f.source_is_complex else 4)
    target_is_single: bint = f.target_bytes == (8 if f.target_is_complex else 4)
    if source_is_single and target_is_single:
        _typed_axpby(cast(p_float, x), cast(p_float, y), count, f)
    elif source_is_single:
        _typed_axpby(cast(p_float, x), cast(p_double, y), count, f)
    elif target_is_single:
        _typed_axpby(cast(p_double, x), cast(p_float, y), count, f)
    else:
        _typed_axpby(cast(p_double, x), cast(p_double, y), count, f)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _typed_axpby(x: pointer[Given], y: pointer[Wanted], count: Index, f: Formula) -> cython.void:
    """On consecutive entries, worked out in double precision."""
    alpha, beta = f.alpha.real, f.beta.real
    has_real_factors: bint = f.alpha.imag == 0 and f.beta.imag == 0
    if has_real_factors and f.source_is_complex == f.target_is_complex and not f.conj:
        count *= 2 if f.target_is_complex else 1
        if beta == 0:
            for i in range(count):
                y[i] = alpha * x[i]
        elif alpha == 1 and beta == 1:
            for i in range(count):
                y[i] += x[i]
        else:
            for i in range(count):
                y[i] = alpha * x[i] + beta * y[i]
        return
    for i in range(count):
        value = Pair(x[2 * i], x[2 * i + 1]) if f.source_is_complex else Pair(x[i], 0)
        value = _times(f.alpha, Pair(value.real, -value.imag) if f.conj else value)
        if beta != 0 or f.beta.imag != 0:
            kept = _times(
                f.beta, Pair(y[2 * i], y[2 * i + 1]) if f.target_is_complex else Pair(y[i], 0)
            )
            value = Pair(value.real + kept.real, value.imag + kept.imag)
        if f.target_is_complex:
            y[2 * i], y[2 * i + 1] = value.real, value.imag
        else:
            y[i] = value.real


@cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _times(factor: Pair, x: Pair) -> Pair:
    """A real factor scales the parts apart, so an infinity in one makes no NaN in the other."""
    if factor.imag == 0:
        return Pair(factor.real * x.real, factor.real * x.imag)
    return Pair(
        factor.real * x.real - factor.imag * x.imag, factor.real * x.imag + factor.imag * x.real
    )


@cfunc
def _formula(
    source: cnp.ndarray, target: cnp.ndarray, alpha: complex, beta: complex, conj: bint
) -> Formula:
    if not cnp.PyArray_ISWRITEABLE(target):
        raise ValueError("the target of a copy is read-only")
    f = declare(Formula)
    f.alpha, f.beta = Pair(alpha.real, alpha.imag), Pair(beta.real, beta.imag)
    f.source_bytes, f.source_is_complex = _item_bytes(source), cnp.PyArray_ISCOMPLEX(source)
    f.target_bytes, f.target_is_complex = _item_bytes(target), cnp.PyArray_ISCOMPLEX(target)
    f.conj = conj and f.source_is_complex
    is_same_type = cnp.PyArray_TYPE(source) == cnp.PyArray_TYPE(target)
    f.is_plain = is_same_type and alpha == 1 and beta == 0 and not f.conj
    return f


@cfunc
def _side(runs: bytes, source: cnp.ndarray, target: cnp.ndarray, dim: Index) -> Side:
    """Checked, since the kernel writes wherever the runs point."""
    rows, count = _rows(runs), len(runs) // 24 - 1
    if source.ndim != 2 or target.ndim != 2:
        raise ValueError("a copy is between matrices")
    for r in range(count):
        run = rows + 3 * r
        if min(run[0], run[1]) < 0 or run[5] - run[2] > min(
            source.shape[dim] - run[0], target.shape[dim] - run[1]
        ):
            raise IndexError("a copy reaches outside its arrays")
    return Side(rows, count, rows[3 * count + 2], source.strides[dim], target.strides[dim])


@cfunc
def _item_bytes(array: cnp.ndarray) -> Index:
    if cnp.PyArray_TYPE(array) not in (
        cnp.NPY_FLOAT,
        cnp.NPY_DOUBLE,
        cnp.NPY_CFLOAT,
        cnp.NPY_CDOUBLE,
    ) or not cnp.PyArray_ISNOTSWAPPED(array):
        raise TypeError(f"cannot copy an array of {array.dtype}")
    return cnp.PyArray_ITEMSIZE(array)


@cfunc
@cython.exceptval(check=False)
def _rows(runs: bytes) -> p_Py_ssize_t:
    return cast(p_Py_ssize_t, cast(p_char, runs))


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _run_at(rows: p_Py_ssize_t, count: Index, position: Index) -> Index:
    low: Index = 0
    while count - low > 1:
        middle = (low + count) >> 1
        if rows[3 * middle + 2] <= position:
            low = middle
        else:
            count = middle
    return low
