"""Refusing the Matrix Market entries that SciPy would misread.

Its parser takes what it can of a number and skips the rest of the line, so "1,5" would be 1 and
Fortran's "1.5D-3" would be 1.5.
"""

from typing import IO

CHUNK_BYTES = 1 << 20
INTEGERS = b"0123456789+- \t\r\n"
FLOATS = INTEGERS + b".eEinfatyINFATY"  # with "inf", "infinity" and "nan"
VALUES = {"pattern": 0, "complex": 2}  # on a line; the other fields have one


def check_entries(file: IO[bytes], form: str, field: str) -> None:
    """Raise a ValueError that names the first such line, in a file read up to its banner."""
    lines = enumerate(file, start=2)
    filled = ((number, line) for number, line in lines if line.strip()[:1] not in (b"", b"%"))
    next(filled, None)  # the sizes
    number, chunk = next(filled, (0, b""))
    expected = 2 * (form == "coordinate") + VALUES.get(field, 1)
    if chunk and len(chunk.split()) != expected:
        raise ValueError(
            f"Line {number}: {chunk.strip()!r} is not the {expected} numbers of a {field} entry"
        )
    allowed = INTEGERS if field in ("integer", "unsigned-integer", "pattern") else FLOATS
    while chunk:
        if stray := chunk.translate(None, allowed)[:1]:
            before = chunk.count(b"\n", 0, chunk.index(stray))
            line = chunk.split(b"\n")[before].strip()
            raise ValueError(
                f"Line {number + before}: {stray!r} in {line!r} has no place in a {field} entry"
            )
        number += chunk.count(b"\n")
        chunk = file.read(CHUNK_BYTES) + file.readline()
