"""Memory and local kernels. Algorithms touch arrays only through a backend."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from commla.backend.base import Array, Backend
from commla.backend.host import HOST

if TYPE_CHECKING:
    from commla.backend.cuda.backend import CudaBackend

__all__ = ["HOST", "Array", "Backend", "backend_for", "backend_of", "cuda_backend", "device_of"]

DLPACK_CUDA_MEMORY = (2, 13)  # plain and managed


def backend_for(device: str) -> Backend:
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', got {device!r}")
    return HOST if device == "cpu" else cuda_backend()


def device_of(array: Any) -> str:
    """Where any library's array lies."""
    if isinstance(array, np.ndarray):
        return "cpu"
    if hasattr(array, "__dlpack_device__"):
        return "cuda" if array.__dlpack_device__()[0] in DLPACK_CUDA_MEMORY else "cpu"
    return "cuda" if hasattr(array, "__cuda_array_interface__") else "cpu"


def backend_of(array: Any) -> Backend:
    """The backend for an array's memory. Only an array on a GPU makes this import CuPy."""
    return HOST if device_of(array) == "cpu" else cuda_backend(array=array)


def cuda_backend(*, array: Any = None, rank_in_node: int = 0) -> CudaBackend:
    """The backend of this process's GPU, which the first call picks from its arguments."""
    try:
        from commla.backend.cuda.binding import bound
    except ImportError as error:
        raise RuntimeError(
            "device 'cuda' needs CuPy and CUDA's libraries: install commla[cuda12] or "
            f"commla[cuda13] ({str(error).strip()})"
        ) from None
    return bound(array, rank_in_node)
