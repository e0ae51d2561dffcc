"""NCCL's point-to-point calls, on raw bytes and on the current stream."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import cupy

from commla.backend.base import Array

Post = tuple[Array, int]
"""A flat array of bytes, and the rank that it goes to or comes from."""

FIRST_WITH_SEND = 2700  # version 2.7


def _library() -> Any:
    """Loaded on demand, because it is large. CuPy would warn on every rank if it is absent."""
    with warnings.catch_warnings(action="ignore"):
        return import_module("cupy.cuda.nccl")


def is_available() -> bool:
    try:
        return bool(_library().available and _library().get_version() >= FIRST_WITH_SEND)
    except (ImportError, RuntimeError):
        return False


def new_identifier() -> object:
    return _library().get_unique_id()


class Communicator:
    def __init__(self, identifier: object, rank: int, size: int) -> None:
        """Collective among the ranks that share the identifier."""
        self._nccl = _library()
        self._comm = self._nccl.NcclCommunicator(size, identifier, rank)

    def exchange(self, sends: Sequence[Post], receives: Sequence[Post]) -> None:
        """Queue messages that advance together. Those between two ranks match in their order."""
        if not (sends or receives):
            return
        stream = cupy.cuda.get_current_stream().ptr
        self._nccl.groupStart()
        for post, messages in (self._comm.send, sends), (self._comm.recv, receives):
            for buffer, peer in messages:
                post(buffer.data.ptr, buffer.size, self._nccl.NCCL_UINT8, peer, stream)
        self._nccl.groupEnd()

    def close(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()
        self._comm.destroy()
