"""Watching the hand-written Functions and custom operators during one call of a layer.

PyTorch's engine hides what a check wants to know of a backward: it casts a gradient to its input's
dtype, and answers a wrong shape or count with an error that names no line of the user's. So each
Function's ``apply`` and backward are intercepted, and the raw gradients are read on their way to
the engine. All else is left to the engine, so that a layer runs as it does in training.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

import layerkit as lk
from layerkit.backends import BackwardError, Cast, Misshapen, Rule

from .. import _private
from .._export._call import LayerkitFunction
from ._graph import leaves_behind
from ._stops import StopFollower
from ._tensors import copy_to_numpy, dtype_name, has_gradients, tensors_in
from ._writes import Guard

__tracebackhide__ = True  # a report shows the layer's own lines


def function_of(layer: Any) -> Any:
    """Return the ``autograd.Function`` that ``layer`` is, or is the ``apply`` of; else None."""
    owner = layer.__self__ if inspect.ismethod(layer) and layer.__name__ == "apply" else layer
    cls = owner if isinstance(owner, type) else type(owner)
    return cls if issubclass(cls, torch.autograd.Function) else None


def _forward_signature(function: Any) -> inspect.Signature:
    """Return the signature of a Function's ``forward``, without ``ctx``."""
    signature = inspect.signature(function.forward)
    parameters = list(signature.parameters.values())
    takes_ctx = function.setup_context is torch.autograd.Function.setup_context
    if takes_ctx and parameters and parameters[0].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD:
        del parameters[0]
    return signature.replace(parameters=parameters)


def argument_names(function: Any) -> list[str]:
    """Name the positional arguments of a Function's ``apply``."""
    parameters = _forward_signature(function).parameters.values()
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


def positional(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """Return the arguments of a Function's ``apply``, all by position."""
    return _forward_signature(function).bind(*args, **kwargs).args if kwargs else args


def example_of(function: Any, args: Sequence[Any]) -> lk.Example:
    """Return a call of a Function as an example; of its operator, if it was generated for one."""
    if custom_op := _private.custom_op_of(function):
        operator = _private.operator_named(_private.operator_name(custom_op.operator))
        args, kwargs = _private.custom_op_arguments(args)
        return lk.Example(operator, *args, kwargs=kwargs)
    return lk.Example(function, *args)


def rule_of(function: Any, args: Sequence[Any]) -> Rule | None:
    """Describe a Function's backward, unless it is PyTorch's own or this package's."""
    if custom_op := _private.custom_op_of(function):
        name, parts = _private.operator_name(custom_op.operator), custom_op.parts
        return Rule(name, custom_op.backward, others=parts)
    if function is LayerkitFunction:  # a layer that to_torch wraps; a link has no one backward
        owner = getattr(args[0].layer, "__self__", args[0].layer)
        name = getattr(owner, "__name__", type(owner).__name__)
        return Rule(name, getattr(owner, "backward", None))
    if function.__module__.startswith(("torch.", __package__)):
        return None
    has_vjp = function.vjp is not torch.autograd.Function.vjp  # another name for backward
    backward = function.vjp if has_vjp else function.backward
    others = {
        name: getattr(function, name)
        for name in ("jvp", "vmap")
        if getattr(function, name) is not getattr(torch.autograd.Function, name)
    }
    if function.generate_vmap_rule:
        others["vmap"] = function.forward
    forwards = function.forward, function.setup_context
    return Rule(function.__name__, backward, forwards=forwards, others=others)


@dataclass
class RuleCall:
    """One call of a hand-written Function."""

    function: Any
    rule: Rule
    args: Sequence[Any]
    #: The shape of each tensor among them, at the time of the call.
    shapes: dict[int, torch.Size]
    #: The dtypes of all floats that went in and came out.
    dtypes: set[torch.dtype] = field(default_factory=set)
    #: The arguments as they were, with copies of the tensors, if the Watcher keeps those.
    copies: Sequence[Any] = ()
    #: The attributes of ``ctx`` that share memory with an "input" or an "output", by name.
    on_ctx: dict[str, str] = field(default_factory=dict)

    def input_name(self, position: int) -> str:
        """Name an argument, as in ``input 1 (gain)``."""
        names = argument_names(self.function)
        return (
            f"input {position} ({names[position]})"
            if position < len(names)
            else f"input {position}"
        )

    def as_example(self) -> lk.Example:
        """Return this call as a layer of its own."""
        return example_of(self.function, self.copies)


class Watcher:
    """Sees each hand-written Function's forward and backward, inside :meth:`watching`.

    Args:
        uses_surrogates: Whether a Function that has a ``surrogate_forward`` answers with that.
        inspects: Whether to keep copies of each call's arguments, and to look at its ``ctx``.
        guards: Whether to look for writes.
        follower: Holds stopped values constant, if that is wanted.

    Attributes:
        calls: Each call that is in a graph, by its node, in forward's order.
        ran: The nodes whose backward has started.
        casts: The gradients that the engine has had to cast.
        misshapen: What the leaves behind a gradient of the wrong shape get instead, by their ids.
        inputs: The layer's own input tensors, which no backward may write into.
    """

    def __init__(
        self,
        *,
        uses_surrogates: bool = False,
        inspects: bool = False,
        guards: bool = False,
        follower: StopFollower | None = None,
    ) -> None:
        self.follower = follower
        self.uses_surrogates = uses_surrogates
        self.inspects = inspects
        self.guards = guards
        self.calls: dict[Any, RuleCall] = {}
        self.ran: set[Any] = set()
        self.casts: list[Cast] = []
        self.misshapen: dict[int, Misshapen] = {}
        self.inputs: Sequence[torch.Tensor] = ()

    def watching(self) -> AbstractContextManager[None]:
        """Intercept every Function for a block."""
        return _private.intercepting(self._apply, self._backward)

    def _apply(
        self, function: Any, apply: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if self.follower is None:
            return self._watch(function, apply, *args, **kwargs)
        return self.follower.apply(partial(self._watch, function, apply), args, kwargs)

    def _watch(self, function: Any, apply: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        rule = rule_of(function, args)
        if rule is None:
            return apply(*args, **kwargs)
        given = positional(function, args, kwargs)
        tensors = {i: arg for i, arg in enumerate(given) if isinstance(arg, torch.Tensor)}
        call = RuleCall(function, rule, given, {i: t.shape for i, t in tensors.items()})
        has_surrogate = self.uses_surrogates and hasattr(function, "surrogate_forward")
        if self.inspects or has_surrogate:  # now, since forward may write into them
            call.copies = [_copy(arg) if isinstance(arg, torch.Tensor) else arg for arg in given]

        result = apply(*args, **kwargs)
        outputs = [y for y in _as_tuple(result) if isinstance(y, torch.Tensor)]
        call.dtypes = {t.dtype for t in (*tensors.values(), *outputs) if has_gradients(t)}
        for output in outputs:
            if isinstance(output.grad_fn, torch.autograd.function.FunctionCtx):
                self.calls.setdefault(output.grad_fn, call)
                if self.inspects:
                    call.on_ctx = _on_ctx(output.grad_fn, list(tensors.values()), outputs)
        return _with_surrogate(call, result) if has_surrogate else result

    def _backward(self, node: Any, backward: Callable[..., Any], upstream: Sequence[Any]) -> Any:
        if (call := self.calls.get(node)) is None:
            return backward(*upstream)
        self.ran.add(node)
        try:
            guard = Guard(self._handed(call, upstream) if self.guards else {})
            gradients = list(_as_tuple(backward(*upstream)))
            guard.require_unchanged(call.rule.name, partial(backward, *upstream))
            if not _private.custom_op_of(call.function):
                _require_one_per_argument(call, gradients, len(node.needs_input_grad))
        except BackwardError:  # from a backward pass inside this one
            raise
        except Exception as error:
            raise BackwardError(call.rule) from error

        # The node has an edge for each tensor among the arguments, which is None for a constant.
        for (position, shape), (source, _) in zip(call.shapes.items(), node.next_functions):  # noqa: B905
            gradient = gradients[position] if position < len(gradients) else None
            if source is None or not isinstance(gradient, torch.Tensor):
                continue
            if not _sums_to(gradient.shape, shape):
                # The engine would raise. Instead, the leaves behind it get to tell of it.
                lost = Misshapen(copy_to_numpy(gradient), tuple(shape))
                self.misshapen |= {id(leaf): lost for leaf in leaves_behind([source])}
                gradients[position] = None
            elif len(call.dtypes) == 1 and gradient.dtype not in call.dtypes:
                got, wanted = dtype_name(gradient.dtype), dtype_name(*call.dtypes)
                if got != wanted:  # a real gradient for a complex input is for the numbers to judge
                    self.casts.append(Cast(call.rule.name, call.input_name(position), got, wanted))
        return tuple(gradients)

    def _handed(self, call: RuleCall, upstream: Sequence[Any]) -> dict[str, torch.Tensor | None]:
        """Name what a backward must leave alone. It may reuse memory that only it has seen."""
        handed = {f"grad_outputs[{i}]": gradient for i, gradient in enumerate(upstream)}
        for position, arg in enumerate(call.args):
            if any(arg is tensor for tensor in self.inputs):
                handed[call.input_name(position)] = arg
        return handed


def _on_ctx(
    ctx: Any, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> dict[str, str]:
    """Find the attributes that hold the memory of an input or an output that has a gradient."""

    def memory(tensors: Sequence[torch.Tensor]) -> set[int]:
        dense = [t for t in tensors if t.layout == torch.strided and t.numel()]
        return {tensor.untyped_storage().data_ptr() for tensor in dense}

    found = {}
    for name, value in vars(ctx).items():
        for kind, tensors in (("input", inputs), ("output", outputs)):
            if memory(tensors_in(value)) & memory([t for t in tensors if t.requires_grad]):
                found[name] = kind
    return found


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _sums_to(shape: torch.Size, wanted: torch.Size) -> bool:
    """Say whether ``wanted`` broadcasts to ``shape``. The engine then sums the gradient back."""
    pairs = zip(reversed(wanted), reversed(shape), strict=False)
    return len(wanted) <= len(shape) and all(n in (1, m) for n, m in pairs)


def _require_one_per_argument(call: RuleCall, gradients: Sequence[Any], count: int) -> None:
    name = call.rule.name
    if len(gradients) < count or any(gradient is not None for gradient in gradients[count:]):
        raise lk.errors.FunctionError(
            f"{name}.backward returned {len(gradients)} gradient(s) for {count} argument(s). "
            "Return one per argument of forward, in order, with None where there is none."
        )
    for position, gradient in enumerate(gradients):
        is_tensor = position in call.shapes
        if gradient is not None and not (is_tensor and isinstance(gradient, torch.Tensor)):
            raise lk.errors.FunctionError(
                f"{name}.backward returned a {type(gradient).__name__} for argument {position}. "
                f"Return {'a tensor or None' if is_tensor else 'None, as that is no tensor'}."
            )


def _with_surrogate(call: RuleCall, result: Any) -> Any:
    """Give a Function's outputs the values of its ``surrogate_forward``, and keep their graph."""
    with torch.no_grad():
        values = tensors_in(call.function.surrogate_forward(*call.copies))
    outputs = list(_as_tuple(result))
    positions = [i for i, output in enumerate(outputs) if isinstance(output, torch.Tensor)]
    for position, value in zip(positions, values, strict=True):
        outputs[position] = WithValue.apply(outputs[position], [value.detach().clone()])  # type: ignore[no-untyped-call]
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


class WithValue(torch.autograd.Function):
    """Returns the tensor in ``hidden``, whose gradient then goes to ``source``."""

    @staticmethod
    def forward(ctx: Any, source: torch.Tensor, hidden: list[torch.Tensor]) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return hidden[0]  # autograd does not look inside a list, so this is no view of an input

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None
