"""Moves between layouts, arithmetic, triangles, diagonals, norms and other summaries."""

import numpy as np

import commla

from ...support import assert_equal
from ..accuracy import assert_dtype, assert_sum, assert_within, largest, tolerance, widened
from ..structures import mirrored, trapezoid
from .products import operands_and_output


def transform(case):
    """Of one matrix, or of a list."""
    moves = []
    for _ in range(case.pick([1, 1, 1, 3])):
        a = case.dense(*case.extents(2))
        alpha, beta = case.factor(a.dtype), case.factor(a.dtype)
        a = case.with_junk(a, alpha != 0)
        (A,), out, c = case.place_with_output([a], a.shape, a.dtype, read=beta != 0)
        moves.append((A, out, alpha, beta, a, c))
    A, out, alpha, beta, *_ = moves[0] if len(moves) == 1 else map(list, zip(*moves, strict=True))
    case.call(commla.transform, A, out=out, alpha=alpha, beta=beta)
    results = yield [move[1] for move in moves]
    for result, (_, _, alpha, beta, a, c) in zip(results, moves, strict=True):
        assert_sum(result, alpha, a, beta, c)


def transform_triangle(case):
    a, lower = case.dense(*case.extents(2)), case.chance()
    k, alpha, beta = case.offset(a.shape), case.factor(a.dtype), case.factor(a.dtype)
    where = trapezoid(a.shape, lower, k)
    a = case.with_junk(a, where & (alpha != 0))
    (A,), out, c = case.place_with_output([a], a.shape, a.dtype, read=beta != 0, where=where)
    keywords = {"lower": lower, "k": k, "alpha": alpha, "beta": beta}
    result = yield case.call(commla.transform_triangle, A, out=out, **keywords)
    assert_sum(result, alpha, a, beta, c, where)


def redistribute(case):
    a, relabel = case.dense(*case.extents(2)), case.name == "relabel"
    A, layout = case.place(a), case.layout(a.shape)
    B = case.call(commla.redistribute, A, layout, relabel=relabel)
    assert (B.layout.rows, B.layout.cols) == (layout.rows, layout.cols)
    assert relabel or B.layout == layout
    assert_equal((yield B), a)


def scatter(case):
    a, root = case.dense(*case.extents(2)), case.pick(range(case.size))
    order = case.pick("CF")
    given = np.array(a, order=order) if case.comm.rank == root else None
    layout = case.layout(a.shape) if case.chance() else None
    assert_equal(
        (yield case.call(commla.scatter, given, root=root, layout=layout, comm=case.comm)), a
    )


def gather(case):
    a = case.dense(*case.extents(2))
    assert_equal((yield case.call(case.place(a).gather)), a)


def elementwise(case):
    m, n = case.extents(2)
    ufunc = case.pick([np.add, np.subtract, np.multiply, np.divide, np.negative, np.conjugate])
    shapes = [(m, n), case.pick([(m, n), (m, n), (1, n), (m, 1), (1, 1)])][: ufunc.nin]
    inputs = [case.dense(*shape) + 3 for shape in shapes]
    operands, out, _ = operands_and_output(case, inputs, (m, n))
    if ufunc.nin == 2 and case.chance(0.3):
        operands[1] = inputs[1] = case.pick([inputs[1], 2.5])
    order = case.pick([1, -1])
    result = yield case.call(ufunc, *operands[::order], **({} if out is None else {"out": out}))
    expected = ufunc(*inputs[::order])
    assert_dtype(result, out, expected)
    assert_within(result, expected, tolerance(0, result.dtype, expected.dtype) * largest(expected))


def triangle(case):
    a = case.dense(*case.extents(2))
    k = case.offset(a.shape)
    A = case.place(case.with_junk(a, trapezoid(a.shape, case.name == "tril", k)))
    assert_equal((yield case.call(getattr(commla, case.name), A, k)), getattr(np, case.name)(a, k))


def mirror(case):
    n, lower, hermitian = case.extent(), case.chance(), case.chance()
    a = case.with_junk(case.dense(n, n), trapezoid((n, n), lower))
    case.may_change(A := case.place(a), trapezoid((n, n), not lower))
    case.call(commla.mirror, A, lower, hermitian=hermitian)
    assert_equal((yield A), mirrored(a, lower, hermitian))


def diagonal(case):
    a = case.dense(*case.extents(2))
    A, k = case.place(a), case.offset(a.shape)
    on_it = np.eye(*a.shape, k, dtype=bool)
    function = case.pick([commla.diagonal, commla.fill_diagonal, commla.add_to_diagonal])
    if function is commla.diagonal:
        assert_equal((yield case.call(function, A, k)), a[on_it])
        return
    values = case.dense(case.pick([1, int(on_it.sum())]), dtype=a.dtype)
    case.may_change(A, on_it)
    case.call(function, A, values, offset=k)
    a[on_it] = values + a[on_it] * (function is commla.add_to_diagonal)
    assert_equal((yield A), a)


def trace(case):
    m, n = case.extents(2)
    a, b, k = case.dense(m, n), case.dense(n, m), case.offset((m, n))
    if case.chance():
        result, terms = (yield case.call(commla.trace, case.place(a), k)), a.diagonal(k)
    else:
        result, terms = (
            (yield case.call(commla.trace_of_product, *map(case.place, (a, b)))),
            a * b.T,
        )
    bound = tolerance(terms.size, terms.dtype) * np.linalg.norm(terms)
    assert_within(result, widened(terms).sum(), bound)


def reduction(case):
    a, axis = case.dense(*case.extents(2)), case.pick([None, 0, 1])
    functions = [np.sum, np.mean] + [np.max, np.min] * (a.dtype.kind != "c")
    function = case.pick(functions) if a.size else np.sum
    result = yield case.call(function, case.place(a), axis=axis)
    assert_dtype(result, None, a)
    bound = tolerance(0, a.dtype) * function(abs(a), axis=axis)
    assert_within(result, function(widened(a), axis=axis), bound * (function in functions[:2]))


def norm(case):
    a, axis = case.dense(*case.extents(2)), case.pick([None, None, 0, 1])
    orders = ["fro", -1, -np.inf, -2, "nuc"] if axis is None else [0, 3]
    order = case.pick([None, 1, np.inf, 2, *orders]) if a.size else None
    result = yield case.call(commla.norm, case.place(a), order, axis)
    expected = np.linalg.norm(widened(a), order, axis)
    size = np.linalg.norm(a, 2) if order == -2 else expected
    assert_within(result, expected, tolerance(sum(a.shape), a.dtype) * size)


OPERATIONS = {
    transform: ["transform"] * 2,
    transform_triangle: ["transform_triangle"],
    redistribute: ["redistribute", "relabel"],
    scatter: ["scatter"],
    gather: ["gather"],
    elementwise: ["elementwise"] * 2,
    triangle: ["tril", "triu"],
    mirror: ["mirror"],
    diagonal: ["diagonals"],
    trace: ["traces"],
    reduction: ["reductions"],
    norm: ["norm"],
}
