"""The plans for eigenvalues and singular values: on one rank or on all, and their workspace."""

from typing import Any, NamedTuple

import numpy as np

from commla.layout.constructors import block_cyclic, default_layout
from commla.layout.layout import Layout
from commla.tuning.machine import Machine, NoRoomError
from commla.tuning.qr import SQUARES

BANDWIDTH = 64  # a wider band makes GEMM faster, and the chase slower
SMALL_ORDER = 384  # up to which LAPACK on one rank is done before the others could help
LAPACK_SQUARES = 4  # the matrix, the vectors and the workspace of syevd
BACK_WIDTH = 256  # of the first stage's reflectors, which are applied to the vectors together
SLAB_ENTRIES = 1 << 18  # of a merge's eigenvectors, which are made and used up at once
POLAR_SQUARES = 4  # R, and the iterate with its copy and its Cholesky factor
ROW_BLOCK = 16  # in which the tridiagonal matrix's eigenvectors are dealt out


class EigenPlan(NamedTuple):
    work: Layout | None  # of the working copy, or None if one rank leaves it all to LAPACK
    bandwidth: int
    sweeps: int  # whose reflectors are applied together; each adds 1 / bandwidth to the flops
    back_width: int
    slab_entries: int
    workspace_bytes: int


def plan_eigen(
    n: int, dtype: np.dtype[Any], has_vectors: bool, bandwidth: int | None, machine: Machine
) -> EigenPlan:
    """The widest band that fits."""
    ranks, size, room = machine.ranks, dtype.itemsize, machine.memory_limit
    is_alone = n <= SMALL_ORDER or (ranks == 1 and has_vectors and not machine.gpu)
    nbytes = (LAPACK_SQUARES if has_vectors else 2) * n * n * size
    if n <= 2 or (is_alone and not bandwidth and nbytes <= room):
        return EigenPlan(None, n, 0, 0, 0, nbytes)
    b = max(1, min(bandwidth or BANDWIDTH, n // 2))
    while True:
        # A tall grid shares out the panels, which nothing hides.
        pc, pr = default_layout((n, n), min(ranks, (n // b) ** 2)).grid
        work = block_cyclic((n, n), b, (pr, pc))
        back_width = min(BACK_WIDTH, max(b, n // ranks // 4 // b * b))
        slab = min(SLAB_ENTRIES, max(n, b * n))
        # The band and its blocks on one rank, and a step's panels with those of its TSQR.
        entries = work.largest_cell + 6 * b * n + 4 * b * (work.rows.longest + work.cols.longest)
        nbytes = size * (entries + 24 * b * b)
        if has_vectors:
            # The chase's reflectors, those on their way back, and a merge's old and new vectors.
            rows = n // ranks + ROW_BLOCK
            nbytes += size * n * (3 * rows // 4 + 4 * b + 4 * back_width)
            nbytes += 3 * np.finfo(dtype).dtype.itemsize * n * rows + 32 * slab + 200 * n
        if nbytes <= room:
            return EigenPlan(work, b, max(1, 3 * b // 8), back_width, slab, nbytes)
        if b == 1:
            raise NoRoomError(nbytes)
        b //= 2


class SVDPlan(NamedTuple):
    is_on_one_rank: bool  # the triangle's SVD
    workspace_bytes: int


def plan_svd(
    shape: tuple[int, int], dtype: np.dtype[Any], is_forced: bool, machine: Machine
) -> SVDPlan:
    """For a matrix that is not wide. One rank may take a triangle that is within its share."""
    (m, n), ranks = shape, machine.ranks
    alone = SQUARES * n * n * dtype.itemsize
    is_small = n <= SMALL_ORDER or n * ranks <= m
    if n <= 2 or (is_small and not is_forced and alone <= machine.memory_limit):
        return SVDPlan(True, alone)
    nbytes = POLAR_SQUARES * default_layout((n, n), ranks).largest_cell * dtype.itemsize
    try:
        plan_eigen(n, dtype, True, 1, machine._replace(memory_limit=machine.memory_limit - nbytes))
    except NoRoomError as error:
        if alone <= machine.memory_limit:
            return SVDPlan(True, alone)
        raise NoRoomError(min(alone, nbytes + error.needed)) from None
    return SVDPlan(False, nbytes)
