"""How a registered Function is called as ``F.name``, and what ``help`` shows for that."""

import inspect
from contextlib import suppress
from functools import cache
from inspect import Parameter
from types import MethodType
from typing import Any

from ..core.function import Function
from ..core.signature import parse

_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def is_function_class(layer: Any) -> bool:
    """Say whether ``layer`` is a subclass of Function."""
    return isinstance(layer, type) and issubclass(layer, Function)


def own_docstring(layer: Any) -> str:
    """Return the docstring, but neither a base class's nor the one that ``dataclass`` makes up."""
    doc = inspect.cleandoc(layer.__doc__) if isinstance(layer.__doc__, str) else ""
    made_up = hasattr(layer, "__dataclass_fields__") and doc.startswith(f"{layer.__name__}(")
    return "" if made_up else doc


def call_signature(layer: Any) -> inspect.Signature:
    """Return the arguments of ``F.name`` or ``L.Name``.

    Raises a ValueError or a TypeError where Python cannot tell them, or has no way to write them.
    """
    if not is_function_class(layer):
        return inspect.signature(layer)
    of_apply = inspect.signature(layer.apply)
    if any(parameter.kind not in _STARRED for parameter in of_apply.parameters.values()):
        return of_apply  # the class has an `apply` of its own, which names its arguments

    parameters = _inputs(layer)
    for setting in inspect.signature(layer).parameters.values():
        kind = _kind_after(parameters[-1], setting) if parameters else setting.kind
        if kind is not None:
            parameters.append(setting.replace(kind=kind))
    return inspect.Signature(parameters)


def _inputs(function: type[Function]) -> list[Parameter]:
    if not isinstance(function.signature, str):
        return [Parameter("inputs", Parameter.VAR_POSITIONAL)]
    inputs: list[Parameter] = []
    may_be_left_out = True  # Python allows no default before an argument that has none
    for spec in reversed(parse(function.signature).inputs):
        may_be_left_out = may_be_left_out and spec.optional
        default = None if may_be_left_out else Parameter.empty
        inputs.insert(0, Parameter(spec.name, Parameter.POSITIONAL_OR_KEYWORD, default=default))
    return inputs


def _kind_after(previous: Parameter, setting: Parameter) -> Any:
    """Say how a constructor's argument is passed after ``previous``; None if it cannot be."""
    takes_positions = previous.kind is Parameter.POSITIONAL_OR_KEYWORD
    if setting.kind is Parameter.VAR_KEYWORD:
        return setting.kind
    if setting.kind is Parameter.VAR_POSITIONAL:
        return setting.kind if takes_positions else None
    lacks_default = setting.default is Parameter.empty and previous.default is not Parameter.empty
    if not takes_positions or lacks_default:
        return Parameter.KEYWORD_ONLY
    return max(setting.kind, previous.kind)


class _DocumentedApply:
    """The function behind a class's ``apply``, with the arguments and docstring of that class.

    It equals the function, so ``F.relu == ReLUFunction.apply``, which is what unpickling gives.
    """

    def __init__(self, layer: Any) -> None:
        self._layer, self.__wrapped__ = layer, layer.apply.__func__
        self.__name__, self.__qualname__ = "apply", f"{layer.__qualname__}.apply"
        self.__module__, self.__doc__ = layer.__module__, own_docstring(layer)
        with suppress(ValueError, TypeError):  # as for an input that is named `lambda`
            signature = call_signature(layer)
            owner = Parameter("_class", Parameter.POSITIONAL_ONLY)  # a method hides its first
            self.__signature__ = signature.replace(
                parameters=[owner, *signature.parameters.values()]
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is getattr(other, "__wrapped__", None) or self.__wrapped__ is other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return type(self), (self._layer,)


@cache
def documented_apply(layer: Any) -> Any:
    """Return a Function's ``apply``, such that ``help`` and ``inspect`` describe the layer."""
    if not inspect.ismethod(layer.apply):
        return layer.apply
    return MethodType(_DocumentedApply(layer), layer)
