"""The MPI child: Q and R of a tall matrix, in place, by commla and by pdgeqrf with pdorgqr."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from mpi4py import MPI

import commla
from benchmarks.binding import Scalapack, find_scalapack
from benchmarks.cases import Cyclic
from benchmarks.operands import Part
from benchmarks.timing import timed_together

BLOCKS = (8, 16, 32, 64)  # ScaLAPACK gets the best of these
TARGET = 2
TOLERANCE = 1e-11

world = MPI.COMM_WORLD


def tall_matrix(shape: tuple[int, int], block: int) -> Part:
    rows = np.flatnonzero(np.arange(shape[0]) // block % world.size == world.rank)
    local = np.random.default_rng(world.rank).random((shape[1], len(rows))).T
    return Part(shape, Cyclic((world.size, 1), block), rows, np.arange(shape[1]), local)


def with_commla(a: Part) -> None:
    A = commla.from_local(a.local, commla.block_cyclic(a.shape, a.layout.block, a.layout.grid))
    commla.qr(A, overwrite_a=True, mode="economic", check_finite=False)


def with_scalapack(library: Scalapack, a: Part) -> None:
    (m, n), block = a.shape, a.layout.block
    tau, info = np.empty(n), np.zeros(1, np.intc)
    work = np.empty(block * (len(a.rows) + n + 2 * block))
    library.bind("pdgeqrf", m, n, a, tau, work, len(work), info)()
    library.bind("pdorgqr", m, n, n, a, tau, work, len(work), info)()


def seconds(factor: Callable[[Part], None], a: Part) -> float:
    """Time one run, and check that it left an orthonormal Q whose Q^T A is a triangular factor."""
    copy = a.copy()
    elapsed, _ = timed_together(partial(factor, copy), world)
    q = copy.local
    gram, r = world.allreduce(q.T @ q), np.triu(world.allreduce(q.T @ a.local))
    error = max(abs(gram - np.eye(len(r))).max(), abs(q @ r - a.local).max() / abs(r).max())
    if not error <= TOLERANCE:
        raise ArithmeticError(f"{factor} is wrong by {error:.1e}")
    return elapsed


def main(m: int, n: int, repeats: int) -> None:
    contenders, block = [with_commla], BLOCKS[-1]
    if library := find_scalapack():
        contenders.append(partial(with_scalapack, library))
        block = min(BLOCKS, key=lambda size: seconds(contenders[1], tall_matrix((m, n), size)))
    a = tall_matrix((m, n), block)
    ours, *theirs = np.min([[seconds(f, a) for f in contenders] for _ in range(repeats)], axis=0)
    rival = "ScaLAPACK not found"
    if theirs:
        ratio = theirs[0] / ours
        rival = f"ScaLAPACK {theirs[0]:.3f} s, {ratio:.2f} times as long; {TARGET} times: "
        rival += "met" if ratio >= TARGET else "MISSED"
    if world.rank == 0:
        print(f"qr of {m} × {n} on {a.layout}: commla {ours:.3f} s, {rival}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
