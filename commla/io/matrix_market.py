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
from commla.comm import traffic
from commla.comm.agreement import Agreement
from commla.comm.shards import Shards
from commla.io.entry_lines import count_entries
from commla.io.slabs import file_slabs

TRIPLET_BYTES = 128  # with the temporaries that find its owner
TEXT_COPIES = 16  # the text of a slab, against the slab


class Header(NamedTuple):
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    sparse: bool
    mirrored: bool


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a readable Matrix Market file: {error}") from None


def _opened(path: Path, mode: str) -> Any:
    return gzip.open(path, mode) if path.suffix.lower() == ".gz" else path.open(mode)


class _Terminated:
    """A stream that ends in a newline. SciPy's parser can crash on a last line without one."""

    def __init__(self, file: Any) -> None:
        self._file, self._ending = file, [b"\n"]

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size) or (self._ending.pop() if self._ending else b"")


def read_header(path: Path) -> Header:
    with _naming(path), _opened(path, "rb") as file:
        if not (start := file.readline(200)).lstrip().startswith(b"%%MatrixMarket"):
            raise ValueError(f"it starts with {start[:40]!r}, not with the banner %%MatrixMarket")
        with _opened(path, "rb") as again:
            m, n, promised, form, field, symmetry = scipy.io.mminfo(_Terminated(again))
        if (mirrored := symmetry != "general") and m != n:
            raise ValueError(f"a {symmetry} matrix must be square, and this is {m} by {n}")
        if mirrored and form == "array":
            promised = n * (n - 1) // 2 + n * (symmetry != "skew-symmetric")
        if (found := count_entries(file, form, field)) != promised:
            raise ValueError(f"its header promises {promised} entries, and it has {found}")
    dtype = np.dtype(complex if field == "complex" else float)
    return Header((m, n), dtype, form == "coordinate", mirrored)


def read(path: Path, header: Header, A: Shards) -> None:
    """Fill a matrix of zeros. A sparse file travels as triplets, so no rank holds it dense."""
    context = A.context
    if 0 in header.shape:
        return
    with Agreement(context, "load"):
        content = _content(path, header) if context.rank == 0 else None
    if not header.sparse:
        scatter(content, header.dtype, 0, True, A)
        return
    triplets = () if content is None else (*content.coords, content.data)
    count = context.from_root(None if content is None else content.nnz)
    step = max(1, slab_bytes(A) // TRIPLET_BYTES)
    for start in range(0, count, step):
        batch = context.from_root([x[start : start + step] for x in triplets])
        for rank in range(1, context.size) if triplets else ():
            traffic.record(sum(x.nbytes for x in batch), [rank], context.terms.neighbours)
        _add_triplets(A, *batch)


def _content(path: Path, header: Header) -> Any:
    with _naming(path), _opened(path, "rb") as file:
        content = scipy.io.mmread(_Terminated(file), spmatrix=False)
        # SciPy mirrors every entry, so a file with both triangles would come out doubled.
        if header.sparse and header.mirrored and content.tocsr().nnz < content.nnz:
            raise ValueError(
                "it is marked as one triangle, but repeats entries or has both triangles"
            )
    return content.astype(header.dtype, copy=False)


@np.errstate(all="ignore")  # an overflow that is an error would stop one rank alone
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
