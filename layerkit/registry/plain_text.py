"""A docstring as a terminal shows it: without the markup of reStructuredText, MyST or LaTeX.

Code, in a block or between backticks, is kept as it is. So is whatever only looks like markup, as
``*args`` and ``a*b*c`` do.
"""

import re
import textwrap
from collections.abc import Iterator
from itertools import takewhile

from .latex import plain_formula

_CODE = {"", "code", "code-block", "sourcecode", "doctest", "testcode", "testoutput"}
_LABELS = {
    "seealso": "See also",
    "versionadded": "New in version",
    "versionchanged": "Changed in version",
    "deprecated": "Deprecated since",
}

_DIRECTIVE = re.compile(r"\.\. +(?P<name>[\w:-]+) ?::(?: +(?P<argument>.*))?")
_FENCE = re.compile(
    r"(?P<fence>`{3,}|~{3}|:{3,}) *(?:\{(?P<name>[\w:-]+)\}(?P<argument>.*)|[\w+-]*)"
)
_FOOTNOTE = re.compile(r"^\.\. +(?=\[)")
_OPTION = re.compile(r" *:[\w-]+:(?: .*)?")
_FIELD = re.compile(r"^( *):(\w+)(?: +([^:`]+))?:(?= |$)")
_HEADING = re.compile(r"^( *)#{2,6} +")
_INLINE = re.compile(
    r"""
      `` (?P<literal>.+?) ``(?!`)
    | (?: :(?P<role>[\w:+-]+): | \{(?P<myst>[\w:+-]+)\} )? ` (?P<text>[^`]+) `
      (?: (?P<link>__?)(?!\w) | :(?P<after>[\w:+-]+): )?
    | (?<![\w$]) (?P<dollars>\$\$?) (?P<maths>[^\s$](?:[^$]*[^\s$])?) (?P=dollars) (?![\w$])
    | (?<![\w\])]) \[ (?P<title>[^][]+) \] \( (?P<address>\w+://[^\s)]+) \)
    | (?P<citation>\[[\w#]+\]) _ (?!\w)
    | (?<![\w*)\]]) (?P<stars>\*\*?) (?P<stressed>\w(?:[^*]*[^\s*(\[])?) (?P=stars) (?![\w*])
    | \\ (?P<escaped>[*_|])
    """,
    re.VERBOSE | re.DOTALL,
)


def plain_text(docstring: str) -> str:
    """Return a dedented docstring without its markup."""
    text = "\n".join(_blocks(docstring.splitlines()))
    return re.sub(r"\n\s*\n", "\n\n", text).strip("\n")


def _blocks(lines: list[str]) -> Iterator[str]:
    """Yield the text of each block. Each branch takes the lines of its block off ``lines``."""
    while lines:
        line = lines.pop(0)
        text = line.strip()
        margin = line[: _indent(line)]
        if not text:
            yield ""
        elif found := _DIRECTIVE.fullmatch(text):
            yield from _directive(found, _take_indented(lines, margin), margin)
        elif found := _FENCE.fullmatch(text):
            yield from _directive(found, _take_until(lines, found["fence"]), margin)
        elif text == "$$":
            yield _shifted(plain_formula("\n".join(_take_until(lines, "$$"))), margin + "    ")
        elif text.startswith(">>>"):
            yield from [line, *_take(lines, list(takewhile(str.strip, lines)))]
        elif text.startswith(".. ") and not _FOOTNOTE.match(text):  # a comment, or a link's target
            _take_indented(lines, margin)
        else:
            yield from _paragraph([margin + _FOOTNOTE.sub("", text)], lines)


def _paragraph(own: list[str], lines: list[str]) -> Iterator[str]:
    """Yield the paragraph that starts with ``own``, and the code that it announces with ``::``."""
    while lines and not own[-1].endswith("::") and not _ends_a_paragraph(lines[0].strip()):
        own.append(lines.pop(0).rstrip())
    text = _inline("\n".join(_HEADING.sub(r"\1", _FIELD.sub(_field, line)) for line in own))
    if text.endswith("::"):
        yield re.sub(r"\s+::$|^::$|(?<=:):$", "", text)
        yield from _take_indented(lines, " " * _indent(own[-1]))
    else:
        yield text


def _ends_a_paragraph(text: str) -> bool:
    return text in ("", "$$") or text.startswith((".. ", ">>>")) or bool(_FENCE.fullmatch(text))


def _directive(found: re.Match[str], body: list[str], margin: str) -> Iterator[str]:
    name, argument = found["name"] or "", (found["argument"] or "").strip()
    _take(body, list(takewhile(_OPTION.fullmatch, body)))
    content = textwrap.dedent("\n".join(body)).strip("\n")
    if name == "math":
        content = plain_formula(f"{argument}\n{content}".strip())
    elif name == "eval-rst":
        content = plain_text(content)
    elif name not in _CODE:
        label = _LABELS.get(name, name.capitalize())
        has_title = name in ("admonition", "rubric", "topic")
        yield margin + _inline(f"{argument}:" if has_title else f"{label}: {argument}".rstrip())
        content = plain_text(content)
    if content:
        yield _shifted(content, margin + "    ")
    if body and not body[-1].strip():
        yield ""


def _field(found: re.Match[str]) -> str:
    """Turn ``:param x:`` into ``x:``, and ``:returns:`` into ``Returns:``."""
    margin, kind, name = found.groups()
    if name and kind in ("param", "parameter", "arg", "argument", "keyword", "var", "ivar"):
        return f"{margin}{name}:"
    label = {"rtype": "Return type", "type": "Type of"}.get(kind, kind.capitalize())
    return f"{margin}{label} {name}:" if name else f"{margin}{label}:"


def _inline(text: str) -> str:
    return _INLINE.sub(_without_markup, text)


def _without_markup(found: re.Match[str]) -> str:
    role = found["role"] or found["myst"] or found["after"]
    if found["maths"] or role == "math":
        return plain_formula(found["maths"] or found["text"])
    if found["title"]:
        return f"{_inline(found['title'])} ({found['address']})"
    if found["stressed"]:
        return _inline(found["stressed"])
    text: str = found["text"] or found["literal"] or found["citation"] or found["escaped"]
    if (role or found["link"]) and (titled := re.fullmatch(r"(.+?)\s*<([^<>]+)>", text, re.DOTALL)):
        return f"{titled[1]} ({titled[2]})" if found["link"] else titled[1]
    if role and text.startswith("~"):  # only the last part of the name is to be shown
        return text[1:].rpartition(".")[2]
    return text


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _shifted(text: str, margin: str) -> str:
    return textwrap.indent(textwrap.dedent(text), margin)


def _take(lines: list[str], first: list[str]) -> list[str]:
    del lines[: len(first)]
    return first


def _take_indented(lines: list[str], margin: str) -> list[str]:
    within = takewhile(lambda line: not line.strip() or _indent(line) > len(margin), lines)
    return _take(lines, list(within))


def _take_until(lines: list[str], closing: str) -> list[str]:
    within = _take(lines, list(takewhile(lambda line: line.strip() != closing, lines)))
    del lines[:1]
    return within
