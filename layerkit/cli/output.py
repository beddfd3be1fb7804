"""Printing that suits any terminal or pipe, and that a plugin's own prints cannot spoil."""

import atexit
import codecs
import contextlib
import json
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import click

from ..core.terminal import printable

#: Raised when a key of the JSON output is removed or changes its meaning.
SCHEMA_VERSION = 1

_SPELLED = {
    "×": "x",
    "·": "*",
    "⊙": "*",
    "−": "-",
    "–": "-",
    "—": "-",
    "±": "+/-",
    "→": "->",
    "≤": "<=",
    "≥": ">=",
    "≈": "~",
    "≠": "!=",
    "√": "sqrt",
    "Σ": "sum",
    "ᵀ": "^T",
    "²": "^2",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def version() -> str:
    """Return the running layerkit's version."""
    return str(sys.modules["layerkit"].__version__)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    spelled = ""
    for character in error.object[error.start : error.end]:
        name = unicodedata.name(character, "")
        greek = name.rpartition(" ")[2].lower() if name.startswith("GREEK") else None
        spelled += _SPELLED.get(character) or greek or ascii(character)[1:-1]
    return spelled, error.end


def fit_to_encoding() -> None:
    """Have stdout and stderr spell out, in ASCII, what their encoding lacks."""
    codecs.register_error("layerkit", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="layerkit")


class Styled(NamedTuple):
    """Text in a colour, or in bold."""

    text: str
    color: str | None = None
    bold: bool = False


def echo(*parts: str | Styled, err: bool = False) -> None:
    """Print a line. Its only escape codes are those of the Styled parts; any others are shown."""
    line = ""
    for part in parts:
        if isinstance(part, Styled):
            line += click.style(printable(part.text), fg=part.color, bold=part.bold or None)
        else:
            line += printable(part)
    # Left to choose the stream, click would write UTF-8 to an ASCII one.
    click.echo(line, file=sys.stderr if err else sys.stdout, color=_color())


def warn(messages: Iterable[str]) -> None:
    """Print each message to stderr, as a warning."""
    for message in messages:
        echo(f"Warning: {message}", err=True)


def _color() -> bool | None:
    return False if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" else None


def echo_json(**fields: Any) -> None:
    """Print one strict, versioned JSON document."""
    document = {"schema_version": SCHEMA_VERSION, "layerkit_version": version(), **fields}
    echo(json.dumps(document, indent=2, allow_nan=False))
    if sys.stdout is sys.__stdout__:
        # At exit, a plugin's handlers run and C's buffer is written. This handler comes first.
        atexit.register(os.dup2, 2, 1)


def echo_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns, one row a line however long, so that grep and awk work."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        echo(Styled(line, bold=True) if row is header else line)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send to stderr whatever others print meanwhile, from Python, C or a child process."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
