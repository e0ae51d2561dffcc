"""Replacing a file in one step, so that it is either the old one or the whole new one."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from commla.comm.agreement import Agreement
from commla.comm.context import Context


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
