"""Matrix products, and moving matrices between layouts."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from commla import arithmetic
from commla.checks import Call
from commla.layout.layout import Layout
from commla.matrix import DistMatrix, wrap
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import aliases, sharing_memory

Out = TypeVar("Out", DistMatrix, Sequence[DistMatrix])


def matmul(
    A: DistMatrix | ArrayLike,
    B: DistMatrix | ArrayLike,
    *,
    out: DistMatrix | None = None,
    alpha: complex = 1,
    beta: complex = 0,
    grid: tuple[int, int, int] | None = None,
) -> Any:
    """Compute `out = alpha A B + beta out`, between any layouts.

    Parameters
    ----------
    A : (m, k) DistMatrix or array_like
    B : (k, n) DistMatrix or array_like
        Transposes are the views `A.T` and `A.H`. One of the two may be a NumPy vector or matrix
        that every rank holds.
    out : (m, n) DistMatrix, optional
        It may overlap `A` or `B`. Without it, the result takes the layout that is cheapest.
    alpha, beta : scalar, optional
        With `alpha = 0`, `A` and `B` are not read; with `beta = 0`, `out` is not.
    grid : (int, int, int), optional
        Overrules the planner: into how many parts m, n and k are split.

    Returns
    -------
    DistMatrix or ndarray
        `out`, if it was given. Otherwise a NumPy vector on every rank if an operand is a vector,
        and a new matrix if not.

    Examples
    --------
    >>> A = commla.from_function(lambda i, j: i + j, (2, 3))
    >>> commla.matmul(A, A.T, alpha=2).gather().tolist()
    [[10.0, 16.0], [16.0, 28.0]]
    >>> A @ np.ones(3)
    array([3., 6.])
    """
    return wrap(arithmetic.product(A, B, out, alpha, beta, grid), out)


def redistribute(A: DistMatrix, layout: Layout, *, relabel: bool = False) -> DistMatrix:
    """Copy a matrix into another layout.

    Parameters
    ----------
    A : (m, n) DistMatrix
    layout : Layout
        Of the same shape, from `block_cyclic` or `blocked`.
    relabel : bool, optional
        Permute the layout's ranks so that the least data moves. The result's `layout` shows how.

    Returns
    -------
    (m, n) DistMatrix

    Examples
    --------
    >>> on_rank_0 = commla.block_cyclic((4, 4), block=2, grid=(1, 1))
    >>> commla.redistribute(commla.eye(4), on_rank_0).layout.owner(3, 3)
    0
    """
    with Call("redistribute", A) as call:
        source = call.matrix("A", A)
        layout = call.layout(layout, source.shape)
        call.flags(relabel=relabel)
        if relabel:
            from commla.tuning.relabel import relabeled  # SciPy's optimizer is slow to import

            layout = relabeled(source.layout, layout, call.context.topology)
        target = source.new(layout, row_major=source.row_major)
    finish(transfer(Move(source, target)))
    return DistMatrix(target)


def transform(
    A: DistMatrix | Sequence[DistMatrix],
    out: Out,
    *,
    alpha: complex | Sequence[complex] = 1,
    beta: complex | Sequence[complex] = 0,
) -> Out:
    """Compute `out = alpha A + beta out`, between any layouts.

    Parameters
    ----------
    A, out : (m, n) DistMatrix, or lists of them
        Either may be a view: `A.T`, `A.H` or a slice. Lists travel in one round.
    alpha, beta : scalar or list of scalars, optional
        One for all matrices, or one for each. With `alpha = 0`, `A` is not read; with `beta = 0`,
        `out` is not.

    Returns
    -------
    out

    Examples
    --------
    >>> A = commla.from_function(lambda i, j: 2 * i + j, (2, 2))
    >>> commla.transform(A.T, A, beta=1).gather().tolist()
    [[0.0, 3.0], [3.0, 6.0]]
    """
    sources, targets = _listed(A), _listed(out)
    if not sources and not targets:
        return out
    with Call("transform", *sources, *targets) as call:
        alphas, betas = _factors(alpha, len(sources)), _factors(beta, len(sources))
        if not len(sources) == len(targets) == len(alphas) == len(betas):
            raise ValueError("A, out, alpha and beta must be lists of the same length")
        moves = []
        for i, (a, b, scale, keep) in enumerate(zip(sources, targets, alphas, betas, strict=True)):
            index = f"[{i}]" if len(sources) > 1 else ""
            source = call.matrix("A" + index, a)
            scale, keep = call.scalar("alpha" + index, scale), call.scalar("beta" + index, keep)
            dtype = np.result_type(source.dtype, scale, keep)
            moves.append(
                Move(source, call.output(b, source.shape, dtype, "out" + index), scale, keep)
            )
        aliased = _aliased_sources(moves)
        moving = [
            Move(call.copy_of(move.source), move.target, move.alpha, move.beta)
            if i in aliased
            else move
            for i, move in enumerate(moves)
            if move.alpha != 0
        ]
    for move in moves:
        if move.alpha == 0:  # A is not read, so its NaNs stay out
            move.target.scale(move.beta)
    finish(transfer(*moving))
    return out


def _listed(matrices: Any) -> Sequence[Any]:
    return list(matrices) if isinstance(matrices, (list, tuple, np.ndarray)) else [matrices]


def _factors(value: Any, count: int) -> Sequence[Any]:
    is_one = isinstance(value, (int, float, complex)) or np.ndim(value) == 0
    return [value] * count if is_one else _listed(value)


def _aliased_sources(moves: Sequence[Move]) -> set[int]:
    """Those that share memory with any target, and so must be copied first."""
    count = len(moves)
    if count == 1:
        return {0} if aliases(moves[0].source, moves[0].target) else set()
    pairs = set(sharing_memory([move.target for move in moves] + [move.source for move in moves]))
    if any(j < count for _, j in pairs):
        raise ValueError("the matrices in out overlap")
    return {j - count for i, j in pairs if i < count}
