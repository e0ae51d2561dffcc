"""Refusing the Matrix Market entries that SciPy would misread.

Its parser takes what it can of a number and skips the rest of the line, so "1,5" would be 1 and
Fortran's "1.5D-3" would be 1.5. It also fills a truncated symmetric array with zeros.
"""

import re
from typing import IO

CHUNK_BYTES = 1 << 20
INDEX = rb"\d++"
INTEGER = rb"-?\d++"
FLOAT = rb"-?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?+|inf(?:inity)?|nan)"
VALUES = {"pattern": [], "integer": [INTEGER], "unsigned-integer": [INDEX], "complex": [FLOAT] * 2}


def count_entries(file: IO[bytes], form: str, field: str) -> int:
    """For a file read up to its banner. A ValueError names the first line that is no entry."""
    numbers = [INDEX] * 2 * (form == "coordinate") + VALUES.get(field, [FLOAT])
    entry = rb"[ \t]++".join(numbers)
    good_lines = re.compile(rb"(?:[ \t]*+(?:%s)?+[ \t\r]*+(?:\n|\Z))*+" % entry, re.IGNORECASE)
    filled = (n for n, line in enumerate(file, start=2) if line.strip()[:1] not in (b"", b"%"))
    last_line, tokens = next(filled, 0), 0  # the sizes end the header
    while chunk := file.read(CHUNK_BYTES) + file.readline():
        end = match.end() if (match := good_lines.match(chunk)) else 0
        last_line += chunk.count(b"\n", 0, end)
        if end < len(chunk):
            line = chunk[end : end + 80].splitlines()[0].decode(errors="replace")
            raise ValueError(
                f"line {last_line + 1} is {line!r}, but an entry of a {form} {field} matrix is "
                f"{len(numbers)} number(s), written like 12 or -1.5e-3"
            )
        tokens += len(chunk.split())
    return tokens // max(1, len(numbers))
