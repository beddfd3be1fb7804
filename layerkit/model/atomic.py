"""Replacing a file in one step, with its permissions kept."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

#: What a file system without permissions, such as FAT or a mounted bucket, answers to chmod.
_NO_PERMISSIONS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the path of a temporary file to write. If the block succeeds, it replaces ``path``.

    The file lies in a folder that only the user can enter, so nobody else can open it early.
    """
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    with tempfile.TemporaryDirectory(".tmp", ".layerkit-", target.parent) as folder:
        if not os.access(folder, os.X_OK):  # as under a umask of 0o177
            os.chmod(folder, stat.S_IRWXU)
        temporary = Path(folder, "content")
        yield temporary
        with open(temporary, "r+b") as file:
            os.fsync(file.fileno())
        try:
            _set_permissions(temporary, target)
        except OSError as error:
            if error.errno not in _NO_PERMISSIONS:
                raise
        os.replace(temporary, target)


def _set_permissions(temporary: Path, target: Path) -> None:
    """Give ``temporary`` the permissions of ``target``, or else those of any new file."""
    if not target.exists():
        probe = temporary.with_name("probe")  # the umask cannot be read without setting it
        probe.touch()
        shutil.copymode(probe, temporary)
        return
    old = target.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may give a file away, and only a member to a group
            os.chown(temporary, -1, old.st_gid)
            os.chown(temporary, old.st_uid, -1)
    shutil.copystat(target, temporary)  # the mode and the access control list, but the times too
    os.utime(temporary)
    if temporary.stat().st_gid != old.st_gid:  # then its group gets no more than all others
        others = old.st_mode & stat.S_IRWXO
        temporary.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG | others << 3)
