"""A product of host matrices on the GPU, whether or not they fit in its memory.

A block of `a` stays on the GPU while the columns of `b` and `c` stream past it. During each GEMM
the next one's operands come up, and a share of the last finished panel of `c` goes down.
"""

from __future__ import annotations

from collections import deque
from functools import partial
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from commla.backend.base import Array
from commla.backend.blas import is_column_major

if TYPE_CHECKING:
    from commla.backend.cuda.backend import CudaBackend

PANEL_WIDTH = 8192  # one panel's GEMMs take about as long as the upload of the block of `a`
STEP_DEPTH = 2048


class Tiling(NamedTuple):
    height: int  # of a block of `a`
    depth: int  # of that block
    width: int  # of a panel of `c`
    step: int  # the depth of one GEMM

    @staticmethod
    def within(m: int, n: int, k: int, entries: int) -> Tiling:
        """Halve the longest side until all that is held at once fits."""
        sides = [m, k, min(n, PANEL_WIDTH)]
        while True:
            height, depth, width = sides
            step = min(depth, STEP_DEPTH)
            # The block and the start of the next, two panels of c, and this and the next of b,
            # with room for conjugated copies.
            held = height * (depth + 2 * step) + 2 * height * width + 3 * step * width
            if held <= entries or max(sides) == 1:
                return Tiling(height, depth, width, step)
            longest = sides.index(max(sides))
            sides[longest] = -(-sides[longest] // 2)


class _Step(NamedTuple):
    rows: slice
    cols: slice
    inner: slice
    block: slice  # the stretch of k that `inner` is part of


def _steps(m: int, n: int, k: int, tiling: Tiling) -> list[_Step]:
    sides = (slice(0, m), tiling.height), (slice(0, k), tiling.depth), (slice(0, n), tiling.width)
    return [
        _Step(rows, cols, inner, block)
        for rows, block, cols in product(*(_cut(*side) for side in sides))
        for inner in _cut(block, tiling.step)
    ]


def _cut(span: slice, size: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*range(span.start, span.stop, size), span.stop])]


def gemm(
    gpu: CudaBackend,
    nbytes: int,
    a: NDArray[Any],
    b: NDArray[Any],
    c: NDArray[Any],
    alpha: complex,
    beta: complex,
    conj_a: bool,
    conj_b: bool,
) -> None:
    """c = alpha a b + beta c, in `nbytes` of the GPU's memory. Nothing may be empty."""
    if not is_column_major(c):
        a, b, c, conj_a, conj_b = b.T, a.T, c.T, conj_b, conj_a
    (m, n), k = c.shape, a.shape[1]
    tiling = Tiling.within(m, n, k, nbytes // c.itemsize)
    resident: dict[int, Array] = {}  # the block of a, by the start of each step
    finished: deque[tuple[Array, NDArray[Any], complex]] = deque()

    def operands(step: _Step) -> tuple[Array, Array]:
        if step.cols.start == 0:
            if step.inner.start == step.block.start:
                resident.clear()
            resident[step.inner.start] = gpu.staging.upload(a[step.rows, step.inner])
        return resident[step.inner.start], gpu.staging.upload(b[step.inner, step.cols])

    steps = _steps(m, n, k, tiling)
    x, y = operands(steps[0])
    for now, following in zip(steps, [*steps[1:], None], strict=True):
        first, last = now.inner.start == now.block.start, now.inner.stop == now.block.stop
        target = c[now.rows, now.cols]
        if first:
            panel = gpu.allocate(target.shape, c.dtype)
        multiply = partial(gpu.gemm, x, y, panel, alpha, int(not first), conj_a, conj_b)
        with gpu.beside([multiply]):
            if following:
                x, y = operands(following)
            for _ in range(len(finished) if last else min(1, len(finished))):
                gpu.staging.download(*finished.popleft())
        if last:
            share = -(-target.shape[1] // len(_cut(now.block, tiling.step)))
            keep = beta if now.block.start == 0 else 1
            for cols in _cut(slice(0, target.shape[1]), share):
                finished.append((panel[:, cols], target[:, cols], keep))
    while finished:
        gpu.staging.download(*finished.popleft())
