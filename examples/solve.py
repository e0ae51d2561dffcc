"""Multiply, factor, solve and redistribute one matrix, on any number of ranks.

    mpiexec -n 4 python examples/solve.py                  # a random matrix
    mpiexec -n 4 python examples/solve.py stiffness.mtx    # or a square one from a file

Residuals are relative, in units of n ε: anything up to 10 is rounding error.
"""

import argparse
import sys
import time

import numpy as np
from mpi4py import MPI

import commla
from commla import norm

world = MPI.COMM_WORLD


def say(text):
    if world.rank == 0:
        print(text, flush=True)


def step(name, compute, error):
    """Time `compute()`, print a row of the table, and stop if `error(result)` is too large."""
    world.Barrier()
    start = time.perf_counter()
    with commla.traffic() as sent:
        result = compute()
    seconds = world.allreduce(time.perf_counter() - start, MPI.MAX)
    megabytes = world.allreduce(sent.bytes) / 1e6
    residual = error(result) / (result.shape[0] * np.finfo(result.dtype).eps)
    say(f"{name:<26}{residual:>10.2g}{seconds:>10.3f}{megabytes:>10.1f}")
    if not residual <= 10:
        say(f"{name}: the residual is too large")
        sys.exit(1)
    return result


def backward_error(A, x, b):
    return norm(b - A @ x, 1) / (norm(A, 1) * norm(x, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="a square matrix: .npy, .mtx or .mtx.gz")
    parser.add_argument("-n", "--size", type=int, default=2000, help="order of the random matrix")
    args = parser.parse_args()

    A = commla.load(args.file) if args.file else commla.random((args.size, args.size)) - 0.5
    n = A.shape[0]
    b = commla.random((n, 4), seed=1, dtype=A.dtype)
    say(f"{args.file or 'A random matrix'}: {n} × {A.shape[1]}, {A.dtype}, {world.size} ranks\n")
    say(f"{'':<26}{'residual':>10}{'seconds':>10}{'MB moved':>10}")

    S = step("multiply", lambda: A @ A.H, lambda S: backward_error(S, b, A @ (A.H @ b)))
    S += norm(S, 1) / n * commla.eye(n, dtype=A.dtype)  # safely positive definite
    step(
        "Cholesky solve",
        lambda: commla.cho_solve(commla.cho_factor(S), b),
        lambda x: backward_error(S, x, b),
    )
    step(
        "LU solve",
        lambda: commla.lu_solve(commla.lu_factor(A), b),
        lambda x: backward_error(A, x, b),
    )

    # Two ScaLAPACK layouts that number their ranks differently: relabeling finds that out.
    grid = tuple(MPI.Compute_dims(world.size, 2))
    ranks = np.roll(np.arange(world.size), 1).reshape(grid)
    B = commla.redistribute(A, commla.block_cyclic(A.shape, 64, grid))
    target = commla.block_cyclic(A.shape, 64, grid, ranks=ranks)

    def change(C):
        return norm(C - A, 1) / norm(A, 1)

    step("redistribute", lambda: commla.redistribute(B, target), change)
    step("redistribute, relabeled", lambda: commla.redistribute(B, target, relabel=True), change)


if __name__ == "__main__":
    main()
