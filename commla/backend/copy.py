"""The host's one copy kernel: target = alpha source + beta target, along runs of rows and columns.

Compiled. It packs, unpacks, transposes, conjugates, converts and adds, all over or in a
staircase, as `cuda/axpby.cu` does.
"""

from __future__ import annotations

from typing import Any

import cython
from cython import Py_ssize_t as Index
from cython import bint, cast, cfunc, declare, p_char, p_double, p_float, p_Py_ssize_t, pointer
from cython.cimports import numpy as cnp
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.pyport import PY_SSIZE_T_MAX
from cython.cimports.cpython.ref import Py_INCREF
from cython.cimports.libc.string import memcpy, memmove, memset
from numpy.typing import NDArray

from commla.layout.axis import Indices, Runs

cnp.import_array()

SOURCE, TARGET = 0, 1  # the sides of `Runs`

TILE = declare(Index, 256)  # the side of one; C arrays spell it out again
SHORT_RUN = declare(Index, 4)  # entries; runs that average fewer are copied entry by entry

Given: Any = cython.fused_type(cython.float, cython.double)
Wanted: Any = cython.fused_type(cython.float, cython.double)
Factor: Any = cython.fused_type(cython.float, cython.double)
Pair: Any = cython.struct(real=cython.double, imag=cython.double)

# One axis of a copy: its runs, and the bytes between neighbours in the source and in the target.
Side: Any = cython.struct(runs=p_Py_ssize_t, count=Index, size=Index, source=Index, target=Index)
Formula: Any = cython.struct(
    alpha=Pair,
    beta=Pair,
    conj=bint,
    is_plain=bint,  # only bytes move
    clears=bint,
    source_bytes=Index,
    target_bytes=Index,
    source_is_complex=bint,
    target_is_complex=bint,
)
# Of the target, if only a staircase is written: the first row of each column. Else `tops` is null.
Stairs: Any = cython.struct(tops=p_Py_ssize_t, columns=Index, by_rows=bint)
Range: Any = cython.struct(first=Index, last=Index)
# One side of a tile: each position's two indices and the end of its run; and the target's extremes.
Listed: Any = cython.struct(
    side=Side,
    count=Index,
    runs=Index,
    source="Py_ssize_t[256]",
    target="Py_ssize_t[256]",
    ends="Py_ssize_t[256]",
    least=Index,
    most=Index,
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


@cython.ccall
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


def flat(box: cnp.ndarray, row_major: bint) -> NDArray[Any] | None:
    """`Backend.flat`."""
    if not (cnp.PyArray_IS_C_CONTIGUOUS(box) if row_major else cnp.PyArray_IS_F_CONTIGUOUS(box)):
        return None
    nbytes: cnp.npy_intp = cnp.PyArray_NBYTES(box)
    flags = cnp.NPY_ARRAY_CARRAY if cnp.PyArray_ISWRITEABLE(box) else cnp.NPY_ARRAY_CARRAY_RO
    array = cnp.PyArray_New(
        cnp.ndarray, 1, cython.address(nbytes), cnp.NPY_UINT8, cython.NULL, box.data, 0, flags, None
    )
    Py_INCREF(box)
    cnp.PyArray_SetBaseObject(array, box)
    return array


def copy(
    source: cnp.ndarray,
    target: cnp.ndarray,
    alpha: complex = 1,
    beta: complex = 0,
    conj: bint = False,
    tops: Indices | None = None,
) -> None:
    """`Backend.copy`."""
    if target.shape[0] and target.shape[1]:
        rows, cols = span(target.shape[0]), span(target.shape[1])
        _axpby(source, target, rows, cols, alpha, beta, conj, tops)


def axpby(copies: list) -> None:
    """Carry out a list of `base.Copy`."""
    for _, source, target, rows, cols, alpha, beta, conj, tops in copies:
        _axpby(source, target, rows, cols, alpha, beta, conj, tops)


@cfunc
def _axpby(
    source: cnp.ndarray,
    target: cnp.ndarray,
    rows: bytes,
    cols: bytes,
    alpha: complex,
    beta: complex,
    conj: bint,
    tops: Any,
) -> cython.void:
    """A target with beta = 0 is never read. The two share no memory, or are the same entries."""
    down, across = _side(rows, source, target, 0), _side(cols, source, target, 1)
    f = _formula(source, target, alpha, beta, conj)
    # The fast axis is the one along the target's memory.
    by_rows: bint = down.size == 1 or (across.size > 1 and abs(across.target) < abs(down.target))
    fast, slow = across if by_rows else down, down if by_rows else across
    stairs = _stairs(tops, target, by_rows)
    is_along: bint = fast.source == f.source_bytes and fast.target == f.target_bytes
    x, y = source.data, target.data
    with cython.nogil:
        if is_along and fast.size >= SHORT_RUN * fast.count:
            _by_runs(x, y, fast, slow, stairs, cython.address(f))
        elif is_along and f.is_plain and not stairs.tops:
            _by_entries(x, y, fast, slow, f.target_bytes)
        else:
            _by_tiles(x, y, fast, slow, stairs, cython.address(f))


@cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _written(stairs: Stairs, line: Index) -> Range:
    """The target's indices along one of its lines that may change."""
    if not stairs.tops:
        return Range(0, PY_SSIZE_T_MAX)
    if not stairs.by_rows:
        return Range(stairs.tops[line], PY_SSIZE_T_MAX)
    low, high = declare(Index, 0), stairs.columns
    while low < high:
        middle = (low + high) >> 1
        if stairs.tops[middle] <= line:
            low = middle + 1
        else:
            high = middle
    return Range(0, low)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _by_runs(
    x: p_char, y: p_char, fast: Side, slow: Side, stairs: Stairs, f: pointer[Formula]
) -> cython.void:
    """For arrays of one order, line by line."""
    for s in range(slow.count):
        for line in range(slow.runs[3 * s + 5] - slow.runs[3 * s + 2]):
            given = x + (slow.runs[3 * s] + line) * slow.source
            wanted = y + (slow.runs[3 * s + 1] + line) * slow.target
            written = _written(stairs, slow.runs[3 * s + 1] + line)
            for r in range(fast.count):
                run = fast.runs + 3 * r
                first = max(run[1], written.first)
                if (count := min(run[1] + run[5] - run[2], written.last) - first) > 0:
                    start = run[0] + first - run[1]
                    _run(given + start * fast.source, wanted + first * fast.target, count, f)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _by_entries(x: p_char, y: p_char, fast: Side, slow: Side, size: Index) -> cython.void:
    """For arrays of one order and short runs: line by line, with the indices listed."""
    along = declare(Listed)
    top: Index = 0
    while top < fast.size:
        _list(fast, top, cython.address(along))
        for s in range(slow.count):
            for line in range(slow.runs[3 * s + 5] - slow.runs[3 * s + 2]):
                given = x + (slow.runs[3 * s] + line) * slow.source
                wanted = y + (slow.runs[3 * s + 1] + line) * slow.target
                for i in range(along.count):
                    _move(given + along.source[i] * size, wanted + along.target[i] * size, size)
        top += along.count


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _by_tiles(
    x: p_char, y: p_char, fast: Side, slow: Side, stairs: Stairs, f: pointer[Formula]
) -> cython.void:
    """For arrays of opposite orders, or short runs: a tile at a time, with its indices listed."""
    along, lines = declare(Listed), declare(Listed)
    left: Index = 0
    while left < slow.size:
        _list(slow, left, cython.address(lines))
        top: Index = 0
        while top < fast.size:
            _list(fast, top, cython.address(along))
            for j in range(0, lines.count, 8):
                _eight_lines(x, y, cython.address(along), cython.address(lines), j, stairs, f)
            top += along.count
        left += lines.count


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _eight_lines(
    x: p_char,
    y: p_char,
    along: pointer[Listed],
    lines: pointer[Listed],
    j: Index,
    stairs: Stairs,
    f: pointer[Formula],
) -> cython.void:
    """Eight at once use up each cache line of a transposed source as it arrives.

    Entries that change on the way, or that a staircase cuts off, are first lined up as they are.
    """
    count, size, fast, slow = min(8, lines.count - j), f.source_bytes, along.side, lines.side
    staging = declare("double[8 * 2 * 260]")
    is_whole, is_empty = declare(bint, True), declare(bint, True)
    for k in range(count):
        written = _written(stairs, lines.target[j + k])
        is_whole &= written.first <= along.least and along.most < written.last
        is_empty &= written.first > along.most or along.least >= written.last
    if is_empty:
        return
    staged, lead = cast(p_char, staging), 260 * size  # at a power of two, lines share cache sets
    is_direct: bint = f.is_plain and is_whole
    has_runs: bint = fast.target == f.target_bytes and along.count >= SHORT_RUN * along.runs
    if has_runs and slow.source == size and count == 8 and lines.ends[j] >= j + 8:
        i: Index = 0
        while i < along.count:
            given = x + lines.source[j] * size + along.source[i] * fast.source
            length = along.ends[i] - i
            if is_direct:
                wanted = y + lines.target[j] * slow.target + along.target[i] * size
                _transpose(given, fast.source, wanted, slow.target, length, size)
            else:
                _transpose(given, fast.source, staged + i * size, lead, length, size)
            i += length
    else:
        reads, writes = declare("Py_ssize_t[8]"), declare("Py_ssize_t[8]")
        for k in range(count):
            reads[k] = lines.source[j + k] * slow.source
            writes[k] = lines.target[j + k] * slow.target if is_direct else k * lead
        for place in range(along.count):
            given = x + along.source[place] * fast.source
            wanted = y + along.target[place] * fast.target if is_direct else staged + place * size
            for k in range(count):
                _move(given + reads[k], wanted + writes[k], size)
    for k in range(0 if is_direct else count):
        wanted = y + lines.target[j + k] * slow.target
        written = _written(stairs, lines.target[j + k])
        if has_runs:
            _store_runs(staged + k * lead, wanted, along, written, f)
        else:
            _store_entries(staged + k * lead, wanted, along, written, f)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _store_runs(
    x: p_char, y: p_char, along: pointer[Listed], written: Range, f: pointer[Formula]
) -> cython.void:
    """From entries that have been lined up, into a line of the target."""
    i: Index = 0
    while i < along.count:
        first = max(along.target[i], written.first)
        if (length := min(along.target[i] + along.ends[i] - i, written.last) - first) > 0:
            start = i + first - along.target[i]
            _run(x + start * f.source_bytes, y + first * f.target_bytes, length, f)
        i = along.ends[i]


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _store_entries(
    x: p_char, y: p_char, along: pointer[Listed], written: Range, f: pointer[Formula]
) -> cython.void:
    """The same for short runs, by way of a copy of the target's entries."""
    memory, size, stride = declare("double[2 * 256]"), f.target_bytes, along.side.target
    line = cast(p_char, memory)
    for i in range(along.count):
        _move(y + along.target[i] * stride, line + i * size, size)
    _run(x, line, along.count, f)
    for i in range(along.count):
        if written.first <= along.target[i] < written.last:
            _move(line + i * size, y + along.target[i] * stride, size)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _list(side: Side, first: Index, listed: pointer[Listed]) -> cython.void:
    """A tile's indices, from a position on."""
    run = side.runs + 3 * _run_at(side.runs, side.count, first)
    listed.side, listed.count, listed.runs = side, min(TILE, side.size - first), 1
    listed.least, listed.most = PY_SSIZE_T_MAX, 0
    for i in range(listed.count):
        if first + i == run[5]:
            run, listed.runs = run + 3, listed.runs + 1
        listed.source[i] = run[0] + first + i - run[2]
        listed.target[i] = index = run[1] + first + i - run[2]
        listed.ends[i] = min(listed.count, run[5] - first)
        listed.least, listed.most = min(listed.least, index), max(listed.most, index)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _transpose(
    x: p_char, x_lead: Index, y: p_char, y_lead: Index, length: Index, size: Index
) -> cython.void:
    """So many lines of eight entries become eight lines. Each size is compiled as a constant."""
    if size == 8:
        _interleave(x, x_lead, y, y_lead, length, 8)
    elif size == 4:
        _interleave(x, x_lead, y, y_lead, length, 4)
    else:
        _interleave(x, x_lead, y, y_lead, length, 16)


@cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _interleave(
    x: p_char, x_lead: Index, y: p_char, y_lead: Index, length: Index, size: Index
) -> cython.void:
    """Two lines at a time: with fewer instructions, more cache misses are under way at once."""
    pair = declare("double[4]")
    for _ in range(length >> 1):
        for k in range(8):
            memcpy(pair, x + k * size, size)
            memcpy(cast(p_char, pair) + size, x + x_lead + k * size, size)
            memcpy(y + k * y_lead, pair, 2 * size)
        x, y = x + 2 * x_lead, y + 2 * size
    for k in range(8 * (length & 1)):
        memcpy(y + k * y_lead, x + k * size, size)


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
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _run(x: p_char, y: p_char, count: Index, f: pointer[Formula]) -> cython.void:
    """Entries that are neighbours on both sides."""
    if f.is_plain:
        memmove(y, x, count * f.target_bytes)
        return
    if f.clears:
        memset(y, 0, count * f.target_bytes)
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
def _typed_axpby(
    x: pointer[Given], y: pointer[Wanted], count: Index, f: pointer[Formula]
) -> cython.void:
    """On consecutive entries, in the precision of the finer side."""
    if Given is cython.float and Wanted is cython.float:
        _axpby_in(x, y, count, f, cast(cython.float, f.alpha.real), cast(cython.float, f.beta.real))
    else:
        _axpby_in(x, y, count, f, f.alpha.real, f.beta.real)


@cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _axpby_in(
    x: pointer[Given],
    y: pointer[Wanted],
    count: Index,
    f: pointer[Formula],
    alpha: Factor,
    beta: Factor,
) -> cython.void:
    """With the factors' real parts, whose type sets the precision if they are all there is."""
    has_real_factors: bint = f.alpha.imag == 0 and f.beta.imag == 0
    keeps: bint = f.beta.real != 0 or f.beta.imag != 0
    if has_real_factors and f.source_is_complex == f.target_is_complex and not f.conj:
        count *= 2 if f.target_is_complex else 1
        if not keeps:
            for i in range(count):
                y[i] = alpha * x[i]
        elif alpha == 1 and beta == 1:
            for i in range(count):
                y[i] += x[i]
        else:
            for i in range(count):
                y[i] = alpha * x[i] + beta * y[i]
        return
    if has_real_factors and f.source_is_complex and f.target_is_complex:  # and conjugated
        for i in range(0, 2 * count, 2):
            if not keeps:
                y[i], y[i + 1] = alpha * x[i], -alpha * x[i + 1]
            else:
                y[i], y[i + 1] = alpha * x[i] + beta * y[i], beta * y[i + 1] - alpha * x[i + 1]
        return
    for i in range(count):
        value = Pair(x[2 * i], x[2 * i + 1]) if f.source_is_complex else Pair(x[i], 0)
        value = _times(f.alpha, Pair(value.real, -value.imag) if f.conj else value)
        if keeps:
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
    f.clears = alpha == 0 and beta == 0
    return f


@cfunc
def _stairs(tops: Any, target: cnp.ndarray, by_rows: bint) -> Stairs:
    if tops is None:
        return Stairs(cython.NULL, 0, by_rows)
    words: cnp.ndarray = tops
    is_plain = cnp.PyArray_TYPE(words) == cnp.NPY_INT64 and cnp.PyArray_ISCARRAY_RO(words)
    if not is_plain or cnp.PyArray_SIZE(words) != target.shape[1]:
        raise ValueError("a staircase needs a top for each column of its target")
    return Stairs(cast(p_Py_ssize_t, words.data), target.shape[1], by_rows)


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
