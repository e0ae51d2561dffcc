"""A stand-in for CuPy that runs on the host, so that the CUDA backend's Python has tests anywhere.

Its arrays refuse host access, its streams run as late as the rules allow, and its memory is
poisoned when freed. A missing synchronization therefore gives a wrong result. It is not a GPU,
and a pass here says nothing about CuPy, cuBLAS, cuSOLVER, NCCL or a CUDA-aware MPI themselves.
"""

import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np

from . import arrays, kernel, libraries, nccl, runtime, streams


def install(*, gpus):
    """Collective. Make `import cupy` find the stand-in, on a node with this many GPUs."""
    runtime.state.count = gpus
    nccl.connect()
    cupy = ModuleType("cupy")
    cupy.__getattr__ = arrays.function
    cupy.linalg = SimpleNamespace(
        **{name: arrays.on_device(getattr(np.linalg, name)) for name in ("qr", "svd")}
    )
    cupy.RawKernel = kernel.RawKernel
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0)
    cupy.cuda = SimpleNamespace(
        runtime=runtime,
        Device=nullcontext,
        Stream=streams.Stream,
        Event=streams.Event,
        get_current_stream=streams.current,
        alloc_pinned_memory=runtime.pinned_memory,
    )
    bindings = SimpleNamespace(cublas=libraries.Cublas(), cusolver=libraries.Cusolver())
    sys.modules.update({"cupy": cupy, "cupy.cuda.nccl": nccl, "cupy_backends.cuda.libs": bindings})
