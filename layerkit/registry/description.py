"""What a registered layer says about itself, for ``layerkit info`` and the docs."""

import inspect
from typing import Any, NamedTuple

from ..core.function import Function
from ..core.signature import parse
from .entries import Entry


class Description(NamedTuple):
    """A layer's documentation."""

    name: str
    kind: str
    plugin: str
    #: How it is called, as in ``F.linear(x, weight, bias=None)``.
    usage: str
    summary: str
    #: The whole docstring, in reStructuredText. Its first paragraph is the summary.
    doc: str
    #: A Function's ``signature``.
    signature: str | None
    #: Each argument as in the usage: ``x``, ``bias=None``, ``*inputs``.
    arguments: list[str]


def describe(entry: Entry) -> Description:
    """Describe a layer without constructing it."""
    layer = entry.layer
    doc = _own_docstring(layer)
    signature = getattr(layer, "signature", None) if _is_function_class(layer) else None
    signature = signature if isinstance(signature, str) else None
    arguments = _arguments(layer, signature)
    return Description(
        name=entry.name,
        kind=entry.kind,
        plugin=entry.plugin,
        usage=f"{'L' if entry.kind == 'link' else 'F'}.{entry.name}({', '.join(arguments)})",
        summary=" ".join(doc.partition("\n\n")[0].replace("``", "").split()),
        doc=doc,
        signature=signature,
        arguments=[argument for argument in arguments if argument != "*"],
    )


def _is_function_class(layer: Any) -> bool:
    return isinstance(layer, type) and issubclass(layer, Function)


def _own_docstring(layer: Any) -> str:
    """Return the docstring, but neither a base class's nor the one that ``dataclass`` makes up."""
    doc = inspect.cleandoc(layer.__doc__) if isinstance(layer.__doc__, str) else ""
    made_up = hasattr(layer, "__dataclass_fields__") and doc.startswith(f"{layer.__name__}(")
    return "" if made_up else doc


def _arguments(layer: Any, signature: str | None) -> list[str]:
    try:
        parameters = list(inspect.signature(layer).parameters.values())
    except (TypeError, ValueError):  # a function written in C may not tell
        return ["..."]
    arguments: list[str] = []
    if signature is not None:
        for spec in parse(signature).inputs:
            arguments.append(f"{spec.name}=None" if spec.optional else spec.name)
    elif _is_function_class(layer):
        arguments += ["*inputs"]
    starred = "*inputs" in arguments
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
