"""Parsing a docstring as reStructuredText, in which whatever is not valid markup is text."""

import re
from typing import Any

from docutils import nodes
from docutils.parsers.rst import states
from docutils.statemachine import string2lines
from docutils.utils import Reporter, new_document
from sphinx.ext.napoleon import Config
from sphinx.ext.napoleon.docstring import GoogleDocstring, NumpyDocstring

from . import _references
from ._inline import EscapingInliner

_NAPOLEON: Any = Config(napoleon_use_ivar=True)
#: The underscore that ends a field's name, as in ``:param lambda_:``.
_FIELD_UNDERSCORE = re.compile(r"^( *:\w+ [^:`\n]*[^\\_\W])(_+):", re.MULTILINE)
#: docutils' complaints about text that was not meant as markup.
_NOT_MARKUP = re.compile(
    "without end-string|ends without a blank line|Unexpected indentation|section title"
    "|Literal block expected|Title (under|over)line too short|Blank line required"
    "|Too many (autonumbered|symbol) footnote references|Malformed table"
)


def with_fields(docstring: str) -> str:
    """Turn Google's and NumPy's sections, such as ``Args:``, into fields."""
    for style in (NumpyDocstring, GoogleDocstring):
        docstring = str(style(docstring, _NAPOLEON, what="class"))
    return _FIELD_UNDERSCORE.sub(lambda m: m[1] + m[2].replace("_", r"\_") + ":", docstring)


def parse(
    text: str, name: str, page: nodes.document
) -> tuple[list[nodes.Node], list[tuple[int, str]]]:
    """Parse ``text`` for ``page``, which may be written in another language, such as Markdown.

    Returns the nodes, and the level and message of each mistake in deliberate markup.
    """
    # In a document of its own, a docstring's footnotes and targets cannot clash with another's.
    document = new_document(f"docstring of {name}", page.settings)
    document.ids = page.ids
    never = Reporter.SEVERE_LEVEL + 1
    document.reporter = Reporter(document["source"], report_level=never, halt_level=never)
    messages: list[nodes.system_message] = []
    document.reporter.attach_observer(messages.append)

    parser = states.RSTStateMachine(states.state_classes, initial_state="Body")
    parser.run(string2lines(text, convert_whitespace=True), document, inliner=EscapingInliner())
    _references.resolve(document, page)
    _show_problems_as_text(document)

    mistakes = [(message["level"], message[0].astext()) for message in messages]
    return list(document.children), [
        (level, mistake)
        for level, mistake in mistakes
        if level >= Reporter.WARNING_LEVEL and not _NOT_MARKUP.search(mistake)
    ]


def _show_problems_as_text(document: nodes.document) -> None:
    for node in list(document.findall(nodes.problematic)):
        _references.replace_by_text(node)
    for rule in list(document.findall(nodes.transition)):  # none may stand in a description
        rule.parent.replace(rule, nodes.paragraph(text=rule.rawsource))
    for message in list(document.findall(nodes.system_message)):
        skipped_lines = list(message.findall(nodes.literal_block))
        message.parent.replace(message, skipped_lines)
