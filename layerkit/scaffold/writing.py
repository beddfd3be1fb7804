"""Writing all of a set of files, or none."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..errors import ScaffoldError


def write_all(files: Mapping[Path, str], edit: tuple[Path, bytes] | None = None) -> None:
    """Create ``files``, none of which may exist, and last give one old file new contents."""
    try:
        with contextlib.ExitStack() as undo:
            for path, text in files.items():
                _create(path, text.encode(), undo)
            if edit is not None:
                path = edit[0].resolve()
                draft = path.with_name(f".{path.name}.{os.getpid()}")
                _create(draft, edit[1], undo)
                shutil.copymode(path, draft)
                draft.replace(path)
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


def _create(path: Path, content: bytes, undo: contextlib.ExitStack) -> None:
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir()
            undo.callback(folder.rmdir)
    with path.open("xb") as file:
        undo.callback(path.unlink, missing_ok=True)
        file.write(content)
