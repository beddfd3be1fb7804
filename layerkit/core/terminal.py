"""Writing other people's text to a terminal, and commands that a shell will read."""

import os
import re
import shlex
from collections.abc import Iterable

#: Control characters but tab and newline, and those that change the direction of text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
#: A word that sh, cmd.exe and PowerShell all take as it is.
_PLAIN = re.compile(r"[\w+:./-]+")
#: What sh still acts on between double quotes.
_EXPANDED_BY_SH = re.compile(r'[$`"\\!]')


def printable(text: str) -> str:
    r"""Spell out each character that a terminal would obey and not show, as in ``\x1b``."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text.replace("\r\n", "\n"))


def command_line(words: Iterable[str]) -> str:
    """Join a command so that it pastes into sh and into cmd.exe, which has no single quotes."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if os.name == "nt":
        word = word.replace("\\", "/")  # Windows takes either, and sh would drop a backslash
    elif _EXPANDED_BY_SH.search(word):
        return shlex.quote(word)  # no spelling suits both, so this machine's shell decides
    return word if _PLAIN.fullmatch(word) else f'"{word}"'
