"""Matrix products, and moving matrices between layouts."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from commla import arithmetic
from commla.checks import Call
from commla.comm.aliasing import sharing_memory
from commla.comm.tasks import finish
from commla.comm.transfer import Move, transfer
from commla.layout.layout import Layout
from commla.matrix import DistMatrix, wrap
from commla.plan.relabel import relabeled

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
    """`out = alpha A B + beta out`, between any layouts. Transposes are `A.T` and `A.H`.

    Without `out`, the result takes the layout that is cheapest to produce. If one operand is a
    NumPy array that every rank holds, so is the result. `grid` overrules the planner: it says
    into how many parts m, n and k are split.
    """
    return wrap(arithmetic.product(A, B, out, alpha, beta, grid), out)


def redistribute(A: DistMatrix, layout: Layout, *, relabel: bool = False) -> DistMatrix:
    """A copy of `A` in another layout.

    With `relabel`, the layout's ranks are permuted so that the least data moves; the result's
    `layout` shows how.
    """
    with Call("redistribute", A) as call:
        source = call.matrix("A", A)
        layout = call.layout(layout, source.shape)
        call.flags(relabel=relabel)
        if relabel:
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
    """`out = alpha A + beta out`, between any layouts. Returns `out`.

    Either may be a view: `A.T`, `A.H` or a slice. Lists of matrices travel in one round, with one
    `alpha` and `beta` for all or a list of each.
    """
    sources, targets = _listed(A), _listed(out)
    if not sources and not targets:
        return out
    with Call("transform", *sources, *targets) as call:
        alphas, betas = (_listed(x) if np.ndim(x) else [x] * len(sources) for x in (alpha, beta))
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
        # A source that shares memory with any target is copied first.
        count = len(moves)
        pairs = set(
            sharing_memory([move.target for move in moves] + [move.source for move in moves])
        )
        if any(j < count for _, j in pairs):
            raise ValueError("the matrices in out overlap")
        aliased = {j - count for i, j in pairs if i < count}
        moving = [
            move._replace(source=call.copy_of(move.source)) if i in aliased else move
            for i, move in enumerate(moves)
            if move.alpha != 0
        ]
    for move in moves:
        if move.alpha == 0:  # A is not read, so its NaNs stay out
            move.target.scale(move.beta)
    finish(transfer(*moving))
    return out


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
