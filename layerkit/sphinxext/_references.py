"""Resolving a docstring's references, and showing as text those that refer to nothing."""

from typing import Any

from docutils import nodes
from docutils.transforms import references
from docutils.utils import unescape
from sphinx.transforms import SphinxTransform

#: Sphinx defines these on every page.
_DEFAULT_SUBSTITUTIONS = {"release", "today", "translation progress", "version"}
#: Marks a reference that the docstring does not resolve. The page still may.
_PENDING = "layerkit_pending"


def resolve(document: nodes.document, page: nodes.document) -> None:
    """Resolve the references that the docstring defines, and mark the others as pending."""
    for name, definition in document.substitution_defs.items():
        if name not in page.substitution_defs:
            page.note_substitution_def(definition, name)
    for node in document.findall(nodes.substitution_reference):
        node[_PENDING] = True

    if not any(target.get("anonymous") for target in document.findall(nodes.target)):
        for node in list(document.findall(nodes.reference)):
            if node.get("anonymous"):
                replace_by_text(node)
    for transform in (
        references.AnonymousHyperlinks,
        references.Footnotes,
        references.ExternalTargets,
    ):
        transform(document).apply()
    for node in document.findall(nodes.Referential):
        if isinstance(node, nodes.reference | nodes.footnote_reference) and "refname" in node:
            node[_PENDING] = True


class UnresolvedAsText(SphinxTransform):
    """Shows ``|x|`` and ``x_`` in a docstring as text, unless the page defines ``x``."""

    default_priority = 200  # before any substitution is made

    def apply(self, **kwargs: Any) -> None:
        page = self.document
        substitutions = {*page.substitution_names, *_DEFAULT_SUBSTITUTIONS}
        for node in list(page.findall(nodes.Element)):
            if not node.attributes.pop(_PENDING, False):
                continue
            if isinstance(node, nodes.substitution_reference):
                if node["refname"].lower() not in substitutions:
                    replace_by_text(node)
            elif page.nameids.get(node["refname"]):
                page.note_refname(node)
            else:
                replace_by_text(node)


def replace_by_text(node: nodes.Element) -> None:
    """Put the text that was written for ``node`` in its place."""
    node.parent.replace(node, nodes.Text(unescape(node.rawsource)))
