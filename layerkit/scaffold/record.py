"""The record of which template, in which version of layerkit, a layer was written from."""

import re
import sys
import tomllib

from .names import Name


def record_comment(template: str) -> str:
    """Return the record as a comment, for Python or TOML."""
    return f'# Written by layerkit {_version()} from the template "{template}".'


def with_record(pyproject: str, name: Name, template: str) -> str:
    """Return the text of a ``pyproject.toml`` with a table that records one more layer."""
    newline = "\r\n" if "\r\n" in pyproject else "\n"
    if not pyproject.endswith("\n"):
        pyproject += newline
    header = f"[tool.layerkit.generated.{name.snake}]"
    lines = [header, f'template = "{template}"', f'version = "{_version()}"']
    table = "".join(line + newline for line in lines)

    # A layer of this name may have been written before, and deleted since.
    old_table = rf"(?m)^{re.escape(header)}\r?\n(?:(?:template|version) *=.*\n)*"
    edited, replaced = re.subn(old_table, table, pyproject)
    if not replaced:
        edited = pyproject + newline + table
    try:
        tomllib.loads(edited.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError:  # an inline table, for one, cannot be added to
        return f"{pyproject}{newline}{record_comment(template)} ({name.snake}){newline}"
    return edited


def _version() -> str:
    return str(sys.modules["layerkit"].__version__)
