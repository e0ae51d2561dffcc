"""Matrix Market files, through SciPy on rank 0."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from commla.algorithms.gather import gather, scatter
from commla.algorithms.slabs import slab_bytes
from commla.comm.agreement import Agreement
from commla.comm.shards import Shards
from commla.io.entry_lines import check_entries
from commla.io.slabs import file_slabs

TRIPLET_BYTES = 128  # with the temporaries that find its owner
TEXT_COPIES = 16  # the text of a slab, against the slab


class Header(NamedTuple):
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    sparse: bool


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a readable Matrix Market file: {error}") from None


def _opened(path: Path, mode: str) -> Any:
    return gzip.open(path, mode) if path.suffix.lower() == ".gz" else path.open(mode)


def read_header(path: Path) -> Header:
    with _naming(path), _opened(path, "rb") as file:
        if not (start := file.readline(80)).lstrip().startswith(b"%%MatrixMarket"):
            raise ValueError(f"it starts with {start!r}, not with the banner %%MatrixMarket")
        m, n, _, form, field, _ = scipy.io.mminfo(path)
        check_entries(file, form, field)
    return Header((m, n), np.dtype(complex if field == "complex" else float), form == "coordinate")


def read(path: Path, header: Header, A: Shards) -> None:
    """Fill a matrix of zeros. A sparse file travels as triplets, so no rank holds it dense."""
    context = A.context
    if 0 in header.shape:
        return
    with Agreement(context, "load"), _naming(path):
        content = scipy.io.mmread(path, spmatrix=False) if context.rank == 0 else None
        if content is not None:
            content = content.astype(header.dtype, copy=False)
    if not header.sparse:
        scatter(content, header.dtype, 0, True, A)
        return
    count, step = (
        context.from_root(None if content is None else content.nnz),
        max(1, slab_bytes(A) // TRIPLET_BYTES),
    )
    for start in range(0, count, step):
        batch = (
            None
            if content is None
            else [x[start : start + step] for x in (*content.coords, content.data)]
        )
        _add_triplets(A, *context.from_root(batch))


def _add_triplets(A: Shards, i: Any, j: Any, values: Any) -> None:
    """Repeated entries add up, as in SciPy."""
    (row_parts, rows), (col_parts, cols) = A.layout.rows.locate(i), A.layout.cols.locate(j)
    for (p, q), array in A.cells.items():
        mine = (row_parts == p) & (col_parts == q)
        np.add.at(array, (rows[mine], cols[mine]), values[mine])


def write(path: Path, A: Shards) -> None:
    """Rank 0 appends a few columns at a time."""

    def append(text: Callable[[], bytes]) -> None:
        with Agreement(A.context, "save"):
            if A.context.rank == 0:
                with _opened(path, "ab") as file:
                    file.write(text())

    field = b"complex" if A.dtype.kind == "c" else b"real"
    append(lambda: b"%%%%MatrixMarket matrix array %s general\n%d %d\n" % (field, *A.shape))
    for rows, cols in file_slabs(A.shape, slab_bytes(A, copies=TEXT_COPIES) // A.dtype.itemsize):
        append(partial(_entries, gather(A[rows, cols], root=0)))


def _entries(slab: Any) -> bytes:
    """SciPy's text for an array, without its header. Doubles read back exactly."""
    text = BytesIO()
    scipy.io.mmwrite(text, slab.astype(np.result_type(slab, float)), symmetry="general")
    text.seek(0)
    while text.readline().startswith(b"%"):  # the header ends with the line after the comments
        pass
    return text.read()
