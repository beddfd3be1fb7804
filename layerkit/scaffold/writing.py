"""Writing all of a set of files, or none."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..errors import ScaffoldError


def write_all(files: Mapping[Path, str], edits: Mapping[Path, bytes] | None = None) -> None:
    """Create ``files``, none of which may exist, and last give old files their ``edits``."""
    try:
        with contextlib.ExitStack() as undo:
            for path, text in files.items():
                _create(path, text.encode(), undo)
            backups = []
            for path, content in (edits or {}).items():
                backups.append(_replace(path.resolve(), content, undo))
            undo.pop_all()
    except FileExistsError as error:
        raise ScaffoldError(
            f"{error.filename} is in the way, so nothing was written. "
            "Move it, or choose another name or folder."
        ) from None
    except OSError as error:
        raise ScaffoldError(
            f"Cannot write {error.filename or path}: {error.strerror or error}. "
            "Nothing was changed."
        ) from None
    for backup in backups:
        backup.unlink()


def _replace(path: Path, content: bytes, undo: contextlib.ExitStack) -> Path:
    """Replace a file in one step, and return a backup that restores it even on a full disk."""
    backup = path.with_name(f".{path.name}.{os.getpid()}.old")
    _create(backup, path.read_bytes(), undo)
    shutil.copystat(path, backup)
    draft = backup.with_suffix(".new")
    _create(draft, content, undo)
    shutil.copymode(path, draft)
    draft.replace(path)
    undo.callback(backup.replace, path)
    return backup


def _create(path: Path, content: bytes, undo: contextlib.ExitStack) -> None:
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir()
            undo.callback(folder.rmdir)
    with path.open("xb") as file:
        undo.callback(path.unlink, missing_ok=True)
        file.write(content)
