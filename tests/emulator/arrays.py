"""Arrays that, like CuPy's, never turn into NumPy's or mix with them."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import streams
from .runtime import Memory, Pointer

ATTRIBUTES = {"shape", "strides", "dtype", "size", "ndim", "itemsize", "nbytes"}
VIEWS = {"reshape", "view", "diagonal", "transpose"}
METHODS = {"astype", "conj", "copy", "sum", "max", "min", "all", "any", "argmax", "fill", "ravel"}


class ndarray(NDArrayOperatorsMixin):
    __slots__ = ("_memory", "_values")

    def __init__(self, shape, dtype=float, memptr=None, order="C"):
        nbytes = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
        self._memory = memory = memptr.mem if memptr else Memory(int(nbytes))
        offset = memptr.ptr - memory.raw.ctypes.data if memptr else 0
        assert offset % np.dtype(dtype).itemsize == 0
        self._values = np.ndarray(shape, dtype, memory.raw, offset, order=order)

    def _view(self, values):
        view = object.__new__(ndarray)
        view._memory, view._values = self._memory, values
        values.flags.writeable = True
        return view

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return getattr(self._values, name)
        if name in ("T", "real"):
            return self._view(getattr(self._values, name))
        if name in VIEWS | METHODS:
            return lambda *args, **keywords: _run(
                getattr(np.ndarray, name), self, *args, **keywords
            )
        raise AttributeError(name)

    @property
    def imag(self):
        return self._view(self._values.imag)

    @imag.setter
    def imag(self, value):
        self.imag[...] = value

    @property
    def data(self):
        return Pointer(self._memory, self._values.ctypes.data)

    @property
    def device(self):
        return SimpleNamespace(id=self._memory.device)

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def __cuda_array_interface__(self):
        return {"array": self, "data": (self.data.ptr, False)}

    def __dlpack__(self):
        return self

    def __dlpack_device__(self):
        return 2, self._memory.device

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return _run(getattr(ufunc, method), *inputs, **keywords)

    def __array_function__(self, func, types, args, keywords):
        return _run(func, *args, **keywords)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, slice) for part in parts) and all(
            isinstance(part, slice | int | None) for part in parts
        ):
            return self._view(self._values[key])
        return _run(lambda values: values[_indices(parts)], self)

    def __setitem__(self, key, value):
        parts = key if isinstance(key, tuple) else (key,)
        _run(lambda values, new: values.__setitem__(_indices(parts), new), self, value)

    def __len__(self):
        return len(self._values)

    def get(self):
        streams.current().synchronize()
        return self._values.copy()

    def item(self):
        return self.get().item()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __complex__(self):
        return complex(self.get())


def _indices(parts):
    """Index arrays may be on either side."""
    return tuple(part._values if isinstance(part, ndarray) else part for part in parts)


def _run(action, *args, **keywords):
    """Run a NumPy function at the end of the current stream."""
    operands = []

    def unwrapped(x):
        if isinstance(x, np.ndarray) and x.ndim:
            raise TypeError("a NumPy array cannot be an operand on the device")
        if isinstance(x, tuple | list):
            return type(x)(map(unwrapped, x))
        if isinstance(x, ndarray):
            operands.append(x)
            return x._values
        return x

    def wrapped(x):
        if isinstance(x, tuple):
            return tuple(map(wrapped, x))
        if not isinstance(x, np.ndarray | np.generic):
            return x
        for operand in operands:
            if x is operand._values:
                return operand
            if np.may_share_memory(x, operand._memory.raw):
                return operand._view(x)
        by_columns = keywords.get("order") == "F" or action is np.asfortranarray
        return _upload(x, "F" if by_columns else "C")

    streams.current().synchronize()
    with np.errstate(all="ignore"):
        return wrapped(action(*unwrapped(args), **{k: unwrapped(x) for k, x in keywords.items()}))


def _upload(values, order):
    array = ndarray(values.shape, values.dtype, order=order)
    array._values[...] = values
    return array


def asarray(value, dtype=None):
    if interface := getattr(value, "__cuda_array_interface__", None):
        return interface["array"] if dtype is None else interface["array"].astype(dtype, copy=False)
    values = np.asarray(value, dtype)
    return _upload(values, "F" if values.flags.fnc else "C")


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def zeros(shape, dtype=float, order="C"):
    array = empty(shape, dtype, order)
    values = array._values
    streams.current().submit(lambda: values.fill(0))
    return array


def from_dlpack(value):
    return value.__dlpack__()


def function(name):
    """An attribute of the module `cupy`."""
    if name in ("ndarray", "asarray", "empty", "zeros", "from_dlpack"):
        return globals()[name]
    if name.startswith("_"):
        raise AttributeError(name)
    return on_device(getattr(np, name))


def on_device(action):
    return partial(_run, action)
