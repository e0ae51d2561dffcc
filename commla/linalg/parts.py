"""A matrix's diagonals and triangles, and traces."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from commla import summaries
from commla.algorithms.reductions import sum_of_products
from commla.algorithms.trapezoid import mirror_lower, zero_above
from commla.checks import Call, require_castable, require_unmasked
from commla.matrix import DistMatrix


def diagonal(a: DistMatrix, offset: int = 0) -> NDArray[Any]:
    """The entries `a[i, i + offset]`, as a NumPy vector on every rank."""
    return summaries.diagonal(a, offset)


def trace(a: DistMatrix, offset: int = 0) -> Any:
    """The sum of the entries `a[i, i + offset]`."""
    return summaries.trace(a, offset)


def trace_of_product(a: DistMatrix, b: DistMatrix) -> Any:
    """`trace(a @ b)`, without the product. `trace_of_product(a.H, b)` is the inner product."""
    with Call("trace_of_product", a, b) as call:
        A, B = call.matrix("a", a), call.matrix("b", b)
        if A.shape != B.shape[::-1]:
            raise ValueError(f"shapes {A.shape} and {B.shape} have no square product")
    return sum_of_products(A, B.T)


def fill_diagonal(a: DistMatrix, val: ArrayLike, *, offset: int = 0) -> None:
    """Set `a[i, i + offset]` to a scalar, or to a shared vector, which repeats if it is short."""
    _update_diagonal("fill_diagonal", a, val, offset, add=False)


def add_to_diagonal(a: DistMatrix, val: ArrayLike, *, offset: int = 0) -> None:
    """Add a scalar, or a shared vector of the diagonal's length, to `a[i, i + offset]` in place."""
    _update_diagonal("add_to_diagonal", a, val, offset, add=True)


def tril(m: DistMatrix, k: int = 0) -> DistMatrix:
    """A copy with zeros above diagonal `k`."""
    return _triangle("tril", m, k)


def triu(m: DistMatrix, k: int = 0) -> DistMatrix:
    """A copy with zeros below diagonal `k`."""
    return _triangle("triu", m, k)


def mirror(a: DistMatrix, lower: bool = False, *, hermitian: bool = True) -> None:
    """Make `a` Hermitian, or else symmetric, in place, from its upper or its `lower` triangle."""
    with Call("mirror", a) as call:
        A = call.square("a", a)
        call.output(a, A.shape, A.dtype, "a")
        call.flags(lower=lower, hermitian=hermitian)
    mirror_lower(A if lower else A.T, hermitian)


def _triangle(name: str, m: DistMatrix, k: int) -> DistMatrix:
    with Call(name, m) as call:
        call.depends_on(k=(k := operator.index(k)))
        call.matrix("m", m)
    copy = m.copy()
    side, offset = (copy, k) if name == "tril" else (copy.T, -k)
    zero_above(side.view, offset)
    return copy


def _update_diagonal(name: str, a: DistMatrix, val: ArrayLike, offset: int, add: bool) -> None:
    with Call(name, a) as call:
        A = call.matrix("a", a)
        A = summaries.from_diagonal(call, call.output(a, A.shape, A.dtype, "a"), offset)
        require_unmasked("val", val)
        values, n = call.shared_array("val", np.ravel(val)), min(A.shape)
        require_castable(values.dtype, A.dtype)
        if len(values) != n and (len(values) == 0 or (add and len(values) > 1)):
            raise ValueError(f"val has {len(values)} entries, and the diagonal {n}")
    with np.errstate(all="ignore"):
        values = np.resize(values.conj() if A.conj else values, n).astype(A.dtype)
        for array, i, j, positions in A.diagonal_entries():
            mine = A.backend.from_host(values[positions])
            array[i, j] = array[i, j] + mine if add else mine
