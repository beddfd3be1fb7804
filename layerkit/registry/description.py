"""What a registered layer says about itself, for ``layerkit info`` and the docs."""

import inspect
from typing import Any, NamedTuple

from .calling import call_signature, is_function_class, own_docstring
from .entries import Entry
from .plain_text import plain_text


class Description(NamedTuple):
    """A layer's documentation."""

    name: str
    kind: str
    plugin: str
    #: How it is called, as in ``F.linear(x, weight, bias=None)``.
    usage: str
    #: The first paragraph of the docstring, as plain text.
    summary: str
    #: The whole docstring, in reStructuredText.
    doc: str
    #: A Function's ``signature``.
    signature: str | None
    #: Each argument as in the usage: ``x``, ``bias=None``, ``*inputs``.
    arguments: list[str]


def describe(entry: Entry) -> Description:
    """Describe a layer without constructing it."""
    layer = entry.layer
    doc = own_docstring(layer)
    signature = getattr(layer, "signature", None) if is_function_class(layer) else None
    signature = signature if isinstance(signature, str) else None
    arguments = _arguments(layer)
    return Description(
        name=entry.name,
        kind=entry.kind,
        plugin=entry.plugin,
        usage=f"{'L' if entry.kind == 'link' else 'F'}.{entry.name}({', '.join(arguments)})",
        summary=" ".join(plain_text(doc).partition("\n\n")[0].split()),
        doc=doc,
        signature=signature,
        arguments=[argument for argument in arguments if argument != "*"],
    )


def _arguments(layer: Any) -> list[str]:
    try:
        parameters = call_signature(layer).parameters.values()
    except (TypeError, ValueError):  # a function written in C may not tell
        return ["..."]
    arguments: list[str] = []
    starred = False
    for parameter in parameters:
        if parameter.kind is parameter.KEYWORD_ONLY and not starred:
            arguments.append("*")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.KEYWORD_ONLY):
            starred = True
        text = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        if (default := parameter.default) is not parameter.empty:
            text += f"={getattr(default, '__name__', None) or repr(default)}"
        arguments.append(text)
    return arguments


def source_of(layer: Any) -> tuple[str | None, int | None]:
    """Return the file and the line that define a layer."""
    try:
        return inspect.getsourcefile(layer), inspect.getsourcelines(layer)[1]
    except (OSError, TypeError):  # defined at a prompt, or in C
        return None, None
