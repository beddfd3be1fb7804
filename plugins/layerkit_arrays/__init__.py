"""The array functions that composing layers needs, beyond a Variable's own operators."""

import layerkit as lk

from .contraction import EinsumFunction, einsum
from .elementwise import (
    AbsFunction,
    CosFunction,
    ExpFunction,
    Log1pFunction,
    LogFunction,
    SinFunction,
    SqrtFunction,
)
from .gathering import TakeAlongAxisFunction
from .joining import ConcatenateFunction, SplitFunction, StackFunction, concatenate, split, stack
from .padding import PadFunction
from .reductions import CumsumFunction, LogSumExpFunction, VarFunction
from .selection import ClipFunction, MaxFunction, MaximumFunction, MinimumFunction, WhereFunction

__all__ = [
    "AbsFunction",
    "ClipFunction",
    "ConcatenateFunction",
    "CosFunction",
    "CumsumFunction",
    "EinsumFunction",
    "ExpFunction",
    "Log1pFunction",
    "LogFunction",
    "LogSumExpFunction",
    "MaxFunction",
    "MaximumFunction",
    "MinimumFunction",
    "PadFunction",
    "SinFunction",
    "SplitFunction",
    "SqrtFunction",
    "StackFunction",
    "TakeAlongAxisFunction",
    "VarFunction",
    "WhereFunction",
    "concatenate",
    "einsum",
    "split",
    "stack",
]


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer ``F.exp`` and the rest. Those that take or give a sequence are plain functions."""
    for function in (ExpFunction, LogFunction, Log1pFunction, SqrtFunction, AbsFunction):
        registry.add(function)
    registry.add(SinFunction)
    registry.add(CosFunction)
    for selection in (ClipFunction, MaximumFunction, MinimumFunction, WhereFunction, MaxFunction):
        registry.add(selection)
    registry.add(LogSumExpFunction, name="logsumexp")
    for along_axes in (CumsumFunction, VarFunction, PadFunction, TakeAlongAxisFunction):
        registry.add(along_axes)
    registry.add(einsum, examples=EinsumFunction.examples)
    registry.add(concatenate, examples=ConcatenateFunction.examples)
    registry.add(stack, examples=StackFunction.examples)
    registry.add(split, examples=SplitFunction.examples)
