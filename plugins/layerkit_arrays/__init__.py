"""The array functions that composing layers needs, beyond a Variable's own operators."""

import layerkit as lk

from .elementwise import AbsFunction, ExpFunction, LogFunction, SqrtFunction
from .joining import ConcatenateFunction, SplitFunction, StackFunction, concatenate, split, stack
from .selection import ClipFunction, MaxFunction, MaximumFunction, WhereFunction

__all__ = [
    "AbsFunction",
    "ClipFunction",
    "ConcatenateFunction",
    "ExpFunction",
    "LogFunction",
    "MaxFunction",
    "MaximumFunction",
    "SplitFunction",
    "SqrtFunction",
    "StackFunction",
    "WhereFunction",
    "concatenate",
    "split",
    "stack",
]


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer ``F.exp`` and the rest. Those that take or give a sequence are plain functions."""
    for function in (ExpFunction, LogFunction, SqrtFunction, AbsFunction):
        registry.add(function)
    for selection in (ClipFunction, MaximumFunction, WhereFunction, MaxFunction):
        registry.add(selection)
    registry.add(concatenate, examples=ConcatenateFunction.examples)
    registry.add(stack, examples=StackFunction.examples)
    registry.add(split, examples=SplitFunction.examples)
