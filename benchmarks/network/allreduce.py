"""The MPI child that times commla's all-reduce beside MPI_Allreduce, taking turns."""

from collections.abc import Callable
from functools import partial

import numpy as np
from mpi4py import MPI

from benchmarks.records import send
from benchmarks.timing import timed_together
from commla.collectives import allreduce

WORLD = MPI.COMM_WORLD
SIZES = [8, 8 << 10, 128 << 10, 512 << 10, 1 << 20, 2 << 20, 8 << 20, 64 << 20]
REPEATS = 9


def seconds(nbytes: int) -> dict[str, float]:
    x, out = np.full(nbytes // 8, WORLD.rank + 1.0), np.empty(nbytes // 8)
    calls = {"commla": partial(allreduce, x, out=out), "MPI": partial(WORLD.Allreduce, x, out)}
    count = min(200, max(2, (32 << 20) // nbytes))

    def loop(call: Callable[[], object]) -> None:
        for _ in range(count):
            call()

    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(REPEATS):
        for name, call in calls.items():
            out[:] = 0
            times[name].append(timed_together(partial(loop, call), WORLD)[0] / count)
            if not (out == WORLD.size * (WORLD.size + 1) / 2).all():
                raise ArithmeticError(f"{name} got the sum of {nbytes} bytes wrong")
    return {name: min(samples) for name, samples in times.items()}


if __name__ == "__main__":
    rows = {nbytes: seconds(nbytes) for nbytes in SIZES}
    if WORLD.rank == 0:
        send(rows=rows)
