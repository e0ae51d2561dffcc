"""One file on many ranks: its slabs, whether all see the same, and replacing it in one step."""

from __future__ import annotations

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from commla.runtime.agreement import Agreement
from commla.runtime.context import Context


@contextmanager
def replacing(context: Context, path: Path) -> Iterator[Path]:
    """An empty file for all ranks to write, which takes the place of `path` if all goes well."""
    is_root = context.rank == 0
    target = path.resolve()  # a link stays a link
    name = context.from_root(f".commla-{secrets.token_hex(6)}{''.join(path.suffixes[-2:])}")
    temporary = target.with_name(name)
    try:
        with Agreement(context, "save"):
            if is_root:
                _create(temporary, target)
        yield temporary
        with Agreement(context, "save"):
            if is_root:
                _flush(temporary)
                temporary.replace(target)
    except Exception:
        with Agreement(context, "save"):  # no rank goes on while the remains are there
            if is_root and temporary.exists():
                temporary.unlink()
        raise
    except BaseException:  # Ctrl-C may have reached this rank alone
        temporary.unlink(missing_ok=True)
        raise


def _create(temporary: Path, target: Path) -> None:
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    if target.exists():
        shutil.copymode(target, temporary)


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def require_same_content(context: Context, file: BufferedReader) -> None:
    """Collective. One shared file is not read; separate copies are, each by one rank."""
    with Agreement(context, "load"):
        mine = _file_id(file.fileno())
    ids = context.from_all(mine)
    if len(set(ids)) == 1:
        return
    digest = None
    with Agreement(context, "load"):
        if ids.index(mine) == context.rank:
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").digest()
    digests = context.from_all(digest)
    for rank, theirs in enumerate(digests):
        if theirs not in (None, digests[0]):
            raise ValueError(f"{file.name} is another file on rank {rank} than on rank 0")


def _file_id(descriptor: int) -> tuple[int, ...]:
    """Without the device number, which each host picks for itself when it mounts a shared disk."""
    status, disk = os.fstat(descriptor), os.fstatvfs(descriptor)
    return disk.f_fsid, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_slabs(shape: tuple[int, int], entries: int) -> Iterator[tuple[slice, slice]]:
    """Runs of whole columns, or parts of one column, of at most `entries` entries."""
    m, n = shape
    height = max(1, min(m, entries))
    width = max(1, entries // height)
    for left in range(0, n if m else 0, width):
        for top in range(0, m, height):
            yield slice(top, min(top + height, m)), slice(left, min(left + width, n))
