"""The checked operations behind DistMatrix's operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from commla.algorithms import elementwise
from commla.algorithms.gather import gather
from commla.algorithms.matmul import matmul
from commla.algorithms.syrk import gram
from commla.checks import Call, supported_dtype, view_of
from commla.layout.constructors import default_layout
from commla.transfer.view import MatrixView

# Mirroring an entry takes as long as this many of its multiply-adds, unless the result is small.
MIRROR_DEPTH = 1024
MIN_GRAM_SIDE = 128


def product(
    a: Any,
    b: Any,
    out: object = None,
    alpha: complex = 1,
    beta: complex = 0,
    grid: Sequence[int] | None = None,
) -> MatrixView | NDArray[Any]:
    """`alpha a b + beta out`. A product with a shared vector comes back as one."""
    with Call("matmul", a, b, out) as call:
        shared = None
        if not view_of(b):
            A, B, shared = call.matrix("A", a), call.operand("B", b), b
        elif not view_of(a):
            A, B, shared = call.operand("A", a, row_vector=True), call.matrix("B", b), a
        else:
            A, B = call.matrix("A", a), call.matrix("B", b)
        if A.shape[1] != B.shape[0]:
            raise ValueError(f"matmul: shapes {A.shape} and {B.shape} do not align")
        alpha, beta, sides = call.scalar("alpha", alpha), call.scalar("beta", beta), call.grid(grid)
        C = None
        if out is not None:
            dtype = np.result_type(A.dtype, B.dtype, alpha, beta)
            C = call.output(out, (A.shape[0], B.shape[1]), dtype)
            A, B = (call.apart(A, C),) * 2 if A is B else (call.apart(A, C), call.apart(B, C))
        elif beta != 0:
            raise ValueError("beta scales out, but no out was given")
    plain = sides is None and beta == 0 and not isinstance(alpha, complex)
    n, k = A.shape
    if plain and n >= MIN_GRAM_SIDE and k >= min(MIRROR_DEPTH, 2 * n) and _are_mirrored(A, B):
        C = gram(A, C, alpha, conjugate=A.conj != B.conj)
    else:
        C = matmul(A, B, C, alpha, beta, grid=sides)
    is_vector = out is None and shared is not None and np.ndim(shared) == 1
    return as_given(C, shared) if is_vector else C


def _are_mirrored(A: MatrixView, B: MatrixView) -> bool:
    """Whether B is A's transpose or adjoint, in the same memory on every rank."""
    mirrored = B.T if A.conj == B.conj else B.H
    if A.signature != mirrored.signature:
        return False
    return bool(A.context.allreduce(np.array([A.coincides(mirrored)], np.int64), "min"))


def as_given(result: MatrixView, shared: Any) -> NDArray[Any]:
    """A result as a host array on every rank; a vector if the shared operand was one."""
    array = np.asarray(gather(result))
    return array.ravel() if np.ndim(shared) == 1 else array


def apply_ufunc(ufunc: np.ufunc, inputs: Sequence[object], out: object = None) -> MatrixView:
    """A function of matrices, shared arrays and scalars, which broadcast as in NumPy."""
    with Call(ufunc.__name__, *inputs, out) as call:
        operands = [_operand(call, f"operand {i + 1}", x) for i, x in enumerate(inputs)]
        shapes = [M.shape for M in (*operands, view_of(out)) if isinstance(M, MatrixView)]
        try:
            m, n = np.broadcast_shapes(*shapes)
        except ValueError:
            listed = " and ".join(map(str, shapes))
            raise ValueError(f"operands of shapes {listed} do not broadcast") from None
        if m == n > 1 and (n, n) not in shapes:
            _require_plain_broadcast([*inputs, out], n)
        samples = [np.ones(1, x.dtype) if isinstance(x, MatrixView) else x for x in operands]
        with np.errstate(all="ignore"):
            dtype = np.asarray(ufunc(*samples)).dtype
        if dtype != supported_dtype(dtype):
            raise TypeError(f"{ufunc.__name__} gives {dtype}, which a DistMatrix cannot hold")
        if out is None:
            matrices = [M for M in map(view_of, inputs) if M]
            like = next((M for M in matrices if M.shape == (m, n)), matrices[0])
            layout = like.layout
            if like.shape != (m, n):
                layout = default_layout((m, n), call.context.size)
            result = like.new(layout, dtype, row_major=like.row_major)
        else:
            result = call.output(out, (m, n), dtype)
            operands = [
                call.apart(x, result, may_coincide=True) if isinstance(x, MatrixView) else x
                for x in operands
            ]
    elementwise.apply(ufunc, operands, result)
    return result


def _require_plain_broadcast(arguments: Sequence[Any], n: int) -> None:
    """A vector broadcasts as a row, but `scatter` and `load` make a column of the same vector."""
    shapes = {M.shape if (M := view_of(x)) else np.shape(x) for x in arguments}
    if {(n, 1), (n,)} <= shapes and (1, n) not in shapes:
        raise ValueError(
            f"a column of shape ({n}, 1) and a vector b of shape ({n},) are ambiguous: write "
            f"b[:, None] to pair their entries, or b[None, :] to broadcast them to ({n}, {n})"
        )


def _operand(call: Call, name: str, value: Any) -> Any:
    if view_of(value):
        return call.matrix(name, value)
    if np.ndim(value) == 0:
        number = call.scalar(name, value)
        # NumPy's own scalars take part in promotion, and Python's do not.
        typed = isinstance(value, np.generic | np.ndarray)
        call.facts[f"the type of {name}"] = typed and value.dtype
        return supported_dtype(value.dtype).type(number) if typed else number
    return call.replicated(np.atleast_2d(call.shared_array(name, value)))
