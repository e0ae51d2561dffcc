"""Local products on the host, into a whole array or into a staircase.

Compiled. OpenBLAS has two kernels for real products with AVX-512. The usual one packs both operands
first. The other packs nothing, and takes products of up to 10^6 multiply-adds
(`dgemm_small_kernel_permit_skylakex.c`). Where that one is faster, a product is cut to its size.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, cfunc, declare, p_char, p_double, p_float, p_Py_ssize_t, pointer
from cython.cimports import numpy as cnp
from cython.cimports.cpython.time import perf_counter
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy

from commla.backend import blas

cnp.import_array()

SMALL_PRODUCT = declare(Index, 1_000_000)
FEW_COLUMNS = declare(Index, 8)  # packing a would take longer than a product with so few
TILE_ROWS, TILE_COLUMNS = declare(Index, 32), declare(Index, 6)  # of c, in the kernel's registers
SHALLOW, DEEPEST = declare(Index, 160), declare(Index, 640)  # a strip of a fills L1, or half of L2
BLOCK_ENTRIES = declare(Index, 1 << 18)  # of b, which every strip reads again from the cache
CACHED_ENTRIES = declare(Index, 1 << 16)  # a transposed b this small is read where it lies
MANY_USES = declare(Index, 192)  # of each entry, which repay its transposition

_is_serial, _prefers_strips = declare(bint, False), declare(bint, False)
_has_long_integers = declare(bint, blas.INTEGER.itemsize == 8)
_seconds = declare(p_double, cast(p_double, cast(cnp.ndarray, blas.SECONDS).data))
_routines = declare("size_t[8]", [blas.address(p + r) for r in ("gemm", "gemv") for p in "sdcz"])

# Entry (i, j) is at data + i down + j across, and BLAS gets it as `op` of a column-major array.
Operand: Any = cython.struct(data=p_char, down=Index, across=Index, lead=Index, op=cython.char)
Scalar: Any = cython.struct(real=cython.double, imag=cython.double)
# c = alpha a b + beta c, for a column-major c. The kinds are s, d, c and z.
Product: Any = cython.struct(
    m=Index,
    n=Index,
    k=Index,
    a=Operand,
    b=Operand,
    c=Operand,
    alpha=Scalar,
    beta=Scalar,
    kind=Index,
)


def configure(is_serial: bint, prefers_strips: bint) -> None:
    """Whether BLAS has one thread, and whether its kernel for small products is its fastest."""
    global _is_serial, _prefers_strips
    _is_serial, _prefers_strips = is_serial, is_serial and prefers_strips


def gemm(
    a: cnp.ndarray,
    b: cnp.ndarray,
    c: cnp.ndarray,
    alpha: complex,
    beta: complex,
    conj_a: bint = False,
    conj_b: bint = False,
) -> None:
    """`Backend.gemm`."""
    if not cnp.PyArray_SIZE(c) or (not a.shape[1] and beta == 1):
        return
    if conj_a and _needs_conjugating(a, c) and 4 * cnp.PyArray_SIZE(c) < cnp.PyArray_SIZE(a):
        np.conjugate(c, out=c)  # which spares a conjugated copy of the larger a
        gemm(a, b, c, alpha.conjugate(), beta.conjugate(), False, not conj_b)
        np.conjugate(c, out=c)
        return
    if conj_a and _needs_conjugating(a, c):
        a, conj_a = a.conj(), False
    if conj_b and _needs_conjugating(b, c):
        b, conj_b = b.conj(), False
    _multiply(_product(a, b, c, alpha, beta, conj_a, conj_b))


def gemm_lower(
    a: cnp.ndarray,
    b: cnp.ndarray,
    c: cnp.ndarray,
    alpha: complex,
    beta: complex,
    conj_a: bint,
    conj_b: bint,
    tops: cnp.ndarray,
    patches: cnp.ndarray,
) -> None:
    """`Backend.gemm_lower`, with one product for each patch.

    What that overwrites above the diagonal is put back before any signal handler can run.
    """
    if conj_a and _needs_conjugating(a, c):
        a, conj_a = a.conj(), False
    if conj_b and _needs_conjugating(b, c):
        b, conj_b = b.conj(), False
    whole, by_rows = _product(a, b, c, alpha, beta, conj_a, conj_b), _is_flipped(c)
    most: Index = 0
    for x in range(patches.shape[0]):
        patch = cast(p_Py_ssize_t, patches.data) + 5 * x
        most = max(most, patch[4] * (patch[3] - patch[2]))
    saved = bytearray(most * cnp.PyArray_ITEMSIZE(c))
    for x in range(patches.shape[0]):
        patch = cast(p_Py_ssize_t, patches.data) + 5 * x
        rows, cols = (patch + 2, patch) if by_rows else (patch, patch + 2)
        _keep_above(c, by_rows, cast(p_Py_ssize_t, tops.data), patch, saved, False)
        _multiply(_part(whole, rows[0], rows[1], cols[0], cols[1], 0, whole.k))
        _keep_above(c, by_rows, cast(p_Py_ssize_t, tops.data), patch, saved, True)


@cfunc
def _keep_above(
    c: cnp.ndarray,
    by_rows: bint,
    tops: p_Py_ssize_t,
    patch: p_Py_ssize_t,
    saved: p_char,
    back: bint,
) -> cython.void:
    """Save a patch's entries above the tops, or put them back."""
    top, left, right, crossed = patch[0], patch[2], patch[3], patch[4]
    size, j = cast(Index, cnp.PyArray_ITEMSIZE(c)), left
    for line in range(crossed if by_rows else right - left if crossed else 0):
        if by_rows:
            while j < right and tops[j] <= top + line:
                j += 1
            i, count = top + line, right - j
        else:
            i, j, count = top, left + line, min(crossed, tops[left + line] - top)
        entries = c.data + i * c.strides[0] + j * c.strides[1]
        memcpy(entries if back else saved, saved if back else entries, count * size)
        saved += count * size


@cfunc
@cython.exceptval(check=False)
def _is_flipped(c: cnp.ndarray) -> bint:
    """Whether BLAS gets c^T = b^T a^T. A row becomes a column, which GEMV takes."""
    return not _has_columns(c, 0) or (c.shape[0] == 1 < c.shape[1] and _has_columns(c, 1))


@cfunc
@cython.exceptval(check=False)
def _has_columns(a: cnp.ndarray, dim: Index) -> bint:
    """Whether it is column-major, or for `dim` 1 its transpose is."""
    m, n, size = a.shape[dim], a.shape[1 - dim], cast(Index, cnp.PyArray_ITEMSIZE(a))
    return (m <= 1 or a.strides[dim] == size) and (n <= 1 or a.strides[1 - dim] >= m * size)


@cfunc
@cython.exceptval(check=False)
def _needs_conjugating(a: cnp.ndarray, c: cnp.ndarray) -> bint:
    """BLAS conjugates only a matrix that it also transposes."""
    return cnp.PyArray_ISCOMPLEX(a) and _has_columns(a, _is_flipped(c))


@cfunc
def _operand(a: cnp.ndarray, dim: Index, conj: bint) -> Operand:
    """The array, or for `dim` 1 its transpose."""
    op: cython.char = ord("C") if conj and cnp.PyArray_ISCOMPLEX(a) else ord("T")
    along = 1 - dim
    if op == ord("T") and _has_columns(a, dim):
        op, along = ord("N"), dim
    lead = a.strides[1 - along] // cnp.PyArray_ITEMSIZE(a)
    lead = max(1, lead if a.shape[1 - along] > 1 else a.shape[along])
    if max(lead, a.shape[0], a.shape[1]) >> 31 and not _has_long_integers:
        raise OverflowError(blas.TOO_LARGE.format(max(lead, a.shape[0], a.shape[1])))
    return Operand(a.data, a.strides[dim], a.strides[1 - dim], lead, op)


@cfunc
def _product(
    a: cnp.ndarray,
    b: cnp.ndarray,
    c: cnp.ndarray,
    alpha: complex,
    beta: complex,
    conj_a: bint,
    conj_b: bint,
) -> Product:
    p, dim, dtype = declare(Product), cast(Index, _is_flipped(c)), cnp.PyArray_TYPE(c)
    if (a.shape[0], a.shape[1], b.shape[1]) != (c.shape[0], b.shape[0], c.shape[1]):
        raise ValueError("the shapes of a local product do not fit")
    if not cnp.PyArray_TYPE(a) == cnp.PyArray_TYPE(b) == dtype:
        raise TypeError("the operands of a local product differ in type")
    p.m, p.n, p.k = c.shape[dim], c.shape[1 - dim], a.shape[1]
    one, other = _operand(a, dim, conj_a), _operand(b, dim, conj_b)
    p.a, p.b, p.c = other if dim else one, one if dim else other, _operand(c, dim, False)
    p.alpha, p.beta = Scalar(alpha.real, alpha.imag), Scalar(beta.real, beta.imag)
    p.kind = 2 * cnp.PyArray_ISCOMPLEX(c) + (dtype in (cnp.NPY_DOUBLE, cnp.NPY_CDOUBLE))
    return p


@cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _part(
    p: Product, top: Index, bottom: Index, left: Index, right: Index, first: Index, last: Index
) -> Product:
    """Some rows and columns of c, and some terms of their sums. The first terms scale c."""
    p.m, p.n, p.k = min(p.m, bottom) - top, min(p.n, right) - left, min(p.k, last) - first
    p.a.data += top * p.a.down + first * p.a.across
    p.b.data += first * p.b.down + left * p.b.across
    p.c.data += top * p.c.down + left * p.c.across
    if first:
        p.beta = Scalar(1, 0)
    return p


@cfunc
def _multiply(p: Product) -> cython.void:
    if p.m <= 0 or p.n <= 0:
        return
    start = perf_counter()
    is_large: bint = cast(cython.double, p.m) * p.n * p.k > SMALL_PRODUCT
    with cython.nogil:
        if is_large and _is_serial and p.kind < 2 and 1 < p.n <= FEW_COLUMNS:
            _by_slices(p)
        elif not (is_large and _prefers_strips and _suits_strips(p) and _by_strips(p)):
            _call(p)
    _seconds[0] += perf_counter() - start


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _by_slices(p: Product) -> cython.void:
    """Small products with long lines of a, which is read once."""
    entries = SMALL_PRODUCT // FEW_COLUMNS
    length = min(p.m if p.a.op == ord("N") else p.k, entries // 8)
    height, depth = length, entries // length
    if p.a.op != ord("N"):
        height, depth = depth, height
    for down in range((p.m + height - 1) // height):
        for deep in range((p.k + depth - 1) // depth):
            top, first = down * height, deep * depth
            _call(_part(p, top, top + height, 0, p.n, first, first + depth))


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _suits_strips(p: Product) -> bint:
    """In single precision the two kernels are level. Transposing an operand must be repaid."""
    is_wide: bint = p.n > (2 * FEW_COLUMNS if p.a.op == ord("N") else MANY_USES)
    return p.kind == 1 and is_wide and p.m >= (MANY_USES if _copies_b(p) else TILE_ROWS)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _copies_b(p: Product) -> bint:
    return p.b.op != ord("N") and (p.k > SHALLOW or p.k * p.n > CACHED_ENTRIES)


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _by_strips(p: Product) -> bint:
    """Goto's loops, in float64: each strip of a meets a block of b. False if memory is short."""
    depth = _evenly(p.k, DEEPEST, 1)
    height = TILE_ROWS if depth <= SHALLOW else 2 * TILE_ROWS
    width = _evenly(p.n, BLOCK_ENTRIES // depth, TILE_COLUMNS)
    step = SMALL_PRODUCT // (height * depth) // TILE_COLUMNS * TILE_COLUMNS
    memory = cast(p_char, malloc(8 * depth * (height + _copies_b(p) * width) + 64))
    if not memory:
        return False
    strip = memory + (64 - cast(cython.size_t, memory) % 64)  # on a cache line
    for across in range((p.n + width - 1) // width):
        for deep in range((p.k + depth - 1) // depth):
            left, first = across * width, deep * depth
            block = _part(p, 0, p.m, left, left + width, first, first + depth)
            if _copies_b(p):
                block.b = _packed(block.b, block.k, block.n, strip + 8 * depth * height, block.k)
            for down in range((p.m + height - 1) // height):
                row = _part(block, down * height, (down + 1) * height, 0, block.n, 0, block.k)
                row.a = _packed(row.a, row.m, row.k, strip, height)
                for j in range((block.n + step - 1) // step):
                    _call(_part(row, 0, row.m, j * step, (j + 1) * step, 0, row.k))
    free(memory)
    return True


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _evenly(length: Index, most: Index, unit: Index) -> Index:
    """The size, in whole units, of equal pieces of about `most` or less."""
    pieces = (length + most - 1) // most
    return (length + pieces * unit - 1) // (pieces * unit) * unit


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _packed(a: Operand, m: Index, n: Index, memory: p_char, lead: Index) -> Operand:
    """A copy of m x n doubles in columns. Rows are read eight at a time, to fill a cache line."""
    for j in range(n if a.down == 8 else 0):
        memcpy(memory + 8 * j * lead, a.data + j * a.across, 8 * m)
    for eight in range(0 if a.down == 8 else (m + 7) // 8):
        top = 8 * eight
        for j in range(n):
            given, wanted = a.data + top * a.down + j * a.across, cast(p_double, memory) + j * lead
            if top + 8 <= m:  # the compiler unrolls this
                for i in range(8):
                    wanted[top + i] = cast(p_double, given + i * a.down)[0]
            else:
                for i in range(m - top):
                    wanted[top + i] = cast(p_double, given + i * a.down)[0]
    return Operand(memory, 8, 8 * lead, lead, ord("N"))


@cfunc
@cython.nogil
@cython.exceptval(check=False)
def _call(p: Product) -> cython.void:
    """BLAS's GEMM, or for one column its GEMV, which doesn't copy a first."""
    routine = declare(
        "void (*)(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*) noexcept nogil"  # noqa: E501
    )
    x, scalars = declare("long long[6]"), declare("double[4]")
    alpha, beta = _scalar(scalars, p.alpha, p.kind), _scalar(scalars + 2, p.beta, p.kind)
    m, n, k = _integer(x, p.m), _integer(x + 1, p.n), _integer(x + 2, p.k)
    lda, ldb, ldc = _integer(x + 3, p.a.lead), _integer(x + 4, p.b.lead), _integer(x + 5, p.c.lead)
    op_a, op_b = cython.address(p.a.op), cython.address(p.b.op)
    is_vector: bint = p.n == 1 and p.k > 0 and p.b.op != ord("C")
    memcpy(cython.address(routine), _routines + 4 * is_vector + p.kind, cython.sizeof(routine))
    if is_vector:  # a routine with fewer arguments ignores the rest
        if p.a.op != ord("N"):
            m, k = k, m
        step: cython.p_void = n if p.b.op == ord("N") else ldb
        routine(op_a, m, k, alpha, p.a.data, lda, p.b.data, step, beta, p.c.data, n, n, n)
    else:
        routine(op_a, op_b, m, n, k, alpha, p.a.data, lda, p.b.data, ldb, beta, p.c.data, ldc)


@cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _integer(room: pointer[cython.longlong], value: Index) -> cython.p_void:
    narrow: cython.int = cast(cython.int, value)
    room[0] = value
    if not _has_long_integers:
        memcpy(room, cython.address(narrow), 4)
    return room


@cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _scalar(room: p_double, value: Scalar, kind: Index) -> cython.p_void:
    if kind % 2:
        room[0], room[1] = value.real, value.imag
    else:
        cast(p_float, room)[0], cast(p_float, room)[1] = value.real, value.imag
    return room
