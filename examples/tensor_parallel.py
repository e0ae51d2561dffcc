"""A tensor-parallel linear layer, forward and backward, on 1D, 2D, 2.5D and 3D grids of ranks.

A grid splits the batch, the outputs and the inputs. Each tensor is stored once, spread over all
of the grid, and the table shows what each grid pays to bring the pieces together.
"""

import contextlib
import math
import tracemalloc

import numpy as np
from common import array_module, check, command_line, say, say_peak_memory, world
from mpi4py import MPI

import commla


def grids(ranks):
    layers = min(2, ranks)
    return {
        "1D": (1, ranks, 1),
        "2D": (*MPI.Compute_dims(ranks, 2), 1),
        "2.5D": (*MPI.Compute_dims(ranks // layers, 2), layers),
        "3D": tuple(MPI.Compute_dims(ranks, 3)),
    }


def entries(i, j):
    return np.sin(0.37 * (i + 1) * (j + 2)).astype(np.float32)


def tensor(shape, ranks, device):
    """The first two sides of `ranks` share the rows, and the third the columns."""
    owners = ranks.reshape(-1, ranks.shape[2])
    rows, cols = (np.arange(p + 1) * n // p for n, p in zip(shape, owners.shape, strict=True))
    layout = commla.blocked(rows, cols, owners)
    return commla.from_function(entries, shape, layout=layout, device=device)


@contextlib.contextmanager
def watching_memory(device):
    """Yields a function that gives the most bytes allocated at once inside the block."""
    if device == "cuda":
        cuda = array_module(device).cuda
        pool = cuda.MemoryPool()
        with cuda.using_allocator(pool.malloc):
            yield pool.total_bytes
    else:
        tracemalloc.start()
        yield lambda: tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()


def train_step(batch, inputs, outputs, grid, device):
    """Y = X W, and from the gradient dY those of X and W."""
    b, o, i = grid
    ranks = np.arange(math.prod(grid)).reshape(grid)
    X, dX = (tensor((batch, inputs), ranks, device) for _ in range(2))
    W, dW = (tensor((inputs, outputs), ranks.transpose(2, 0, 1), device) for _ in range(2))
    Y, dY = (tensor((batch, outputs), ranks.transpose(0, 2, 1), device) for _ in range(2))
    commla.matmul(X, W, out=Y, grid=(b, o, i))
    commla.matmul(dY, W.T, out=dX, grid=(b, i, o))
    commla.matmul(X.T, dY, out=dW, grid=(i, o, b))
    return {"Y": Y, "dX": dX, "dW": dW}


def reference(batch, inputs, outputs):
    shapes = (batch, inputs), (inputs, outputs), (batch, outputs)
    x, w, dy = (np.fromfunction(entries, shape).astype(np.float64) for shape in shapes)
    return x @ w, dy @ w.T, x.T @ dy


def main():
    args = command_line(__doc__, 1024, "inputs; the batch and the outputs are twice as many")
    args = args.parse_args()
    sizes = 2 * args.size, args.size, 2 * args.size
    train_step(8, 8, 8, (1, world.size, 1), args.device)  # one-time set-up is no grid's cost
    table = [f"{'':<6}{'grid':<12}{'MB moved':>10}{'most sent':>12}{'peak MB':>10}"]
    for name, grid in grids(world.size).items():
        with watching_memory(args.device) as peak, commla.traffic() as sent:
            results = train_step(*sizes, grid, args.device)
            moved, peaks = np.transpose(world.allgather((sent.bytes, peak()))) / 1e6
        sides = "×".join(map(str, grid))
        table.append(
            f"{name:<6}{sides:<12}{sum(moved):>10.1f}{max(moved):>12.1f}{max(peaks):>10.1f}"
        )
        if args.check:
            check(f"NumPy's on the {name} grid", lambda: reference(*sizes), 1e-4, **results)
        del results
    say("\n".join(table))
    say_peak_memory()


if __name__ == "__main__":
    main()
