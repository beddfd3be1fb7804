"""Telling deliberate inline markup from maths and prose that only starts like it."""

import re
from typing import Any

from docutils.parsers.rst import states

_MARKUP_OR_SIGN = re.compile(
    r"""
    (?P<markup>
        \\[^A-Za-z]                                                       # an escape, as in \*
      | (?<![\w`]) ``  (?=\S) (?:(?!\s``\w).)+?        (?<=\S) ``  (?!\w)  # ``a literal``
      | (?<![\w`]) _?` (?=\S) (?:(?!:\w+:`)(?:\\.|[^`\\]))+ (?<=\S) ` _{0,2} (?![\w`])  # `a role`
      | (?<![\w*]) (?P<stars>\*\*?) (?![\s,)\]])                           # *emphasis*, **strong**
            (?:\\.|\b\*\b|[^*\\])+ (?<![\s(\[]) (?P=stars) (?![\w*])
      | (?<![\w|]) \| \w[\w .-]* (?<=\S) \| _{0,2} (?![\w|^])              # |a substitution|
    )
    | [*`|\\]                                                             # any other is text
    """,
    re.VERBOSE | re.DOTALL,
)


def escaped(text: str) -> str:
    """Put a backslash before each sign that opens or closes no markup, as in ``*args``."""
    return _MARKUP_OR_SIGN.sub(lambda match: match["markup"] or f"\\{match[0]}", text)


class EscapingInliner:
    """docutils' parser of inline markup, after `escaped`. Code and maths blocks never reach it.

    It wraps an Inliner, since a subclass would not inherit the patterns.
    """

    def __init__(self) -> None:
        self._inliner = states.Inliner()

    def parse(self, text: str, *context: Any) -> Any:
        """Parse one paragraph, title or field name."""
        return self._inliner.parse(escaped(text), *context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inliner, name)
