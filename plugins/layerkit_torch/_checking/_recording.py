"""One call of a PyTorch layer, and backward passes over its graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

import layerkit as lk
from layerkit.backends import FlatExample

from .. import _private
from ._graph import leaves_behind, node_of
from ._precision import full_float32, no_attention_fast_path
from ._randomness import random_state, seeded
from ._rules import Watcher, WithValue, function_of
from ._tensors import device_of, dtype_for, has_gradients, laid_out, tensors_in
from ._widening import float64_for_float32
from ._writes import Guard

__tracebackhide__ = True  # a report shows the layer's own lines


class Setting(NamedTuple):
    """The global state in which a layer is called."""

    seed: int
    #: Whether tensors that are made without a dtype are float64, to go with widened ones.
    is_widened: bool = False
    #: Whether tensors get their arrays' strides, and are not made contiguous.
    keeps_layout: bool = True
    #: Whether forward gets float64 where it asks for float32.
    avoids_float32: bool = False


class Recording:
    """Calls a layer on new tensors, and leaves PyTorch's global state as it was.

    Args:
        layer: What to call.
        example: Its arguments.
        needs_grad: One flag for each of their leaves.
        setting: The global state for forward and backward.
        watcher: Sees the hand-written Functions.

    Attributes:
        anchors: For each input, the leaf at which its gradient arrives; None for a constant.
        result: What the layer returned.
        outputs: The float and complex tensors in it.
        drew: Whether it used PyTorch's global random numbers.
    """

    def __init__(
        self,
        layer: Any,
        example: FlatExample,
        needs_grad: Sequence[bool],
        setting: Setting,
        watcher: Watcher,
    ) -> None:
        self.watcher = watcher
        self._name = example.name
        self._setting = setting
        self._first_node = _private.next_node_number()
        with self._global_state(setting.seed), torch.enable_grad():
            self._inputs: dict[str, torch.Tensor] = {}
            self.anchors: list[torch.Tensor | None] = []
            leaves = zip(example.leaves, example.arrays, example.given, needs_grad, strict=False)
            for leaf, array, given, is_needed in leaves:
                tensor = self._tensor(array, dtype_for(array, leaf), device_of(given))
                self._add_input(str(leaf), tensor, is_needed)
            watcher.inputs = list(self._inputs.values())
            before = random_state()
            self.result = self._call(layer, example)
            self.drew = random_state() != before

        tensors = tensors_in(self.result)
        if not tensors:
            raise lk.errors.FunctionError(f"{example.name} returned no tensor.")
        self.outputs = list(filter(has_gradients, tensors))

    @contextmanager
    def _global_state(self, seed: int) -> Iterator[None]:
        torch.clear_autocast_cache()  # its casts of the weights may be of other values
        default_dtype = torch.get_default_dtype()
        with seeded(seed), full_float32(), no_attention_fast_path(), self.watcher.watching():
            torch.set_default_dtype(torch.float64 if self._setting.is_widened else default_dtype)
            try:
                yield
            finally:
                torch.set_default_dtype(default_dtype)
                torch.clear_autocast_cache()

    def _tensor(self, array: lk.Array, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        return laid_out(array if self._setting.keeps_layout else array.copy(), dtype, device)

    def _add_input(self, name: str, tensor: torch.Tensor, needs_grad: bool) -> None:
        """Put a tensor in the graph as if a layer before had made it: a leaf may not be edited."""
        anchor = None
        if needs_grad:
            anchor = tensor.new_zeros(()).expand(tensor.shape).requires_grad_()
            tensor = WithValue.apply(anchor, [tensor])  # type: ignore[no-untyped-call]
        self.anchors.append(anchor)
        self._inputs[name] = tensor

    def _call(self, layer: Any, example: FlatExample) -> Any:
        """Call the layer. It may write into an input only in a way that autograd knows of."""
        args, kwargs = example.fill(list(self._inputs.values()))
        in_graph = {name: x for name, x in self._inputs.items() if x.requires_grad}
        origins = {name: tensor.grad_fn for name, tensor in in_graph.items()}
        guard = Guard(in_graph if self.watcher.guards else {})

        function = function_of(layer)
        follower = self.watcher.follower
        widening = float64_for_float32() if self._setting.avoids_float32 else nullcontext()
        with widening, follower.following() if follower else nullcontext():
            result = (function.apply if function else layer)(*args, **kwargs)
        for name in guard.changed():
            if in_graph[name].grad_fn is origins[name]:
                raise lk.errors.WriteError(
                    f"{self._name}.forward wrote into {name}, which others share. Make a new "
                    "tensor, or declare the write with ctx.mark_dirty and return that input."
                )
        return result

    def reached(self) -> list[torch.Tensor]:
        """Return the leaves of this call's graph, other than the inputs'."""
        own = {id(anchor) for anchor in self.anchors}
        leaves = leaves_behind(map(node_of, self.outputs), since=self._first_node)
        return [leaf for leaf in leaves if id(leaf) not in own]

    def backward(
        self, upstream: Sequence[lk.Array | None], wanted: Sequence[torch.Tensor | None]
    ) -> list[torch.Tensor | None]:
        """Return the gradient of each ``wanted`` leaf, given one for each output or None.

        It runs a whole pass, since ``autograd.grad`` would miss what a nested pass adds to a leaf,
        as that of a reentrant checkpoint does. Every leaf's ``.grad`` is put back.
        """
        return self._backward(self.outputs, upstream, wanted)

    def second_backward(
        self,
        upstream: Sequence[lk.Array | None],
        ends: Sequence[torch.Tensor | None],
        weights: Sequence[lk.Array | None],
    ) -> list[torch.Tensor | None]:
        """Differentiate Σ ⟨weight, gradient⟩ over ``ends``: by each of them, and each upstream."""
        with self._global_state(self._setting.seed + 1), torch.enable_grad():
            seeds = {
                i: self._tensor(gy, y.dtype, y.device).requires_grad_()
                for i, (y, gy) in enumerate(zip(self.outputs, upstream, strict=True))
                if gy is not None and y.requires_grad
            }
            weighted = [(x, w) for x, w in zip(ends, weights, strict=True) if x is not None]
            gradients = torch.autograd.grad(
                [self.outputs[i] for i in seeds],
                [x for x, _ in weighted],
                list(seeds.values()),
                create_graph=True,
                allow_unused=True,
            )
        found = [(g, w) for g, (_, w) in zip(gradients, weighted, strict=True) if g is not None]
        if any(g.any() and not g.requires_grad for g, _ in found):
            raise lk.errors.GraphError(
                f"A gradient of {self._name} has no graph. Write backward in PyTorch's own "
                "operations, or as a Function that has a backward itself."
            )
        wanted = [*ends, *(seeds.get(i) for i, gy in enumerate(upstream) if gy is not None)]
        return self._backward([g for g, _ in found], [w for _, w in found], wanted)

    def _backward(
        self,
        outputs: Sequence[torch.Tensor],
        upstream: Sequence[lk.Array | None],
        wanted: Sequence[torch.Tensor | None],
    ) -> list[torch.Tensor | None]:
        pairs = zip(outputs, upstream, strict=True)
        used = [(y, gy) for y, gy in pairs if gy is not None and y.requires_grad]
        outputs = [y for y, _ in used]
        leaves = [*leaves_behind(map(node_of, outputs)), *(t for t in wanted if t is not None)]
        earlier = [leaf.grad for leaf in leaves]
        guard = Guard(self._inputs if self.watcher.guards else {})
        try:
            for leaf in leaves:
                leaf.grad = None
            with self._global_state(self._setting.seed + 1):
                seeds = [self._tensor(gy, y.dtype, y.device) for y, gy in used]
                # On a GPU too, backward then runs in this thread, where it is watched.
                with torch.autograd.set_multithreading_enabled(False):
                    torch.autograd.backward(outputs, seeds, retain_graph=True)
            guard.require_unchanged(self._name)
            return [None if leaf is None else leaf.grad for leaf in wanted]
        finally:
            for leaf, gradient in zip(leaves, earlier, strict=True):
                leaf.grad = gradient
