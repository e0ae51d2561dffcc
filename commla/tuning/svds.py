"""The plan for a truncated SVD: the size of Lanczos's bases, and when a full SVD is cheaper."""

import math
from typing import NamedTuple

from commla.tuning.machine import Machine, NoRoomError
from commla.tuning.qr import SQUARES

MIN_BLOCK = 8  # a product with this many vectors takes little longer than with one
OVERSAMPLING = 20
GROWTH = 4  # of the bases between two restarts
FEW_STEPS = 16  # which all but the steepest spectra need
SVD_FLOPS = 25  # for each n³, with vectors
STEP_FLOPS = 3e7  # that a core could do while a step's small collectives pass


class SVDSPlan(NamedTuple):
    block: int
    keep: int  # vectors, at a restart
    capacity: int
    steps: float  # after which Lanczos has cost as much as the full SVD; inf if that doesn't fit
    workspace_bytes: int
    step_flops: float

    def repays_a_look(self, size: int, steps: int) -> bool:
        """Whether so many steps have taken as long as the SVD that tells if they were enough."""
        return steps * self.step_flops >= SVD_FLOPS * size**3


def plan_svds(
    shape: tuple[int, int], k: int, ncv: int | None, itemsize: int, machine: Machine
) -> SVDSPlan:
    """For a matrix that is not wide. A block of k finds a value that is repeated k times."""
    (m, n), ranks, room = shape, machine.ranks, machine.memory_limit
    keep = ncv or 2 * k + OVERSAMPLING
    block = min(keep, max(k, MIN_BLOCK))
    step_flops = STEP_FLOPS + 4 * m * n * block / ranks
    steps = (4 * m * n * n / ranks + SVD_FLOPS * n**3) / step_flops
    square_bytes = SQUARES * n * n * itemsize
    if keep + 2 * block > n:  # the bases would be as large as the matrix
        if square_bytes > room:
            raise NoRoomError(square_bytes)
        return SVDSPlan(block, keep, n, 0, 0, step_flops)

    # Both bases, and a copy of one. Half of the room stays for the products, if that can be.
    column_bytes = math.ceil((2 * m + n) / ranks) * itemsize
    capacity = max(keep + block, min(GROWTH * keep, n - block, room // 2 // column_bytes - block))
    nbytes = (capacity + block) * column_bytes
    if nbytes > room:
        raise NoRoomError(nbytes)
    if square_bytes + m * n * itemsize // ranks > room:
        steps = math.inf
    return SVDSPlan(block, keep, capacity, steps if steps > FEW_STEPS else 0, nbytes, step_flops)
