"""Checking the entries of a Matrix Market file, and spelling them as SciPy needs them.

Its parser takes what it can of a number and skips the rest of the line, so "1,5" would be 1 and
Fortran's "1.5D-3" would be 1.5. It also fills a truncated symmetric array with zeros.
"""

import re
from collections.abc import Iterator
from typing import IO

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
