"""Reading and writing matrices: NumPy's `.npy` and Matrix Market's `.mtx`, also compressed."""

import os
from pathlib import Path
from types import ModuleType

from numpy.typing import DTypeLike

from commla.backend import HOST
from commla.checks import Call, require_castable
from commla.creation import on_device
from commla.io import matrix_market, npy
from commla.io.files import replacing
from commla.layout.layout import Layout
from commla.matrix import DistMatrix
from commla.runtime.mpi import Comm
from commla.transfer.view import moved

FORMATS = {".npy": npy, ".mtx": matrix_market, ".mtx.gz": matrix_market, ".mtx.bz2": matrix_market}


def load(
    path: str | os.PathLike[str],
    *,
    layout: Layout | None = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
    comm: Comm | None = None,
) -> DistMatrix:
    """Read a matrix. All ranks read a `.npy` file together; a vector becomes a column."""
    with Call("load", comm=comm) as call:
        file, kind = _checked(call, path)
        call.place_on(device)
        header = kind.read_header(file) if call.context.rank == 0 else None
    header = call.context.from_root(header)
    with Call("load", comm=comm) as call:
        stored = header.dtype if dtype is None else dtype
        A = call.new_matrix(header.shape, layout, stored, HOST.device, zeroed=True)
        require_castable(header.dtype, A.dtype)
    kind.read(file, header, A)
    return on_device(A, device)


def save(path: str | os.PathLike[str], A: DistMatrix) -> None:
    """Write a matrix. All ranks write a `.npy` file together. A failure keeps the old file."""
    with Call("save", A) as call:
        M = moved(call.matrix("A", A), HOST.device)
        file, kind = _checked(call, path)
    with replacing(call.context, file) as temporary:
        kind.write(temporary, M)


def _checked(call: Call, path: str | os.PathLike[str]) -> tuple[Path, ModuleType]:
    file = Path(path)
    call.depends_on(path=str(file))
    for suffix, kind in FORMATS.items():
        if file.name.lower().endswith(suffix):
            return file, kind
    raise ValueError(f"{file}: the name must end in {', '.join(FORMATS)}")
