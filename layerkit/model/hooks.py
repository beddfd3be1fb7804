"""Hooks on a link: keeping them, removing them, and running a call through them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from ..core.arrays import Arrays
from ..core.function import Function
from ..core.variable import Variable, values_of

Hook = Callable[..., Any]


class HookHandle:
    """Removes one hook again, by :meth:`remove` or at the end of a ``with`` block."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    def remove(self) -> None:
        """Remove the hook. Doing so twice, or while it runs, is fine."""
        self._hooks.entries.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class Hooks:
    """The hooks of one link, in the order in which they were added."""

    def __init__(self) -> None:
        self.entries: dict[HookHandle, tuple[str, Hook]] = {}

    def of(self, kind: str) -> Iterator[Hook]:
        """Yield the hooks of one kind, as they stood when the first was asked for."""
        yield from [hook for its_kind, hook in self.entries.values() if its_kind == kind]

    def call(self, link: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call ``link.forward`` between the hooks."""
        for hook in self.of("forward-pre"):
            if (changed := hook(link, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        watch = _BackwardWatch(link, list(self.of("backward")))
        args = watch.inputs(args)
        output = link.forward(*args, **kwargs)
        for hook in self.of("forward"):
            if (changed := hook(link, args, output)) is not None:
                output = changed
        return watch.outputs(output)


class Hookable:
    """The part of Link that registers hooks."""

    _hooks: Hooks | None = None

    def _add_hook(self, kind: str, hook: Hook) -> HookHandle:
        if not callable(hook):
            raise TypeError(f"A hook is a callable, not a {type(hook).__name__}.")
        if self._hooks is None:
            self._hooks = Hooks()
        handle = HookHandle(self._hooks)
        self._hooks.entries[handle] = kind, hook
        return handle

    def _hooks_of(self, kind: str) -> Iterator[Hook]:
        return self._hooks.of(kind) if self._hooks else iter(())

    def register_forward_pre_hook(self, hook: Hook) -> HookHandle:
        """Call ``hook(link, args)`` before forward. What it returns replaces ``args``."""
        return self._add_hook("forward-pre", hook)

    def register_forward_hook(self, hook: Hook) -> HookHandle:
        """Call ``hook(link, args, output)`` after forward. What it returns replaces ``output``."""
        return self._add_hook("forward", hook)

    def register_backward_hook(self, hook: Hook) -> HookHandle:
        """Call ``hook(link, grad_inputs, grad_outputs)`` once the inputs' gradients are known.

        Both are tuples of read-only arrays, with None for what has no gradient. What the hook
        returns replaces ``grad_inputs``.
        """
        return self._add_hook("backward", hook)

    register_full_backward_hook = register_backward_hook

    def register_state_dict_hook(self, hook: Hook) -> HookHandle:
        """Call ``hook(link, state, prefix)`` when the state is collected; it may edit ``state``."""
        return self._add_hook("state-dict", hook)

    register_state_dict_post_hook = register_state_dict_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> HookHandle:
        """Call ``hook(link, state, prefix)`` before a load is checked; it may edit ``state``."""
        return self._add_hook("load-pre", hook)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _has_gradient(value: object) -> bool:
    return isinstance(value, Variable) and value.requires_grad


class _Tap(Function):
    """The identity, which hands the gradients that pass through it to ``listener``."""

    def __init__(self, listener: Callable[[Sequence[Any]], Sequence[Any]]) -> None:
        self.listener = listener

    def forward(self, inputs: Arrays) -> Any:
        return inputs

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Any:
        return self.listener(grad_outputs)


def _tapped(values: Sequence[Any], listener: Callable[[Any], Sequence[Any]]) -> list[Any]:
    """Pass those ``values`` that have a gradient through one tap; the others appear as None."""
    places = [i for i, value in enumerate(values) if _has_gradient(value)]
    count = len(values)

    def listen(grads: Sequence[Any]) -> list[Any]:
        known = dict(zip(places, grads, strict=True))
        changed = listener(tuple(known.get(i) for i in range(count)))
        return [values_of(changed[i]) for i in places]

    outputs = _as_tuple(_Tap(listen)(*(values[i] for i in places))) if places else ()
    replaced = dict(zip(places, outputs, strict=True))
    return [replaced.get(i, value) for i, value in enumerate(values)]


class _BackwardWatch:
    """Runs the backward hooks for one call, from taps on its inputs and its outputs."""

    def __init__(self, link: Any, hooks: list[Hook]) -> None:
        self.link, self.hooks = link, hooks
        self.grad_outputs: tuple[Any, ...] = ()

    def inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.count = len(args)
        self.inputs_have_gradients = any(map(_has_gradient, args))
        return tuple(_tapped(args, self._run)) if self.hooks else args

    def outputs(self, output: Any) -> Any:
        if not self.hooks:
            return output
        if not isinstance(output, Variable | tuple | list):
            raise TypeError(
                f"A backward hook needs {type(self.link).__name__}.forward to return a Variable "
                f"or a tuple of them, not a {type(output).__name__}."
            )
        tapped = _tapped(_as_tuple(output), self._remember)
        if isinstance(output, Variable):
            return tapped[0]
        rebuild = getattr(output, "_make", type(output))  # a named tuple stays one
        return rebuild(tapped)

    def _remember(self, grad_outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        self.grad_outputs = grad_outputs
        if not self.inputs_have_gradients:  # then no later tap will fire
            self._run((None,) * self.count)
        return grad_outputs

    def _run(self, grad_inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in self.hooks:
            hooks = self.link._hooks_of("backward")
            if hook not in hooks:  # removed since forward
                continue
            if (changed := hook(self.link, grad_inputs, self.grad_outputs)) is not None:
                grad_inputs = _as_tuple(changed)
                if len(grad_inputs) != self.count:
                    raise TypeError(
                        f"A backward hook returned {len(grad_inputs)} gradient(s) for "
                        f"{self.count} input(s). Return one per input, or None."
                    )
        return grad_inputs
