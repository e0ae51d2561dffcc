"""Devices and their memory."""

import ctypes
from functools import partial
from types import SimpleNamespace

import numpy as np

from . import streams

MEMORY_BYTES = 1 << 30
POISON = 0xFF  # a NaN in every dtype

state = SimpleNamespace(count=1, current=0)


class CUDARuntimeError(RuntimeError):
    pass


def getDeviceCount():
    if state.count == 0:
        raise CUDARuntimeError("cudaErrorNoDevice")
    return state.count


def getDevice():
    return state.current


def setDevice(number):
    assert 0 <= number < state.count
    state.current = number


def getDeviceProperties(number):
    return {"name": b"emulated GPU"}


def deviceGetPCIBusId(number):
    return f"0000:{number:02x}:00.0"


def pointerGetAttributes(address):
    return SimpleNamespace(device=state.current)


def memGetInfo():
    return MEMORY_BYTES, MEMORY_BYTES


def deviceSynchronize():
    for stream in streams.ALL:
        stream.synchronize()


def pinned_memory(nbytes):
    return np.empty(nbytes, np.uint8)


class Memory:
    """As in CuPy's pool, once it is freed, the next allocation on its stream may reuse it."""

    raw = None

    def __init__(self, nbytes):
        if nbytes > MEMORY_BYTES:
            raise MemoryError(f"Out of memory allocating {nbytes:,} bytes")
        self.stream, self.device = streams.current(), state.current
        while self.stream.freed:
            self.stream.submit(partial(self.stream.freed.pop().fill, POISON))
        self.raw = np.full(nbytes, POISON, np.uint8)

    def __del__(self):
        if self.raw is not None:
            self.stream.freed.append(self.raw)


class Pointer:
    def __init__(self, mem, ptr):
        self.mem, self.ptr = mem, ptr

    def __add__(self, offset):
        return Pointer(self.mem, self.ptr + offset)

    def copy_from_host_async(self, mem, size, stream):
        self._copy(self.ptr, mem, size, stream)

    def copy_to_host_async(self, mem, size, stream):
        self._copy(mem, self.ptr, size, stream)

    def _copy(self, target, source, size, stream):
        assert self.ptr + size <= self.mem.raw.ctypes.data + self.mem.raw.size
        stream.submit(lambda: ctypes.memmove(target, source, size))


def at(address, shape, dtype, strides=None):
    """The memory at an address, as a kernel sees it."""
    layout = {"shape": shape, "typestr": np.dtype(dtype).str, "strides": strides, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (address, False)}))
