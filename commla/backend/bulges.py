"""From a Hermitian band matrix to a tridiagonal one, by chasing bulges.

A sweep clears one column with a reflector. That fills a block below the band, whose first column
the next reflector clears, and so on to the end. Compiled, as there are n^2 / 2b such steps.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython import Py_ssize_t as Index
from cython import bint, cast, cclass, cfunc, declare, p_char, p_double, p_float, p_void
from cython.cimports import numpy as cnp
from cython.cimports.libc.string import memcpy, memset

from commla.backend import blas

cnp.import_array()

REAL_ROUTINES = "larfg", "gemv", "ger", "symv", "syr2", "axpy"
COMPLEX_ROUTINES = "larfg", "gemv", "gerc", "hemv", "her2", "axpy"
LARFG, GEMV, GER = declare(Index, 0), declare(Index, 1), declare(Index, 2)
HEMV, HER2, AXPY = declare(Index, 3), declare(Index, 4), declare(Index, 5)


@cython.final
@cclass
class Band:
    """Column j of the array holds the entries from (j, j) down: b + 1 of the band, then bulges.

    So any block of the matrix is a column-major one, with a leading dimension of 2b - 1.
    """

    array: cnp.ndarray
    n: Index
    b: Index
    size: Index
    is_complex: bint
    is_single: bint
    routines: cnp.ndarray
    integers: cnp.ndarray  # 0, 1, 2 and so on, as Fortran takes them
    work: cnp.ndarray  # a vector, and then 0, 1, -1 and two further scalars

    def __init__(self, array: Any) -> None:
        if array.dtype.char not in "fdFD" or not array.flags.f_contiguous or len(array) % 2:
            raise ValueError("a band is a column-major array of an even height")
        self.array, self.b, self.n = array, len(array) // 2, array.shape[1]
        self.size, self.is_complex = array.itemsize, array.dtype.kind == "c"
        self.is_single = array.dtype.char in "fF"
        prefix = blas.PREFIXES[array.dtype.char]
        names = COMPLEX_ROUTINES if self.is_complex else REAL_ROUTINES
        self.routines = np.array([blas.address(prefix + name) for name in names], np.uintp)
        self.integers = np.arange(2 * self.b + 1, dtype=blas.INTEGER)
        self.work = np.append(np.zeros(self.b), [0, 1, -1, 0, 0]).astype(array.dtype)

    def chase(self, first: Index, count: Index) -> Any:
        """Clear so many columns from the first on. Returns their reflectors, by step and sweep.

        That of sweep s and step j acts on b rows from `s + 1 + j b` on. It is I - τ v v^H, with
        τ in the place of v's leading one.
        """
        if not 0 <= first <= first + count < self.n:
            raise IndexError(f"a band of order {self.n} has no sweeps {first} to {first + count}")
        steps = (self.n - first - 2) // self.b + 1
        reflectors: cnp.ndarray = np.zeros((steps, count, self.b), self.array.dtype)
        with cython.nogil:
            for sweep in range(count):
                start = reflectors.data + sweep * self.b * self.size
                self.sweep(first + sweep, start, count * self.b * self.size)
        return reflectors

    @cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def sweep(self, column: Index, v: p_char, stride: Index) -> cython.void:
        tau, top = self.scalar(3), column + 1
        length = min(self.b, self.n - top)
        self.clear(self.entry(top, column), length, v, tau)
        while True:
            self.reflect_square(self.entry(top, top), length, v, tau)
            height, below = min(self.b, self.n - top - length), self.entry(top + length, top)
            if height:
                self.reflect_block(below, height, length, v, tau, False)
            memcpy(v, tau, self.size)
            if not height:
                return
            v += stride
            self.clear(below, height, v, tau)
            self.reflect_block(self.entry(top + length, top + 1), height, length - 1, v, tau, True)
            top, length = top + length, height

    @cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def clear(self, x: p_char, length: Index, v: p_char, tau: p_char) -> cython.void:
        """Find the reflector H for which H^H x is real in its first entry, and zero below."""
        rest, nbytes = x + self.size, (length - 1) * self.size
        self.call(LARFG, self.integer(length), x, rest, self.integer(1), tau, x, x, x, x, x, x)
        memcpy(v, self.scalar(1), self.size)
        memcpy(v + self.size, rest, nbytes)
        memset(rest, 0, nbytes)

    @cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def reflect_square(self, a: p_char, length: Index, v: p_char, tau: p_char) -> cython.void:
        """A = H^H A H = A - v w^H - w v^H, where x = τ A v and w = x - (τ^* v^H x / 2) v."""
        n, one, lead = self.integer(length), self.integer(1), self.integer(2 * self.b - 1)
        w, zero, alpha = self.work.data, self.scalar(0), self.scalar(4)
        lower, adjoint = cast(p_char, b"L"), cast(p_char, b"C")
        self.call(HEMV, lower, n, tau, a, lead, v, one, zero, w, one, one)
        factor = declare("double[2]")
        self.scale(tau, -0.5, True, factor)
        self.call(GEMV, adjoint, n, one, factor, v, n, w, one, zero, alpha, one)
        self.call(AXPY, n, alpha, v, one, w, one, one, one, one, one, one)
        self.call(HER2, lower, n, self.scalar(2), v, one, w, one, a, lead, one, one)

    @cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def reflect_block(
        self, a: p_char, height: Index, width: Index, v: p_char, tau: p_char, is_left: bint
    ) -> cython.void:
        """A = A H = A - τ (A v) v^H, or from the left H^H A = A - τ^* v (A^H v)^H."""
        m, n, one = self.integer(height), self.integer(width), self.integer(1)
        w, lead, factor = self.work.data, self.integer(2 * self.b - 1), declare("double[2]")
        op = cast(p_char, b"C") if is_left else cast(p_char, b"N")
        self.call(GEMV, op, m, n, self.scalar(1), a, lead, v, one, self.scalar(0), w, one)
        self.scale(tau, -1, is_left, factor)
        x, y = v if is_left else w, w if is_left else v
        self.call(GER, m, n, factor, x, one, y, one, a, lead, one, one)

    @cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def scale(self, x: p_char, factor: cython.double, conj: bint, y: p_double) -> cython.void:
        """y = factor x, for a scalar."""
        for part in range(1 + self.is_complex):
            if self.is_single:
                cast(p_float, y)[part] = factor * cast(p_float, x)[part]
            else:
                y[part] = factor * cast(p_double, x)[part]
            factor = -factor if conj else factor

    @cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def entry(self, i: Index, j: Index) -> p_char:
        return self.array.data + (i + j * (2 * self.b - 1)) * self.size

    @cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def integer(self, value: Index) -> p_char:
        return self.integers.data + value * self.integers.strides[0]

    @cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def scalar(self, number: Index) -> p_char:
        return self.work.data + (self.b + number) * self.size

    @cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def call(
        self, routine: Index, a: p_void, b: p_void, c: p_void, d: p_void, e: p_void, f: p_void,
        g: p_void, h: p_void, i: p_void, j: p_void, k: p_void,
    ) -> cython.void:  # fmt: skip
        """A routine with fewer arguments ignores the rest."""
        cast(
            "void (*)(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*) noexcept nogil",  # noqa: E501
            cast(cython.pointer[cython.size_t], self.routines.data)[routine],
        )(a, b, c, d, e, f, g, h, i, j, k)
