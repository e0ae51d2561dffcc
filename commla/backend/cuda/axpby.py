"""Packing, unpacking, transposing and moving rows: any number of boxes in one kernel launch.

The kernel reads a table of 64-bit words: a `Box` of axpby.cu for each box, then all index lists.
"""

from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import cupy
import numpy as np

from commla.backend.base import Array, Copy, DType
from commla.backend.copy import SOURCE, TARGET, as_slice, size_of
from commla.layout.axis import Indices, Runs, listed

TILE, PASSES = 32, 4
BOX_WORDS = 16


class _Axis(NamedTuple):
    size: int
    start: int  # in bytes, as is the stride
    stride: int
    indices: Indices | None  # unless they are one run


def axpby(batch: list[Copy]) -> None:
    """Copies of one batch, none of them empty."""
    _, source, target, _, _, alpha, beta, conj, _ = batch[0]
    table, tiles = _table(batch)
    scalars = map(np.float64, (alpha.real, alpha.imag, beta.real, beta.imag))
    _kernel(source.dtype, target.dtype)(
        (tiles,),
        (TILE, TILE // PASSES),
        (cupy.asarray(table), np.int32(len(batch)), np.int32(conj), *scalars),
    )


def _table(batch: list[Copy]) -> tuple[Indices, int]:
    """The table, and how many tiles it has."""
    words: list[int] = []
    lists: list[Indices] = []
    tiles, end = 0, BOX_WORDS * len(batch)
    for _, source, target, rows, cols, *_, tops in batch:
        reads, writes = _axes(source, rows, cols, SOURCE), _axes(target, rows, cols, TARGET)
        if is_flipped := _runs_across(writes):  # the first axis is the target's fast one
            reads, writes = reads[::-1], writes[::-1]
        m, n = writes[0].size, writes[1].size
        words += tiles, m, n, _runs_across(reads), is_flipped, 0 if tops is None else end
        if tops is not None:
            lists.append(listed(rows, TARGET).searchsorted(tops[listed(cols, TARGET)]))
            end += len(lists[-1])
        tiles += -(-m // TILE) * -(-n // TILE)
        for array, axes in (source, reads), (target, writes):
            words.append(array.data.ptr + axes[0].start + axes[1].start)
            for axis in axes:
                words += axis.stride, 0 if axis.indices is None else end
                if axis.indices is not None:
                    lists.append(axis.indices)
                    end += axis.size
    return np.concatenate([np.array(words, np.int64), *lists], dtype=np.int64), tiles


def _axes(array: Array, rows: Runs, cols: Runs, side: int) -> list[_Axis]:
    axes = []
    for runs, stride in zip((rows, cols), array.strides, strict=True):
        if run := as_slice(runs, side):
            axes.append(_Axis(size_of(runs), run.start * stride, stride, None))
        else:
            axes.append(_Axis(size_of(runs), 0, stride, listed(runs, side)))
    return axes


def _runs_across(axes: list[_Axis]) -> bool:
    """Whether neighbours in memory lie along the second axis."""
    down, across = axes
    return across.size > 1 and (down.size == 1 or abs(across.stride) < abs(down.stride))


def kernel_source(source: DType, target: DType) -> str:
    macros: dict[str, object] = {"TILE": TILE, "PASSES": PASSES}
    for name, dtype in ("SOURCE", source), ("TARGET", target):
        macros[f"{name}_REAL"] = "float" if dtype.char in "fF" else "double"
        macros[f"{name}_PARTS"] = 2 if dtype.kind == "c" else 1
    head = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    return head + files(__package__).joinpath("axpby.cu").read_text()


@cache
def _kernel(source: DType, target: DType) -> Any:
    return cupy.RawKernel(kernel_source(source, target), "axpby")
