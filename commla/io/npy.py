"""NumPy's `.npy` files, in parallel.

Each rank reads or writes long stretches of the file, and the transfer engine takes them to or
from the matrix's layout.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from commla.algorithms.planning import slab_bytes
from commla.backend import HOST, Array
from commla.checks import supported_dtype
from commla.io.files import file_slabs, require_same_content
from commla.layout.axis import Axis
from commla.layout.layout import Layout, Owners
from commla.runtime.agreement import Agreement
from commla.runtime.tasks import finish
from commla.transfer.moves import Move, transfer
from commla.transfer.view import MatrixView, allocate

HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
    (3, 0): npy_format.read_array_header_2_0,  # it differs only in the encoding of fields' names
}


class Header(NamedTuple):
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    row_major: bool
    offset: int


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        try:
            return _header(file)
        except (ValueError, TypeError, SyntaxError, TokenError) as error:
            raise ValueError(f"{path} is not a readable matrix: {error}") from None


def _header(file: BinaryIO) -> Header:
    if (version := npy_format.read_magic(file)) not in HEADER_READERS:
        raise ValueError(f"version {version} of the format is unknown")
    shape, fortran_order, dtype = HEADER_READERS[version](file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never unpickled")
    supported_dtype(dtype)
    if len(shape) not in (1, 2) or min(shape) < 0:
        raise ValueError(f"it holds an array of shape {shape}, not a matrix or a vector")
    m, n = (*shape, 1)[:2]
    promised, found = m * n * dtype.itemsize, os.fstat(file.fileno()).st_size - file.tell()
    if found < promised:
        raise ValueError(
            f"the file is truncated: shape {shape} takes {promised:,} bytes, and it has {found:,}"
        )
    return Header((m, n), dtype, not fortran_order and min(m, n) > 1, file.tell())


def read(path: Path, header: Header, A: MatrixView) -> None:
    with ExitStack() as stack:
        with Agreement(A.context, "load"):
            file = stack.enter_context(path.open("rb"))
            if read_header(path) != header:
                raise ValueError(f"{path} is another file on rank {A.context.rank} than on rank 0")
        require_same_content(A.context, file)
        for part, slab, stretches in _rounds(A, header):
            with Agreement(A.context, "load"):
                for position, stretch in stretches:
                    raw = np.empty(len(stretch), header.dtype)
                    file.seek(position)
                    if file.readinto(raw.view(np.uint8).data) < raw.nbytes:
                        raise ValueError(f"{path} is not a readable matrix: the file is truncated")
                    stretch[:] = raw
            finish(transfer(Move(slab, part)))


def write(path: Path, A: MatrixView) -> None:
    preamble = BytesIO()
    description = {"descr": A.dtype.str, "fortran_order": not A.row_major, "shape": A.shape}
    npy_format.write_array_header_1_0(preamble, description)
    header = Header(A.shape, A.dtype, A.row_major, preamble.tell())
    with ExitStack() as stack:
        with Agreement(A.context, "save"):
            descriptor = _join_writers(path, A.context.rank)
            stack.callback(os.close, descriptor)
        for part, slab, stretches in _rounds(A, header):
            finish(transfer(Move(part, slab)))
            with Agreement(A.context, "save"):
                for position, stretch in stretches:
                    _write_at(descriptor, position, stretch.view(np.uint8).data)
        with Agreement(A.context, "save"):
            os.fsync(descriptor)
        # The header comes last, so that what a killed job leaves cannot pass for a matrix.
        with Agreement(A.context, "save"):
            if A.context.rank == 0:
                _write_at(descriptor, 0, preamble.getbuffer())


def _join_writers(path: Path, rank: int) -> int:
    try:
        return os.open(path, os.O_WRONLY)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"rank {rank} cannot open the file that rank 0 has begun for {path.parent}: "
            "all ranks must see the same folder, which a node's own disk is not"
        ) from None


def _write_at(descriptor: int, position: int, data: memoryview) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], position + done)


def _rounds(
    A: MatrixView, header: Header
) -> Iterator[tuple[MatrixView, MatrixView, list[tuple[int, Array]]]]:
    """A submatrix, a slab of its shape, and this rank's stretches of the slab by file position."""
    M = A.T if header.row_major else A
    ranks = M.context.size
    # The slab, the last one, and raw entries that may be twice as wide.
    entries = slab_bytes(M, copies=5) // M.dtype.itemsize
    for rows, cols in file_slabs(M.shape, entries * ranks):
        part = M[rows, cols]
        height, width = part.shape
        grid = (1, ranks) if width >= 4 * ranks else (ranks, 1)
        owners = Owners(np.arange(ranks).reshape(grid))
        slab = allocate(
            M.context,
            HOST,
            Layout(Axis.even(height, grid[0]), Axis.even(width, grid[1]), owners),
            M.dtype,
        )
        stretches = []
        for i, j, array in slab.blocks():
            first = (cols.start + int(j[0])) * M.shape[0] + rows.start + int(i[0])
            columns = [array.T.reshape(-1)] if len(i) == M.shape[0] else array.T
            stretches += [
                (header.offset + (first + k * M.shape[0]) * header.dtype.itemsize, column)
                for k, column in enumerate(columns)
            ]
        yield part, slab, stretches
