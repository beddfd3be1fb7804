"""Keeping a wrapped layer out of PyTorch's traced programs, which cannot hold NumPy code."""

from collections.abc import Callable
from typing import Any

import torch

import layerkit as lk

from .. import _private

_CAUSE = "A layer wrapped by layerkit's to_torch runs NumPy code, which {} cannot trace. "
_EXPORT = _CAUSE.format("torch.export") + "To export the model, write this layer in PyTorch."
_FULL_GRAPH = _CAUSE.format("torch.compile(fullgraph=True)") + (
    "Leave out fullgraph=True, and the layer runs between the compiled parts."
)
_OTHER_FIX = "Call the model as it is or under torch.compile, or write this layer in PyTorch."


def untraced(function: Callable[..., Any]) -> Any:
    """Return ``function`` in a form that ``torch.compile`` leaves alone. Refuse other tracers."""
    if torch.compiler.is_dynamo_compiling():
        _refuse_one_graph()
    elif _private.is_exporting():
        raise lk.errors.GraphError(_EXPORT)
    elif torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise lk.errors.GraphError(_CAUSE.format("torch.jit.trace") + _OTHER_FIX)
    elif _private.in_make_fx():  # it would take the outputs for constants
        raise lk.errors.GraphError(_CAUSE.format("make_fx or torch.func.linearize") + _OTHER_FIX)
    elif _private.in_symbolic_trace():
        raise lk.errors.GraphError(_CAUSE.format("torch.fx") + _OTHER_FIX)
    return uncompiled(function)


def uncompiled(function: Callable[..., Any]) -> Any:
    """Keep ``torch.compile`` out of ``function``, at no cost to those who never use it."""
    if torch.compiler.is_dynamo_compiling() or _private.compiles_next_call():
        return torch.compiler.disable(function)  # type: ignore[no-untyped-call]
    return function


@_private.run_while_compiling
def _refuse_one_graph() -> None:
    if _private.compiles_one_graph():
        message = _EXPORT if _private.is_exporting() else _FULL_GRAPH
        raise _private.passing_through_compiler(lk.errors.GraphError)(message)
