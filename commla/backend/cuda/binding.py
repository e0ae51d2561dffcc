"""Which GPU this process uses. It keeps the one that it first picks."""

import os
from typing import Any

import cupy

from commla.backend.cuda.backend import CudaBackend, as_cupy

# A sub-communicator shows only some of a node's ranks; launchers know them all.
LOCAL_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)

_backend: CudaBackend | None = None


def bound(array: Any, rank_in_node: int) -> CudaBackend:
    global _backend
    if _backend is None:
        _backend = CudaBackend(pick_gpu(array, rank_in_node))
    _backend.activate()
    return _backend


def pick_gpu(array: Any, rank_in_node: int) -> int:
    """The caller's choice, as an array or the current device shows it; or else ranks take turns."""
    runtime = cupy.cuda.runtime
    try:
        count, reason = runtime.getDeviceCount(), "none is visible"
    except runtime.CUDARuntimeError as error:
        count, reason = 0, str(error)
    if count == 0:
        raise RuntimeError(f"device 'cuda' needs an NVIDIA GPU and its driver ({reason})")
    if array is not None:
        return as_cupy(array).device.id
    launched = next(filter(None, map(os.getenv, LOCAL_RANK_VARIABLES)), rank_in_node)
    return runtime.getDevice() or int(launched) % count
