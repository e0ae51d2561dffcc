"""Products with a triangle, in place and by recursion, as in the triangular solves."""

from commla.algorithms.matmul import matmul
from commla.algorithms.slabs import column_slabs, slab_bytes
from commla.algorithms.trapezoid import diagonal_block_size, full_triangle, halves
from commla.algorithms.triangular import Triangle
from commla.comm.shards import Shards


def multiply_triangular(
    triangle: Triangle, B: Shards, alpha: complex = 1, reserved: int = 0
) -> None:
    """B = alpha T B"""
    T, lower, unit = triangle
    n, block = T.shape[0], diagonal_block_size(B, reserved)
    if 0 in (alpha, *B.shape):
        B.scale(alpha)
    elif n <= block:
        full, nbytes = full_triangle(*triangle), slab_bytes(B, reserved, copies=4)
        taken = reserved + nbytes + n * n * T.dtype.itemsize
        for cols in column_slabs(B, nbytes):
            matmul(full, B[:, cols].copy(), B[:, cols], alpha, reserved=taken)
    else:  # the rows of B that the others need are changed last
        needed, other = halves(n, block)[:: 1 if lower else -1]
        multiply_triangular(Triangle(T[other, other], lower, unit), B[other], alpha, reserved)
        matmul(T[other, needed], B[needed], B[other], alpha, 1, reserved=reserved)
        multiply_triangular(Triangle(T[needed, needed], lower, unit), B[needed], alpha, reserved)
