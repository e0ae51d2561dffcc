"""Making sure that all ranks read the same bytes, though each host may have a disk of its own."""

import hashlib
import os
from io import BufferedReader

from commla.comm.agreement import Agreement
from commla.comm.context import Context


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
