"""Matrix Market files, through SciPy on rank 0, after a check of their entries.

SciPy's parser takes what it can of a number and skips the rest of the line, so "1,5" would be 1 and
Fortran's "1.5D-3" would be 1.5. It also fills a truncated symmetric array with zeros.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import scipy.io

from commla.algorithms.gather import gather, scatter
from commla.algorithms.planning import slab_bytes
from commla.io.files import file_slabs
from commla.runtime import traffic
from commla.runtime.agreement import Agreement
from commla.transfer.view import MatrixView

BANNER = "%%MatrixMarket"
COMPRESSORS = {".gz": "gzip", ".bz2": "bz2"}  # imported on use: a Python may be built without bz2
MAX_BANNER = 1024  # the format's longest line
SIZE = re.compile(r"\+?[0-9]+")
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
    except (ValueError, OverflowError, EOFError, OSError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:  # gzip's and bz2's own errors have none
            raise
        raise ValueError(f"{path} is not a readable Matrix Market file: {error}") from None


def _opened(path: Path, mode: str, **decoding: Any) -> Any:
    return import_module(COMPRESSORS.get(path.suffix.lower(), "io")).open(path, mode, **decoding)


def _text(path: Path) -> Any:
    return _opened(path, "rt", encoding="utf-8-sig", errors="replace")  # comments may be Latin-1


class _Stream:
    """Chunks of bytes, as a file for SciPy."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, BytesIO()

    def read(self, size: int = -1) -> bytes:
        if data := self._current.read(size):
            return data
        self._current = BytesIO(next(self._chunks, b""))
        return self._current.read(size)


def _preamble(file: IO[str]) -> tuple[bytes, int]:
    """The banner and the sizes as SciPy needs them, and how many lines they took."""
    start = file.readline(MAX_BANNER)
    banner, *kind = start.lower().split() or [""]
    if banner not in (BANNER.lower(), BANNER.lower()[1:]):  # printf makes one % of the two
        raise ValueError(f"it starts with {start[:40]!r}, not with the banner {BANNER}")
    for number, line in enumerate(file, start=2):
        if (sizes := line.split()) and not sizes[0].startswith("%"):
            if len(sizes) != 2 + ("coordinate" in kind) or not all(map(SIZE.fullmatch, sizes)):
                raise ValueError(
                    f"line {number} is {line[:80].strip()!r}, but after {start.strip()!r} come the "
                    "numbers of rows and columns, and for a coordinate matrix that of entries"
                )
            comments = "%\n" * (number - 2)  # SciPy's messages then count lines as the file does
            plain = " ".join(sizes).replace("+", "")
            return f"{BANNER} {' '.join(kind)}\n{comments}{plain}\n".encode(), number
    raise ValueError("it ends before the line with its sizes")


def read_header(path: Path) -> Header:
    with _naming(path), _text(path) as file:
        preamble, lines = _preamble(file)
        m, n, promised, form, field, symmetry = scipy.io.mminfo(BytesIO(preamble))
        if (mirrored := symmetry != "general") and m != n:
            raise ValueError(f"a {symmetry} matrix must be square, and this is {m} by {n}")
        if form == "array":
            triangle = n * (n - 1) // 2 + n * (symmetry != "skew-symmetric")
            promised = triangle if mirrored else m * n
        if (found := count_entries(file, lines, form, field)) != promised:
            raise ValueError(f"its header promises {promised} entries, and it has {found}")
    dtype = np.dtype(complex if field == "complex" else float)
    return Header((m, n), dtype, form == "coordinate", mirrored)


def read(path: Path, header: Header, A: MatrixView) -> None:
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
            traffic.record(sum(x.nbytes for x in batch), [rank], context.resolved.neighbours)
        _add_triplets(A, *batch)


def _content(path: Path, header: Header) -> Any:
    with _naming(path), _text(path) as file:
        preamble, _ = _preamble(file)
        content = scipy.io.mmread(_Stream(chain([preamble], plain_entries(file))), spmatrix=False)
        # SciPy mirrors every entry, so a file with both triangles would come out doubled.
        if header.sparse and header.mirrored and content.tocsr().nnz < content.nnz:
            raise ValueError(
                "it is marked as one triangle, but repeats entries or has both triangles"
            )
    return content.astype(header.dtype, copy=False)


@np.errstate(all="ignore")  # an overflow that is an error would stop one rank alone
def _add_triplets(A: MatrixView, i: Any, j: Any, values: Any) -> None:
    """Repeated entries add up, as in SciPy."""
    (row_parts, rows), (col_parts, cols) = A.layout.rows.locate(i), A.layout.cols.locate(j)
    for (p, q), array in A.cells.items():
        mine = (row_parts == p) & (col_parts == q)
        np.add.at(array, (rows[mine], cols[mine]), values[mine])


def write(path: Path, A: MatrixView) -> None:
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


CHUNK_CHARACTERS = 1 << 20
INDEX = rb"\+?\d++"
INTEGER = rb"[-+]?\d++"
FLOAT = rb"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[de][-+]?\d++)?|inf(?:inity)?|nan)"
VALUES = {"pattern": [], "integer": [INTEGER], "unsigned-integer": [INDEX], "complex": [FLOAT] * 2}
EXPONENTS = bytes.maketrans(b"dD", b"ee")


def count_entries(file: IO[str], lines_read: int, form: str, field: str) -> int:
    """For a file read up to its sizes. A ValueError names the first line that is no entry."""
    numbers = [INDEX] * 2 * (form == "coordinate") + VALUES.get(field, [FLOAT])
    entry = rb"[ \t]++".join(numbers)
    # No group is possessive: before Python 3.11.5, one that fails keeps part of what it matched.
    bad_line = re.compile(rb"\n(?![ \t]*+(?:%s)?[ \t]*+(?:\n|\Z))" % entry, re.IGNORECASE)
    tokens = 0
    for chunk in _chunks(file):
        end = match.start() if (match := bad_line.search(b"\n" + chunk)) else len(chunk)
        lines_read += chunk.count(b"\n", 0, end)
        if end < len(chunk):
            line = chunk[end : end + 80].splitlines()[0].decode(errors="replace")
            raise ValueError(
                f"line {lines_read + 1} is {line!r}, but an entry of this {field} {form} file is "
                f"{len(numbers)} number(s), written like 12 or -1.5e-3"
            )
        tokens += len(chunk.split())
    return tokens // max(1, len(numbers))


def plain_entries(file: IO[str]) -> Iterator[bytes]:
    """Entries that have been counted, without plus signs and Fortran's exponents."""
    for chunk in _chunks(file):
        yield chunk.translate(EXPONENTS, delete=b"+")
    yield b"\n"  # SciPy's parser can crash on a last line without one


def _chunks(file: IO[str]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_CHARACTERS) + file.readline():
        yield chunk.encode()
