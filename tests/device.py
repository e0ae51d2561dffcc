"""Turning the suite onto a GPU, or onto the emulator: `pytest --gpu=real` or `--gpu=emulated`."""

import inspect

import numpy as np
from mpi4py import MPI

import commla
from commla.backend import backend_for, backend_of
from commla.runtime import gpus
from commla.runtime.context import Context

name = "cpu"
"""Where the tests' matrices are."""


def use_gpu(kind):
    global name
    name = "cuda"
    if kind == "emulated":
        from . import emulator

        emulator.install(gpus=MPI.COMM_WORLD.size)
        gpus.mpi_takes_device_memory = lambda: True  # the emulator's memory is the host's
    gpus.connect(Context.of(None))
    for constructor in filter(inspect.isfunction, vars(commla).values()):
        if (constructor.__kwdefaults__ or {}).get("device") == "cpu":
            constructor.__kwdefaults__["device"] = name


def transports():
    """Collective. Those that this job can use."""
    return gpus.connect(Context.of(None)).transports


def put(array):
    """A NumPy array's values, in the same order, where the tests' matrices are."""
    return backend_for(name).from_host(array)


def get(array):
    """Any array's values in NumPy."""
    return np.asarray(backend_of(array).to_host(array))
