"""A PyTorch layer as a pure function of arrays.

Each call gets new tensors as its inputs. What the layer holds cannot be passed to it, so each such
tensor is pointed at the call's values instead, through ``.data``. Which of them have a gradient to
check is read from the graph of a first call, so it does not matter how the layer reaches them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

import layerkit as lk
from layerkit.backends import (
    Allocator,
    BackwardError,
    Call,
    Cast,
    FlatExample,
    Leaf,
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
from ._recording import Recording, Setting
from ._rules import RuleCall, Watcher, function_of
from ._state import TorchSnapshot
from ._stops import StopFollower
from ._tensors import copy_to_numpy, dtype_for, dtype_name, has_gradients, laid_out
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
        self._held: list[torch.Tensor] = []
        #: The ids of those that are outside forward's graph, and get a gradient all the same.
        self._hidden: set[int] = set()
        originals = _own_parameters(example.layer)
        snapshot = partial(TorchSnapshot, roots, widens=setting.is_widened)
        self._replay = cleanup.enter_context(replaying(snapshot, self._first_call, self.seed))
        first, state = self._replay.first, self._replay.start

        # An output outside the graph is passed over, unless all are: then the graph is cut.
        in_graph = [i for i, output in enumerate(first.outputs) if output.requires_grad]
        self._passed_over = set(range(len(first.outputs))) - set(in_graph) if in_graph else set()
        # Random numbers fill a tensor in the order of its memory, so a layout would change them.
        draws = first.drew or any(slot in self._replay.dirty for slot in state.generators.values())
        self._setting = setting._replace(keeps_layout=not draws)

        self._own = _own_parameters(example.layer) | originals
        self._hold_tensors(originals, cleanup)

        # A layer that differentiates inside its forward, as a gradient penalty does, needs a graph.
        self._needs_graph = False
        try:
            self.forward(self.point)
        except RuntimeError:
            self._needs_graph = True

    def _first_call(self) -> Recording:
        needs_grad = [leaf.requires_grad for leaf in self.example.leaves]
        return Recording(self.example.layer, self.example, needs_grad, self._setting, Watcher())

    def _hold_tensors(self, originals: Mapping[int, str], cleanup: ExitStack) -> None:
        """Make a leaf of each tensor that the search finds, and of each that only the graph does.

        ``originals`` names the module's parameters as they were before copies took their places.
        """
        found = self._replay.start.tensors
        tensors = {name: t for name, t in found.items() if t.is_leaf and not is_lazy(t)}
        reached = self._reached(tensors)
        known = {id(tensor) for tensor in tensors.values()}
        unfound = [tensor for key, tensor in reached.items() if key not in known]
        cleanup.callback(TorchSnapshot({"": unfound}).restore)

        # A module's own parameters count even if the graph misses them, which is then a failure.
        for name, tensor in tensors.items():
            self._hold(name, name, tensor, is_used=id(tensor) in reached or id(tensor) in self._own)
        for number, tensor in enumerate(unfound):
            if key := originals.get(id(tensor)):  # a reference that no copy could be put in
                self._hold(f"{key} (by another reference)", key, tensor, is_used=True)
            else:
                self._hold(f"parameter {number}", f"parameter {number}", tensor, is_used=True)

    def _reached(self, tensors: Mapping[str, torch.Tensor]) -> dict[int, torch.Tensor]:
        """Return the tensors that get a gradient, by id, other than the inputs."""
        recording = self._first_call()
        reached = {id(tensor): tensor for tensor in recording.reached()}
        # A reentrant checkpoint keeps its parameters out of the graph until backward runs.
        others = [t for t in tensors.values() if t.requires_grad and id(t) not in reached]
        if others:
            with suppress(Exception):  # the check meets it again, and reports it
                upstream = [np.ones_like(copy_to_numpy(y)) for y in recording.outputs]
                pairs = zip(others, recording.backward(upstream, others), strict=True)
                hidden = {id(tensor): tensor for tensor, gradient in pairs if gradient is not None}
                reached, self._hidden = reached | hidden, set(hidden)
        self._replay.start.restore()
        # A leaf that each call makes anew, as for an inner gradient, is not the layer's.
        lasting = {id(t) for t in (*self._replay.first.reached(), *others)}
        return {key: tensor for key, tensor in reached.items() if key in lasting}

    def _hold(self, name: str, key: str, tensor: torch.Tensor, *, is_used: bool) -> None:
        is_checked = tensor.requires_grad and is_used
        if has_gradients(tensor):
            kind = "parameter" if is_checked or isinstance(tensor, nn.Parameter) else "buffer"
            leaf = Leaf(name, key, dtype_name(tensor.dtype), is_checked, kind, tensor.is_complex())  # type: ignore[arg-type]
            self.hold(leaf, copy_to_numpy(tensor))
            self._held.append(tensor)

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
        if any(id(tensor) in self._hidden for tensor in asked):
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
            for position, tensor in enumerate(self._held, count):
                array, leaf = arrays[position], self.leaves[position]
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
        return [*recording.anchors, *(t if t.requires_grad else None for t in self._held)]

    def _backward(self, recording: Recording, upstream: Sequence[lk.Array | None]) -> list[Any]:
        given = dict(zip(self._kept(recording), upstream, strict=True))
        ends = self._ends(recording)
        gradients = recording.backward([given.get(i) for i in range(len(recording.outputs))], ends)
        misshapen = recording.watcher.misshapen
        return [
            misshapen.get(id(end)) or (None if gradient is None else copy_to_numpy(gradient))
            for end, gradient in zip(ends, gradients, strict=True)
        ]

    # Transforms

    def second_vjp(
        self,
        arrays: Sequence[lk.Array],
        upstream: Sequence[lk.Array],
        weights: Sequence[lk.Array | None],
    ) -> list[lk.Array | None]:
        """Differentiate a backward pass that was made with ``create_graph=True``."""
        recording = self._record(arrays)
        given = dict(zip(self._kept(recording), upstream, strict=True))
        padded = [given.get(i) for i in range(len(recording.outputs))]
        return list(
            map(_to_numpy, recording.second_backward(padded, self._ends(recording), weights))
        )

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
        held = zip(self.leaves[len(self.example.leaves) :], self._held, strict=True)
        names = [leaf.name for leaf, t in held if leaf.requires_grad and id(t) not in self._own]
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


def _own_parameters(layer: Any) -> dict[int, str]:
    """Return the name of each registered parameter by its id, if the layer is a module."""
    named = layer.named_parameters() if isinstance(layer, nn.Module) else ()
    return {id(parameter): name for name, parameter in named}


def _first_attribute(name: str, modules: set[str]) -> str:
    """Cut a dotted name after its first part that is no registered module."""
    parts = name.split(".")
    prefixes = (".".join(parts[: count + 1]) for count in range(len(parts)))
    return next((prefix for prefix in prefixes if prefix not in modules), name)
