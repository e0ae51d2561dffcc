"""Inputs and checks that the tests share. Every rank builds the same NumPy reference."""

import contextlib
import itertools
import math

import numpy as np
import pytest
from mpi4py import MPI

import commla

from . import device

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
DTYPES = [np.dtype(name) for name in ("float32", "float64", "complex64", "complex128")]
KINDS = ["cyclic", "unit", "shifted", "rows", "columns", "single", "irregular"]
NOT_FINITE = "array must not contain infs or NaNs"
LAYERED_GRIDS = [
    *[(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2), (1, 1, 3), (2, 2, 1), (2, 3, 1), (3, 1, 2)],
    *[(7, 1, 1), (2, 2, 2), (2, 3, 2)],
]


def adjoint(x):
    """A view, which a DistMatrix's `conj()` is not."""
    return x.H if isinstance(x, commla.DistMatrix) else x.conj().T


OPS = {"N": lambda x: x, "T": lambda x: x.T, "C": lambda x: adjoint(x).T, "H": adjoint}


def dense(shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        a = a + 1j * rng.standard_normal(shape)
    return a.astype(dtype)


def definite(n, dtype=np.float64, seed=0):
    """Hermitian, positive definite and well conditioned."""
    a = dense((n, n), dtype, seed)
    a = a @ a.conj().T + n * np.eye(n, dtype=dtype)
    return (a + a.conj().T) / 2


def needs_pivoting(n, dtype=np.float64, seed=0):
    """Well conditioned, with its large entries scattered off the diagonal."""
    a = dense((n, n), dtype, seed) + 4 * math.sqrt(n) * np.eye(n, dtype=dtype)
    return a[np.random.default_rng(seed).permutation(n)]


def triangle(a, lower, rest=0):
    """`a`, with `rest` all over its other triangle."""
    keep = np.tri(len(a), dtype=bool)
    return np.where(keep if lower else keep.T, a, rest)


def scalar(value, dtype):
    return value if np.dtype(dtype).kind == "c" else value.real


def squarest(size=SIZE):
    rows = max(d for d in range(1, math.isqrt(size) + 1) if size % d == 0)
    return rows, size // rows


def make_layout(kind, shape, size=SIZE, seed=0):
    m, n = shape
    pr, pc = squarest(size)
    ranks = np.arange(size)
    match kind:
        case "cyclic":
            return commla.block_cyclic(shape, 8, (pr, pc))
        case "unit":
            return commla.block_cyclic(shape, 1, (pc, pr))
        case "shifted":  # oblong blocks, starting in the far corner of a reversed grid
            table = ranks[::-1].reshape(pr, pc)
            return commla.block_cyclic(
                shape, (5, 3), (pr, pc), source=(pr - 1, pc - 1), ranks=table
            )
        case "rows":
            return commla.blocked(np.arange(size + 1) * m // size, [0, n], ranks[:, None])
        case "columns":
            return commla.blocked([0, m], np.arange(size + 1) * n // size, ranks[None, :])
        case "single":
            return commla.blocked([0, m], [0, n], [[size - 1]])
        case "irregular":  # some ranks own several pieces, and some none
            rng = np.random.default_rng(seed)
            rows, cols = ([0, *sorted(rng.integers(e + 1, size=3).tolist()), e] for e in shape)
            return commla.blocked(rows, cols, rng.integers(size, size=(4, 4)))
    raise ValueError(kind)


def spread(a, layout="cyclic", order="C", comm=WORLD):
    """`a` as a DistMatrix in a layout, or a kind of layout. NumPy does the cutting."""
    if isinstance(layout, str):
        layout = make_layout(layout, a.shape, comm.size)
    pieces = [np.array(a[np.ix_(*piece)], order=order) for piece in layout.pieces(comm.rank)]
    pieces = [*map(device.put, pieces or [np.empty((0, 0), a.dtype)])]
    return commla.from_local(pieces, layout, comm=comm)


def spread_padded(a, layout, order):
    """`a` inside a larger buffer, and a function that checks that the padding is untouched."""
    ((rows, cols),) = layout.pieces(RANK)
    m, n = len(rows), len(cols)
    buffer = np.full((m + 3, n + 2), -77, a.dtype, order)
    buffer[:m, :n] = a[np.ix_(rows, cols)]
    buffer = device.put(buffer)

    def assert_padding_untouched():
        assert (buffer[m:] == -77).all()
        assert (buffer[:, n:] == -77).all()

    return commla.from_local(buffer[:m, :n], layout), assert_padding_untouched


def owners(layout, size=SIZE):
    """The rank that holds each entry."""
    table = np.full(layout.shape, -1)
    for rank in range(size):
        for piece in layout.pieces(rank):
            table[np.ix_(*piece)] = rank
    return table


def with_dtypes(*axes):
    """All combinations of `axes`, each with the next dtype: cheaper than every dtype for each."""
    cases = itertools.product(*axes)
    return [(*case, DTYPES[(i + i // 4) % 4].name) for i, case in enumerate(cases)]


def fitting(grids):
    """The grids that this launch has enough ranks for."""
    return [pytest.param(g, id="x".join(map(str, g))) for g in grids if math.prod(g) <= SIZE]


def whole(x):
    return x.gather() if isinstance(x, commla.DistMatrix) else device.get(x)


def assert_equal(actual, expected):
    """The same shape, dtype and values. A NaN equals nothing."""
    actual = whole(actual)
    assert not np.isnan(actual).any()
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_close(actual, expected, ulps=100):
    """The same shape and dtype, and values within `ulps` roundings of the largest entry."""
    actual, expected = whole(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    error = np.abs(actual - expected).max(initial=0)
    assert error <= ulps * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=0)


def assert_solves(a, x, b):
    """‖b − Ax‖₁ / (n ε ‖A‖₁ ‖x‖₁) ≤ 10, for each column."""
    x = whole(x)
    assert (x.shape, x.dtype) == (b.shape, np.result_type(a, b))
    assert np.isfinite(x).all()
    scale = len(a) * np.finfo(x.dtype).eps * np.abs(a).sum(axis=0).max(initial=0)
    assert (np.abs(b - a @ x).sum(axis=0) <= 10 * scale * np.abs(x).sum(axis=0)).all()


def assert_lu_of(a, factors):
    """`factors` is a stable factorization of `a`, in the form that SciPy returns."""
    lu, piv = factors
    lu, (m, n), k = whole(lu), a.shape, min(a.shape)
    assert (lu.shape, piv.shape) == (a.shape, (k,))
    assert ((np.arange(k) <= piv) & (piv < m)).all()
    permuted = a.copy()
    for i, j in enumerate(piv):
        permuted[[i, j]] = permuted[[j, i]]
    L = np.tril(lu[:, :k], -1) + np.eye(m, k, dtype=a.dtype)
    assert_close(L @ np.triu(lu[:k]), permuted, ulps=4 * max(m, n))
    assert np.abs(L).max(initial=0) <= 16  # a tournament may exceed 1, but not by much


def assert_same_everywhere(value, comm=WORLD):
    assert comm.allgather(value) == [value] * comm.size


@contextlib.contextmanager
def raises_everywhere(kind, match=None):
    """Every rank raises the same type with the same message, and the next call works."""
    with pytest.raises(kind, match=match) as caught:
        yield
    assert str(caught.value)
    assert_same_everywhere((caught.type.__name__, str(caught.value)))
    a = np.arange(9.0).reshape(3, 3)
    A = spread(a, "unit")
    assert_equal(A @ A, a @ a)
