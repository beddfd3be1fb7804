"""A PyTorch layer as a pure function of arrays.

Each call gets new tensors as its inputs. What the layer holds cannot be passed to it, so each such
tensor is pointed at the call's values instead, through ``.data``.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
import torch

import layerkit as lk
from layerkit.backends import (
    Allocator,
    BackwardError,
    Call,
    Cast,
    FlatExample,
    OpenLayer,
    Output,
    PullBack,
    outputs_in,
    pull,
    replaying,
)

from .. import _private
from . import _transforms
from ._graph import leaves_behind
from ._held import find_held, own_parameters
from ._recording import Recording, Setting
from ._rules import RuleCall, Watcher, function_of
from ._state import TorchSnapshot
from ._stops import StopFollower
from ._tensors import copy_to_numpy, dtype_for, laid_out
from ._work import with_operators

__tracebackhide__ = True  # a report shows the layer's own lines

#: Opens an example as a layer, given its seed and whether its tensors are widened ones.
Open = Callable[[lk.Example, int, bool], AbstractContextManager[OpenLayer]]


class TorchLayer(OpenLayer):
    """A Function, a module, an operator or any callable of tensors.

    Args:
        example: The layer and its arguments.
        setting: The seed, and whether what the layer holds is made float64.
        roots: All that holds the layer's state, by name.
        open_call: Opens a single call.
        cleanup: Leaves the layer as it was found, when it closes.
    """

    def __init__(
        self,
        example: FlatExample,
        setting: Setting,
        roots: Mapping[str, Any],
        open_call: Open,
        cleanup: ExitStack,
    ) -> None:
        super().__init__(example, setting.seed)
        self._setting = setting
        self._open_call = open_call
        originals = own_parameters(example.layer)
        snapshot = partial(TorchSnapshot, roots, widens=setting.is_widened)
        self._replay = cleanup.enter_context(replaying(snapshot, self._first_call, self.seed))
        first, state = self._replay.first, self._replay.start

        # An output outside the graph is passed over, unless all are: then the graph is cut.
        in_graph = [i for i, output in enumerate(first.outputs) if output.requires_grad]
        self._passed_over = set(range(len(first.outputs))) - set(in_graph) if in_graph else set()
        # Random numbers fill a tensor in the order of its memory, so a layout would change them.
        draws = first.drew or any(slot in self._replay.dirty for slot in state.generators.values())
        self._setting = setting._replace(keeps_layout=not draws)

        self._held = find_held(example.layer, originals, state, first, self._first_call, cleanup)
        for held in self._held:
            self.hold(held.leaf, copy_to_numpy(held.tensor))

        # A layer that differentiates inside its forward, as a gradient penalty does, needs a graph.
        self._needs_graph = False
        try:
            self.forward(self.point)
        except RuntimeError:
            self._needs_graph = True

    def _first_call(self) -> Recording:
        needs_grad = [leaf.requires_grad for leaf in self.example.leaves]
        return Recording(self.example.layer, self.example, needs_grad, self._setting, Watcher())

    def put_back(self) -> None:
        """Point what the layer holds at the example's values again, until the next call."""
        self._replay.start.restore()

    # Calling

    def forward(self, arrays: Sequence[lk.Array]) -> list[lk.Array]:
        """Return the float outputs with no gradient asked for, if the layer can run so."""
        return self._values(self._record_forward(arrays))

    def outputs(self, arrays: Sequence[lk.Array]) -> list[Output]:
        """Return all of the result, from the same kind of call."""
        recording = self._record_forward(arrays)
        differentiable = [recording.outputs[i] for i in self._kept(recording)]
        return outputs_in(recording.result, _to_numpy, differentiable)

    def _record_forward(self, arrays: Sequence[lk.Array]) -> Recording:
        needs_grad = None if self._needs_graph or self.stops else [False] * len(self.leaves)
        return self._record(arrays, needs_grad)

    def vjp(
        self, arrays: Sequence[lk.Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[list[lk.Array], PullBack]:
        """Return the float outputs, and the backward pass over their graph."""
        asked = compress(self._held, (needs_grad or ())[len(self.example.leaves) :])
        if any(held.is_hidden for held in asked):
            needs_grad = None  # its checkpoint runs backward only if an input needs a gradient
        recording = self._record(arrays, needs_grad)
        return self._values(recording), partial(self._backward, recording)

    def _record(
        self,
        arrays: Sequence[lk.Array],
        needs_grad: Sequence[bool] | None = None,
        *,
        inspects: bool = False,
        guards: bool = False,
    ) -> Recording:
        if needs_grad is None:
            needs_grad = [leaf.requires_grad for leaf in self.leaves]
        count = len(self.example.leaves)
        if self.replays:
            self._replay.rewind()
            for position, held in enumerate(self._held, count):
                tensor, array, leaf = held.tensor, arrays[position], self.leaves[position]
                tensor.grad = None  # it could not follow another dtype
                tensor.data = laid_out(array, dtype_for(array, leaf), tensor.device)
                tensor.requires_grad = needs_grad[position]

        setting = self._setting._replace(
            seed=self.seed if self.replays else self.seed + 1, is_widened=self._is_widened(arrays)
        )
        follower = StopFollower(self.stops) if self.stops else None
        watcher = Watcher(
            uses_surrogates=self.uses_surrogates,
            inspects=inspects,
            guards=guards,
            follower=follower,
        )
        example = self.example.with_arrays(arrays[:count])
        layer = example.layer if self.stand_in is None else self.stand_in
        return Recording(layer, example, needs_grad[:count], setting, watcher)

    def _is_widened(self, arrays: Sequence[lk.Array]) -> bool:
        """Say whether a tensor is float64 that the user had in a shorter dtype."""
        pairs = zip(self.leaves, arrays, strict=True)
        given = [leaf.dtype for leaf, array in pairs if array.dtype == np.float64]
        return bool(given) and (self._setting.is_widened or set(given) != {"float64"})

    def _kept(self, recording: Recording) -> list[int]:
        return [i for i in range(len(recording.outputs)) if i not in self._passed_over]

    def _values(self, recording: Recording) -> list[lk.Array]:
        return [copy_to_numpy(recording.outputs[i]) for i in self._kept(recording)]

    def _ends(self, recording: Recording) -> list[torch.Tensor | None]:
        """Return the tensor at which each leaf's gradient arrives; None for a constant."""
        tensors = [held.tensor for held in self._held]
        return [*recording.anchors, *(t if t.requires_grad else None for t in tensors)]

    def _padded(
        self, recording: Recording, upstream: Sequence[lk.Array | None]
    ) -> list[lk.Array | None]:
        """Return the upstream gradients with a None for each output that is passed over."""
        given = dict(zip(self._kept(recording), upstream, strict=True))
        return [given.get(i) for i in range(len(recording.outputs))]

    def _backward(self, recording: Recording, upstream: Sequence[lk.Array | None]) -> list[Any]:
        ends = self._ends(recording)
        gradients = recording.backward(self._padded(recording, upstream), ends)
        misshapen = recording.watcher.misshapen
        return [
            misshapen.get(id(end)) or (None if gradient is None else copy_to_numpy(gradient))
            for end, gradient in zip(ends, gradients, strict=True)
        ]

    def without_float32(self) -> Self:
        """Return the layer with float64 for each ``.float()`` and ``torch.float32`` in forward."""
        other = self.at(self.point)
        other._setting = self._setting._replace(avoids_float32=True)
        return other

    # Transforms

    def second_vjp(
        self,
        arrays: Sequence[lk.Array],
        upstream: Sequence[lk.Array],
        weights: Sequence[lk.Array | None],
    ) -> list[lk.Array | None]:
        """Differentiate a backward pass that was made with ``create_graph=True``."""
        recording = self._record(arrays)
        padded = self._padded(recording, upstream)
        second = recording.second_backward(padded, self._ends(recording), weights)
        return list(map(_to_numpy, second))

    def jvp(
        self, arrays: Sequence[lk.Array], tangents: Sequence[lk.Array | None]
    ) -> list[lk.Array]:
        """Return the outputs' tangents, given those of the inputs."""
        tensors = [
            None if v is None else laid_out(v, dtype_for(v, leaf), torch.device("cpu"))
            for leaf, v in zip(self.example.leaves, tangents, strict=False)
        ]
        return self.calling(_transforms.forward_mode(self.example.layer, tensors)).forward(arrays)

    def vmap(self, arrays: Sequence[lk.Array], axes: Sequence[int | None]) -> list[lk.Array]:
        """Return the outputs under ``torch.vmap``."""
        return self.calling(_transforms.mapped(self.example.layer, axes)).forward(arrays)

    # Looking inside

    def rule_calls(self) -> list[RuleCall]:
        """List the calls of Functions and custom operators that are in forward's graph."""
        return list(self._record(self.point, inspects=True).watcher.calls.values())

    def _backward_once(self, recording: Recording) -> None:
        rng = np.random.default_rng(self.seed)
        upstream = [np.asarray(rng.standard_normal(y.shape)) for y in self._values(recording)]
        pull(partial(self._backward, recording), upstream)

    def work(self) -> float:
        """Estimate the seconds of a forward from its lines and its operators."""
        with suppress(Exception):  # not all can be watched, as torch.cond cannot
            return with_operators(super().work)
        return super().work()

    def allocators(self) -> list[Allocator]:
        """List PyTorch's functions that return memory without writing it, and NumPy's."""
        places: list[tuple[Any, str]] = [
            (torch, name) for name in ("empty", "empty_like", "empty_strided")
        ]
        places += [(torch.Tensor, name) for name in ("new_empty", "new_empty_strided")]
        return [Allocator(*found, _fill) for found in places] + list(super().allocators())

    def forbid_writes(self) -> None:
        """Run one forward and one backward, and raise if either changes what it is handed."""
        self._backward_once(self._record(self.point, guards=True))

    def casts(self) -> list[Cast]:
        """List the gradients that the engine casts to their inputs' dtype."""
        recording = self._record(self.point)
        self._backward_once(recording)
        return recording.watcher.casts

    def calls(self) -> list[Call]:
        """List the calls of Functions and custom operators whose backward runs."""
        recording = self._record(self.point, inspects=True)
        with suppress(BackwardError):
            self._backward_once(recording)
        ends = zip(self._ends(recording), self.leaves, strict=True)
        leaves = {id(end): leaf for end, leaf in ends if end is not None}
        layer = self.example.layer

        calls = []
        for node, call in recording.watcher.calls.items():
            if node in recording.watcher.ran:
                behind = [id(tensor) for tensor in leaves_behind([node])]
                # Inside a reentrant checkpoint, the graph ends at copies of that part's inputs.
                is_whole = all(key in leaves for key in behind)
                is_layer = function_of(layer) is call.function or (
                    _private.is_operator(layer) and self.example.name == call.rule.name
                )
                on_the_way = [leaves[key] for key in behind] if is_whole else None
                calls.append(Call(call.rule, partial(self._open_alone, call), on_the_way, is_layer))
        return calls

    @contextmanager
    def _open_alone(self, call: RuleCall) -> Iterator[OpenLayer]:
        with self._open_call(call.as_example(), self.seed, self._is_widened(self.point)) as layer:
            yield layer

    def unregistered(self) -> list[str]:
        """Name the attributes that hide something trainable, such as a plain list of modules."""
        registered = {name for name, _ in self.example.layer.named_modules()}
        trained = [held for held in self._held if held.leaf.requires_grad]
        names = [held.leaf.name for held in trained if not held.is_registered]
        return list(dict.fromkeys(_first_attribute(name, registered) for name in names))

    def classes(self) -> set[type]:
        """Return the classes of the Functions that a call runs, and of the modules."""
        functions = {call.function for call in self._replay.first.watcher.calls.values()}
        return functions | {type(module) for module in self._replay.start.modules.values()}


def _to_numpy(value: Any) -> lk.Array | None:
    return copy_to_numpy(value) if isinstance(value, torch.Tensor) else None


def _fill(tensor: torch.Tensor, value: float) -> None:
    if tensor.is_floating_point():
        tensor.data.fill_(value)


def _first_attribute(name: str, modules: set[str]) -> str:
    """Cut a dotted name after its first part that is no registered module."""
    parts = name.split(".")
    prefixes = (".".join(parts[: count + 1]) for count in range(len(parts)))
    return next((prefix for prefix in prefixes if prefix not in modules), name)
