"""Memory and local kernels. Algorithms touch arrays only through a backend."""

from typing import Any

from commla.backend.host import HostBackend

Array = Any
"""A two-dimensional array of some backend, with unit stride along one dimension."""

Backend = HostBackend

HOST = HostBackend()


def backend_for(device: str) -> Backend:
    if device != HOST.device:
        raise ValueError(f"device must be 'cpu', got {device!r}")
    return HOST


def backend_of(array: object) -> Backend:
    return HOST
