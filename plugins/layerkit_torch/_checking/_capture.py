"""Recording the calls that a program makes to Functions and custom operators."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import torch

import layerkit as lk
from layerkit.backends import Recorder, Rule, on_import

from .. import _private
from .._export._call import LayerkitFunction
from ._rules import example_of, positional, rule_of

__tracebackhide__ = True  # a report shows the layer's own lines


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Offer each call of a hand-written Function to ``recorder``, for a block."""
    recorder.reducers |= _private.OPERATOR_REDUCERS
    rules: WeakKeyDictionary[Any, Rule | None] = WeakKeyDictionary()

    def on_apply(function: Any, apply: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if function not in rules:  # what to_torch wraps is recorded as layerkit's own
            rules[function] = None if function is LayerkitFunction else rule_of(function, args)
        if (rule := rules[function]) is None:
            return apply(*args, **kwargs)
        owner = _private.operator_named(rule.name) if "kernel" in rule.others else function
        tensors = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, torch.Tensor)]
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
            recorder.pass_over(owner, rule)
            return apply(*args, **kwargs)

        arguments = [*args, *kwargs.values()]
        if owner is not function:
            arguments += _private.custom_op_keywords(args).values()
        keep = recorder.offer(owner, rule, arguments) if all(map(_has_values, tensors)) else None
        examples = _examples(function, positional(function, args, kwargs), tensors) if keep else ()
        result = apply(*args, **kwargs)
        if keep:  # only now, since a test may pass input that the layer must refuse
            keep(*examples)
        return result

    def on_backward(node: Any, backward: Callable[..., Any], upstream: Sequence[Any]) -> Any:
        return backward(*upstream)

    with _private.intercepting(on_apply, on_backward), on_import(_private.DYNAMO, _eagerly):
        yield


def _eagerly() -> AbstractContextManager[Any]:
    """Turn ``torch.compile`` off, since compiled code calls no ``apply``."""
    has_stance = hasattr(torch.compiler, "set_stance")  # new in 2.6
    return torch.compiler.set_stance("force_eager") if has_stance else nullcontext()


def _has_values(tensor: torch.Tensor) -> bool:
    """Say whether it is no stand-in, as tracing and ``torch.func`` pass."""
    return not (tensor.is_meta or tensor.is_nested or _private.is_traced(tensor))


def _examples(function: Any, args: Sequence[Any], tensors: list[torch.Tensor]) -> list[lk.Example]:
    """Return the ways to replay a call, on copies of its tensors.

    Under autocast a call may mix dtypes in a way that only autocast lets through. It is then
    checked in float32, which also shows smaller errors; the note ``autocast`` covers the mix.
    """
    found, rebuild = _private.flatten(tuple(args))
    copies = [_copy(value) if isinstance(value, torch.Tensor) else value for _, value in found]
    ways = [copies]
    if any(torch.is_autocast_enabled(x.device.type) for x in tensors):
        ways.insert(0, [_copy(x, torch.float32) if _is_half(x) else x for x in copies])
    return [example_of(function, rebuild(values)) for values in ways]


def _is_half(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def _copy(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    # A checkpoint counts the operations of its part, so these must not be in a graph.
    with torch.no_grad():
        copy = tensor.detach().to(dtype or tensor.dtype, copy=True)
    return copy.requires_grad_(tensor.requires_grad)
