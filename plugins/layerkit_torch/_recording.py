"""One call of PyTorch code on copies of NumPy arrays, and backward passes over it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

import layerkit as lk

from ._guard import Guard, guard_upstream, nodes_behind
from ._precision import full_float32
from ._randomness import random_state, seeded
from ._tensors import as_array, laid_out

__tracebackhide__ = True  # a report shows the layer's own lines


class Input(NamedTuple):
    """One tensor among a layer's arguments or parameters, as the user gave it."""

    name: str
    #: Which argument it is, or is inside; None for a parameter.
    position: int | None
    dtype: torch.dtype
    device: torch.device
    is_checked: bool


class Code(NamedTuple):
    """A layer, as a function of a flat list of tensors."""

    name: str
    inputs: Sequence[Input]
    run: Callable[[list[torch.Tensor]], Any]
    #: The ``autograd.Function`` that ``run`` applies, if it does nothing else.
    function: Any = None
    #: Brings back the state of the last run, for a backward that runs part of forward again.
    resume: Callable[[], AbstractContextManager[None]] = nullcontext


class Setting(NamedTuple):
    """How a call is made."""

    seed: int
    needs_grad: Sequence[bool]
    #: The dtype of each input.
    dtypes: Sequence[torch.dtype]
    default_dtype: torch.dtype
    #: Whether the tensors get the arrays' strides, and are not made contiguous.
    keeps_layout: bool


class Recording:
    """Runs ``code`` on ``arrays``, and leaves PyTorch's global state as it was.

    Attributes:
        outputs: The tensors in what it returned.
        drew: Whether it used PyTorch's random numbers.
        nodes: The calls of an ``autograd.Function`` that it made.
    """

    def __init__(self, code: Code, arrays: Sequence[lk.Array], setting: Setting) -> None:
        self._code, self._setting = code, setting
        with self._isolated(setting.seed), torch.enable_grad():
            tensors = [
                self._tensor(array, dtype, spec.device)
                for array, dtype, spec in zip(arrays, setting.dtypes, code.inputs, strict=True)
            ]
            pairs = zip(tensors, setting.needs_grad, strict=True)
            self._anchors = [_anchor(tensor) if needed else None for tensor, needed in pairs]
            self._tensors = [
                tensor if anchor is None else _Entry.apply(anchor, [tensor])  # type: ignore[no-untyped-call]
                for tensor, anchor in zip(tensors, self._anchors, strict=True)
            ]
            start = random_state()
            self._result = self._run()
            self.drew = random_state() != start
        self.outputs = [y for y in pytree.tree_leaves(self._result) if isinstance(y, torch.Tensor)]
        if not self.outputs:
            raise lk.errors.FunctionError(f"{code.name} returned no tensor.")
        self.nodes = [
            node
            for node in nodes_behind(self.outputs)
            if getattr(node, "_forward_cls", _Entry) is not _Entry
        ]
        for node in self.nodes:
            guard_upstream(node)

    @contextmanager
    def _isolated(self, seed: int) -> Iterator[None]:
        default_dtype = torch.get_default_dtype()
        with seeded(seed), full_float32(), torch.inference_mode(False):
            torch.set_default_dtype(self._setting.default_dtype)
            try:
                yield
            finally:
                torch.set_default_dtype(default_dtype)

    def _tensor(self, array: lk.Array, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        return laid_out(array if self._setting.keeps_layout else array.copy(), dtype, device)

    def _named_inputs(self) -> dict[str, torch.Tensor]:
        pairs = zip(self._code.inputs, self._tensors, strict=True)
        return {
            f"input {spec.position} ({spec.name})": tensor
            for spec, tensor in pairs
            if spec.position is not None
        }

    def _run(self) -> Any:
        """Call the code. It may write into an input only in a way that autograd knows of."""
        inputs = {name: x for name, x in self._named_inputs().items() if x.requires_grad}
        guard, origins = Guard(inputs), {name: tensor.grad_fn for name, tensor in inputs.items()}
        result = self._code.run(self._tensors)
        for name in guard.changed():
            if inputs[name].grad_fn is origins[name]:
                raise lk.errors.WriteError(
                    f"{self._code.name}.forward wrote into {name}, which others share. Make a new "
                    "tensor, or declare the write with ctx.mark_dirty and return that input."
                )
        return result

    def backward(self, upstream: Sequence[lk.Array | None]) -> list[lk.Array | None]:
        """Return the gradient of each input, given one for each output or None."""
        with self._isolated(self._setting.seed + 1), torch.no_grad():
            grad_outputs = [
                torch.zeros_like(y) if gy is None else self._tensor(gy, y.dtype, y.device)
                for y, gy in zip(self.outputs, upstream, strict=True)
            ]
            named = {f"grad_outputs[{i}]": gy for i, gy in enumerate(grad_outputs)}
            guard = Guard(named | self._named_inputs())
            if not any(y.requires_grad for y in self.outputs):
                return [None] * len(self._tensors)
            pull_back = self._by_engine if self._code.function is None else self._directly
            grads = pull_back(grad_outputs)
            guard.check(self._code.name, self._code.function)
        return [None if g is None else as_array(g.to_dense()) for g in grads]

    def _by_engine(self, grad_outputs: list[torch.Tensor]) -> list[torch.Tensor | None]:
        """Run a whole backward pass: ``grad()`` would miss what a nested pass adds to a leaf."""
        pairs = zip(self.outputs, grad_outputs, strict=True)
        outputs, seeds = zip(*((y, gy) for y, gy in pairs if y.requires_grad), strict=True)
        captured = [node.variable for node in nodes_behind(outputs) if hasattr(node, "variable")]
        leaves = {leaf: leaf.grad for leaf in [*captured, *self._anchors] if leaf is not None}
        try:
            for leaf in leaves:
                leaf.grad = None
            with self._code.resume():
                torch.autograd.backward(outputs, seeds, retain_graph=True)
            return [None if anchor is None else anchor.grad for anchor in self._anchors]
        finally:
            for leaf, grad in leaves.items():
                leaf.grad = grad

    def _directly(self, grad_outputs: list[torch.Tensor]) -> list[torch.Tensor | None]:
        """Call the Function's backward itself: the engine would hide a wrong shape or dtype."""
        node, name = self.nodes[0], self._code.name
        results = self._result if isinstance(self._result, tuple) else [self._result]
        rest = iter(grad_outputs)
        grads = node.apply(*(next(rest) if isinstance(y, torch.Tensor) else None for y in results))
        grads = list(grads) if isinstance(grads, tuple) else [grads]

        count = len(node.needs_input_grad)
        if len(grads) < count or any(grad is not None for grad in grads[count:]):
            raise lk.errors.FunctionError(
                f"{name}.backward returned {len(grads)} gradient(s) for {count} argument(s). "
                "Return one per argument of forward, in order, with None where there is none."
            )
        positions = [spec.position for spec in self._code.inputs]
        for position, grad in enumerate(grads):
            wanted = "a tensor or None" if position in positions else "None, as that is no tensor"
            if grad is not None and not (isinstance(grad, torch.Tensor) and position in positions):
                raise lk.errors.FunctionError(
                    f"{name}.backward returned a {type(grad).__name__} for argument {position}. "
                    f"Return {wanted}."
                )
        return [None if position is None else grads[position] for position in positions]


def _anchor(tensor: torch.Tensor) -> torch.Tensor:
    """Make the leaf at which the gradient of ``tensor`` is collected; its values are not used."""
    return tensor.new_zeros(()).expand(tensor.shape).requires_grad_()


class _Entry(torch.autograd.Function):
    """Puts a tensor in the graph with its layout. Unlike a leaf, it may be edited in place."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, hidden: list[torch.Tensor]) -> torch.Tensor:
        return hidden[0]

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return grad, None
