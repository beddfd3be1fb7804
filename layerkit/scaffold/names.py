"""A layer's name in each of its spellings, and the names that cannot work."""

import keyword
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from ..errors import ScaffoldError
from ..registry import default_registry
from ..registry.discovery import normalized
from ..registry.entries import snake_case
from ..registry.registry import LOCAL
from ..registry.reserved import RESERVED

MAX_LENGTH = 64
#: A class with one of these names would hide what the generated code needs, or fail its lint.
_RESERVED = {"Any", "Callable", "I", "Iterator", "O", "ValueError"}


class Name(NamedTuple):
    """The spellings of one name."""

    #: ``rms_gate``: the plugin's name, and the one in ``F``.
    snake: str
    #: ``RMSGate``: the one in ``L``.
    link: str

    @property
    def function(self) -> str:
        """``RMSGateFunction``."""
        return f"{self.link}Function"

    @property
    def package(self) -> str:
        """``layerkit_rms_gate``."""
        return f"layerkit_{self.snake}"

    @property
    def distribution(self) -> str:
        """``layerkit-rms-gate``."""
        return self.package.replace("_", "-")


#: Says what else has a name already, or returns None.
Objection = Callable[[Name], str | None]


def parse(text: str, objection: Objection) -> Name:
    """Return the name that ``text`` spells, or refuse it and suggest one that works."""

    def problem_with(text: str) -> str | None:
        return _malformed(text) or objection(_spell(text))

    if (problem := problem_with(text)) is None:
        return _spell(text)
    suggestion = next((other for other in _alternatives(text) if not problem_with(other)), None)
    shown = text if len(text) <= MAX_LENGTH else f"{text[:20]}..."
    advice = f"Try {suggestion!r}." if suggestion else "Try another."
    raise ScaffoldError(f"The name {shown!r} cannot be used: {problem}. {advice}")


def _words(text: str) -> list[str]:
    """Split at separators, and drop the prefix that the project's name gets anyway."""
    words = re.findall("[A-Za-z0-9]+", text)
    return words[1:] if len(words) > 1 and words[0].lower() == "layerkit" else words


def _spell(text: str) -> Name:
    words = _words(text)
    if text.isupper() and len(words) > 1:  # SOFT_GATE holds no acronym
        words = [word.lower() for word in words]
    link = "".join(word[0].upper() + word[1:] for word in words)
    return Name("_".join(map(snake_case, words)), link)


def _malformed(text: str) -> str | None:
    if len(text) > MAX_LENGTH:
        return f"it has {len(text)} characters, and the limit is {MAX_LENGTH}"
    if "/" in text or "\\" in text:
        return "it is a path, and --dir chooses the folder"
    if stray := re.search(r"[^A-Za-z0-9 _-]", text):
        return f"it holds {stray[0]!r}, and only ASCII letters, digits, '-', '_' and spaces work"
    if not _words(text):
        return "it is empty"
    name = _spell(text)
    if name.snake[0].isdigit():
        return "a Python name cannot start with a digit"
    for spelling in name:
        if keyword.iskeyword(spelling) or spelling in _RESERVED:
            return f"{spelling!r} is reserved in Python"
    return None


def _alternatives(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", text[: 4 * MAX_LENGTH]).encode("ascii", "ignore").decode()
    words = [snake_case(word).replace("_", "-") for word in _words(plain)] or ["layer"]
    if words[0][0].isdigit():
        words = [*words[1:], words[0]]
    stem = "-".join(words)[: MAX_LENGTH // 2].rstrip("-")
    stem = "my-layer" if stem == "layer" else stem
    return [stem, f"my-{stem}", *(f"my-{stem}-{number}" for number in range(2, 100))]


def taken(name: Name, distribution: str) -> str | None:
    """Say which plugin has this name, not counting an installed copy of ``distribution``."""
    if name.snake == LOCAL:
        return "lk.register uses it"
    for plugin in default_registry.plugins():
        if not plugin.bundled and normalized(plugin.distribution) == normalized(distribution):
            continue
        for spelling in name:
            if spelling in plugin.entries and (not plugin.bundled or spelling in RESERVED):
                return f"it is taken by the layer {plugin.name}:{spelling}"
        if normalized(plugin.name) == name.snake:
            return f"it is taken by the plugin {plugin.name!r}"
    return None
