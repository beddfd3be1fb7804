"""Finding writes into tensors, which have no read-only flag."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

import layerkit as lk

from ._tensors import as_array

__tracebackhide__ = True  # a report shows the layer's own lines


class Guard:
    """Remembers tensors by name. It compares bytes too, since ``.data`` writes go uncounted."""

    def __init__(self, tensors: Mapping[str, torch.Tensor | None]) -> None:
        self._watched = {name: (t, _stamp(t)) for name, t in tensors.items() if t is not None}

    def changed(self) -> list[str]:
        """Name the tensors that were written to."""
        return [name for name, (tensor, stamp) in self._watched.items() if _stamp(tensor) != stamp]

    def check(self, layer: str, function: Any) -> None:
        """Raise if a backward wrote into one: that of ``function``, where that is known."""
        for name in self.changed():
            code = getattr(function and inspect.unwrap(function.backward), "__code__", None)
            place = f"\nbackward at {code.co_filename}:{code.co_firstlineno}" if code else ""
            raise lk.errors.WriteError(
                f"{layer}.backward wrote into {name}, which others share.\nMake a new tensor "
                f"(`a = a * b`, not `a *= b` or `a.mul_(b)`), or .clone() it first.{place}"
            )


def _stamp(tensor: torch.Tensor) -> tuple[int, bytes]:
    return tensor._version, as_array(tensor.to_dense()).tobytes()


def nodes_behind(outputs: Iterable[torch.Tensor]) -> Iterator[Any]:
    """Yield each node of the graph that leads to ``outputs``."""
    stack, seen = [output.grad_fn for output in outputs], set()
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            stack.extend(source for source, _ in node.next_functions)
            yield node


def guard_upstream(node: Any) -> None:
    """Make the backward pass raise if ``node`` writes into the gradients that it is handed."""
    function, guards = node._forward_cls, []

    def before(grads: tuple[torch.Tensor | None, ...]) -> None:
        real = {i: g for i, g in enumerate(grads) if g is not None and not g.is_complex()}
        guards.append(Guard({f"grad_outputs[{i}]": grad for i, grad in real.items()}))

    node.register_prehook(before)
    node.register_hook(lambda *_: guards.pop().check(function.__name__, function))
