"""What the examples share: their command line, printing, and checking against a reference."""

import argparse
import importlib
import resource
import sys

import numpy as np
from mpi4py import MPI

import commla

world = MPI.COMM_WORLD


def command_line(description, size, meaning):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("-n", "--size", type=int, default=size, help=f"{meaning} (default {size})")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--no-check",
        dest="check",
        action="store_false",
        help="skip the reference, which rank 0 works out alone",
    )
    return parser


def array_module(device):
    return importlib.import_module("cupy" if device == "cuda" else "numpy")


def say(text):
    if world.rank == 0:
        print(text, flush=True)


def on_root(function):
    """What `function()` returns on rank 0, on every rank."""
    return world.bcast(function() if world.rank == 0 else None)


def say_peak_memory():
    unit = 1 if sys.platform == "darwin" else 1024
    peak = world.allreduce(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, MPI.MAX)
    say(f"peak host memory of a rank: {peak * unit / 1e6:.0f} MB")


def check(source, reference, tolerance, **results):
    """Compare results with the values that `reference()` gives on rank 0, in the same order."""
    expected = reference() if world.rank == 0 else [None] * len(results)
    for (name, result), truth in zip(results.items(), expected, strict=True):
        if isinstance(result, commla.DistMatrix):
            truth, norm = commla.scatter(truth, device=result.device), commla.norm
        else:
            truth, norm = world.bcast(truth), np.linalg.norm
        error = norm(result - truth) / norm(truth)
        require(error <= tolerance, f"{name} differs from {source} by {error:.1e}")


def require(holds, claim):
    say(f"{'ok' if holds else 'FAILED'}: {claim}")
    if not holds:
        sys.exit(1)
