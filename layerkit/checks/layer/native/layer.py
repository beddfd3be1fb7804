"""A Function, a Link or a callable of Variables, as a pure function of arrays."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from ....core.arrays import Array
from ....core.devices import device_of, to_device
from ....core.example import Example
from ....core.function import Function
from ....core.grad_mode import mode, no_grad
from ....core.graph import Node
from ....core.mistakes import input_name
from ....core.randomness import seeded
from ....core.variable import Variable, values_of
from ....model.link import Link
from ....model.parameter import Parameter
from ..backend import Backend
from ..inputs import FlatExample, is_function
from ..open_layer import Call, Cast, OpenLayer
from ..outputs import Output
from ..protocol import Gradient, Leaf, PullBack, WrongTerm
from ..replay import replaying
from ..seeds import stream
from ..slots import same_bytes
from ..transforms import pull
from .state import NativeSnapshot
from .stops import StopFollower
from .trace import Trace, leaves_behind, rule_of
from .writes import ForwardWatch, guarded_backward, require_unchanged

#: Sees what each Function's forward returns, and may replace it: (function, inputs, result).
Watch = Callable[[Any, Any, Any], Any]


def as_argument(array: Array, leaf: Leaf, given: Any, needs_grad: bool) -> Any:
    """Return ``array`` on the device of ``given``, as a Variable if the layer gets one there."""
    device = device_of(values_of(given))
    if device != "cpu":
        array = to_device(array, device)
    is_variable = leaf.requires_grad or isinstance(given, Variable)
    return Variable(array, needs_grad) if is_variable else array


class _Held(NamedTuple):
    """Where a leaf that is no input lies: in a Parameter's ``data``, or in a link's buffer."""

    owner: Parameter | Link
    attribute: str
    device: str


class NativeLayer(OpenLayer):
    """Each call hands the layer new Variables, and points its parameters at the given arrays.

    Args:
        example: The layer and its arguments.
        seed: What each call's random numbers start from.
        backend: Opens a single call.
        cleanup: Leaves the layer as it was found, when it closes.
    """

    def __init__(
        self, example: FlatExample, seed: int, backend: Backend, cleanup: ExitStack
    ) -> None:
        super().__init__(example, seed)
        self._backend = backend
        self._given = example.given
        self._held: list[_Held] = []
        self._replay = cleanup.enter_context(replaying(self._snapshot, self._first_call, seed))

        # The graph may reach parameters that no search finds, such as those on a class.
        state = self._replay.start
        known = {id(parameter) for parameter in state.parameters.values()}
        reached = {id(v): v for v in self._replay.first.reached() if isinstance(v, Parameter)}
        unfound = [parameter for key, parameter in reached.items() if key not in known]
        hidden = {f"parameter {number}": parameter for number, parameter in enumerate(unfound)}
        if hidden:
            cleanup.enter_context(NativeSnapshot(hidden).undisturbed(seed))

        # A link's own parameters count even if the graph misses them, which is then a failure.
        own = example.layer.parameters() if isinstance(example.layer, Link) else ()
        used = reached.keys() | {id(parameter) for parameter in own}
        for name, parameter in (state.parameters | hidden).items():
            is_checked = parameter.requires_grad and id(parameter) in used
            leaf = Leaf(name, name, parameter.dtype.name, is_checked, "parameter")
            self._hold(leaf, parameter, "data")
        for prefix, link in state.links.items():
            for attribute, buffer in link.named_buffers(recurse=False):
                name = f"{prefix}.{attribute}".lstrip(".")
                self._hold(Leaf(name, name, buffer.dtype.name, False, "buffer"), link, attribute)

    def _snapshot(self) -> NativeSnapshot:
        return NativeSnapshot(self.example.roots)

    def _hold(self, leaf: Leaf, owner: Parameter | Link, attribute: str) -> None:
        array = getattr(owner, attribute)
        if array.dtype.kind == "f":
            self._held.append(_Held(owner, attribute, device_of(array)))
            self.hold(leaf, to_device(array, "cpu").copy())

    def _first_call(self) -> Trace:
        arrays = [array.copy("K") for array in self.point]
        needs_grad = [leaf.requires_grad for leaf in self.leaves]
        inputs = list(map(as_argument, arrays, self.leaves, self._given, needs_grad))
        return Trace(self._call_layer(inputs, is_recorded=True), inputs)

    # Calling

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs, as under ``no_grad``."""
        # Only a graph shows which values are stopped.
        return self._trace(arrays, is_recorded=self.stops is not None).values()

    def outputs(self, arrays: Sequence[Array]) -> list[Output]:
        """Return all of the result, as under ``no_grad``."""
        return self._trace(arrays, is_recorded=False).listed()

    def vjp(
        self, arrays: Sequence[Array], needs_grad: Sequence[bool] | None = None
    ) -> tuple[Sequence[Array], PullBack]:
        """Return the float outputs, and the backward pass over their graph."""
        trace = self._trace(arrays, needs_grad)
        if self.example.may_write:
            return trace.values(), lambda upstream: trace.backward(copy.deepcopy(upstream))
        return trace.values(), trace.backward

    def second_vjp(
        self, arrays: Sequence[Array], upstream: Sequence[Array], weights: Sequence[Array | None]
    ) -> Sequence[Gradient]:
        """Differentiate a backward pass that was made with ``create_graph=True``."""
        return self._trace(arrays).second_backward(upstream, weights)

    def _trace(
        self,
        arrays: Sequence[Array],
        needs_grad: Sequence[bool] | None = None,
        *,
        is_recorded: bool = True,
        watch: Watch | None = None,
    ) -> Trace:
        if needs_grad is None:
            needs_grad = [leaf.requires_grad for leaf in self.leaves]
        if self.uses_surrogates and watch is None:
            watch = _surrogate
        if self.replays:
            self._replay.rewind()
        if self.example.may_write:
            arrays = [array.copy("K") for array in arrays]

        inputs = list(map(as_argument, arrays, self.leaves, self._given, needs_grad))
        for position, held in enumerate(self._held, len(inputs)):
            if self.replays:
                self._load(held, arrays[position])
            if self.leaves[position].requires_grad:
                assert isinstance(held.owner, Parameter)
                held.owner._requires_grad = needs_grad[position]
        follower = StopFollower(self.stops) if self.stops else None
        result = self._call_layer(inputs, is_recorded=is_recorded, watch=watch, follower=follower)
        trace = Trace(result, inputs + [held.owner for held in self._held])
        if follower:
            trace.outputs = list(map(follower.held, trace.outputs))
        return trace

    def _load(self, held: _Held, array: Array) -> None:
        if self._replay.dirty:  # the layer changes its state, so it may write into this
            array = array.copy()
        # A link's own __setattr__ would keep the buffer's dtype.
        object.__setattr__(held.owner, held.attribute, to_device(array, held.device))

    def _call_layer(
        self,
        inputs: Sequence[Any],
        *,
        is_recorded: bool,
        watch: Watch | None = None,
        follower: StopFollower | None = None,
    ) -> Any:
        if self.stand_in is None:
            layer = self.example.layer
        else:
            layer, inputs = self.stand_in, list(map(values_of, inputs))
        args, kwargs = self.example.fill(inputs)
        before = mode.recording, mode.watch, mode.stops
        mode.recording, mode.watch, mode.stops = is_recorded, watch, follower
        try:
            with seeded(self.seed if self.replays else self.seed + 1):
                return layer(*args, **kwargs)
        finally:
            mode.recording, mode.watch, mode.stops = before

    # Looking inside

    def calls(self) -> list[Call]:
        """List the recorded calls of Functions, other than the engine's operators."""
        trace = self._trace(self.point)
        pairs = list(zip(self.leaves, trace.leaves, strict=True))
        calls = []
        for node, behind in trace.nodes():
            if rule := rule_of(node.call):
                leaves = [leaf for leaf, variable in pairs if id(variable) in behind]
                is_layer = is_function(self.example.layer)
                alone, terms = partial(self._open_alone, node), partial(_wrong_terms, node, pairs)
                calls.append(Call(rule, alone, leaves, is_layer, terms))
        return calls

    @contextmanager
    def _open_alone(self, node: Node) -> Iterator[OpenLayer]:
        inputs = [
            None if array is None else Variable(array, source is not None)
            for array, source in zip(node.inputs, node.sources, strict=True)
        ]
        example = FlatExample(Example(node.call, *inputs), self._backend)
        with self._backend.open(example, self.seed) as layer:
            yield layer

    def reference(self) -> Callable[..., Any] | None:
        """Return a link's ``reference_forward``; else the layer with each Function's in use."""
        layer = self.example.layer
        if not is_function(layer) and (own := super().reference()):
            return own
        functions = [used for used in self.classes() if issubclass(used, Function)]
        has_any = any(hasattr(function, "reference_forward") for function in functions)
        return partial(_by_references, layer) if has_any else None

    def forbid_writes(self) -> None:
        """Run one forward and one backward, and raise if either changes what it is handed."""
        copies = [array.copy() for array in self.point]
        watch = ForwardWatch()
        trace = self._trace(copies, watch=watch)

        # A link may be given copies of its parameters, and an input may have moved to a GPU.
        now = zip(trace.leaves, self.point, strict=True)
        pairs = [(v.data, before) for v, before in now if isinstance(v, Variable)]
        pairs += zip(copies, self.point, strict=True)
        if watch.saw_a_write() or not all(same_bytes(*pair) for pair in pairs):
            watch.blame()
            # No Function did it. A link may change its parameters, but not its inputs.
            inputs = zip(self.example.leaves, copies, self.point, strict=False)
            handed = {str(leaf): (array, before) for leaf, array, before in inputs}
            require_unchanged(self.example.name, handed)
        pull(partial(trace.backward, run=guarded_backward), self._upstream(trace))

    def casts(self) -> list[Cast]:
        """List the gradients that the engine would cast to their inputs' dtype."""
        found = []

        def run(node: Node, grad_outputs: Sequence[Array | None]) -> Sequence[Any]:
            grads = node.backward(grad_outputs)
            dtypes = {array.dtype for array in node.inputs if array is not None}
            dtypes |= {dtype for _, dtype in node.outputs}
            floats = [dtype for dtype in dtypes if dtype.kind == "f"]
            if len(floats) > 1:  # then a cast is the engine's job
                return grads
            for position, (grad, source) in enumerate(zip(grads, node.sources, strict=True)):
                if source is not None and getattr(grad, "dtype", floats[0]) != floats[0]:
                    rule, name = type(node.call).__name__, input_name(node.call, position)
                    found.append(Cast(rule, name, str(grad.dtype), floats[0].name))
            return grads

        trace = self._trace(self.point)
        pull(partial(trace.backward, run=run), self._upstream(trace))
        return found

    def _upstream(self, trace: Trace) -> list[Array]:
        rng = stream(self.seed, "writes")
        return [rng.standard_normal(output.shape) for output in trace.outputs]

    def unregistered(self) -> list[str]:
        """Name the Parameters, and the Variables that outlast a call, which the link lacks."""
        earlier = self._trace(self.point).reached()
        trace = self._trace(self.point)
        names = {id(v): name for name, v in self._snapshot().variables.items()}
        replaced = {id(v) for v in self._replay.start.variables.values()} - names.keys()
        lasting = {id(variable) for variable in earlier} - replaced
        own = {id(parameter) for parameter in self.example.layer.parameters()}
        return [
            names.get(id(v), f"a {type(v).__name__} of shape {v.shape}")
            for v in trace.reached()
            if id(v) not in own and (id(v) in lasting or isinstance(v, Parameter))
        ]

    def classes(self) -> set[type]:
        """Return the classes of the Functions that a call runs, and of the links."""
        used: set[type] = {type(link) for link in self._replay.start.links.values()}

        def watch(function: Any, inputs: Any, result: Any) -> Any:
            used.add(type(function))
            return result

        self._trace(self.point, watch=watch)
        return used


def _wrong_terms(node: Node, leaves: Sequence[tuple[Leaf, Any]]) -> dict[Leaf, WrongTerm]:
    """Explain a call's wrong gradients, for each leaf that lies behind one of them."""
    from .terms import wrong_terms  # the tracer is loaded only when it is used

    found: dict[Leaf, WrongTerm] = {}
    needs_grad = [source is not None for source in node.sources]
    for position, term in wrong_terms(node.function, node.inputs, needs_grad).items():
        source = node.sources[position]
        assert source is not None
        behind = set(map(id, leaves_behind([source])))
        found = {leaf: term for leaf, variable in leaves if id(variable) in behind} | found
    return found


def _surrogate(function: Any, inputs: Any, result: Any) -> Any:
    """Replace a forward's result by what its backward claims to differentiate."""
    surrogate_forward = getattr(function, "surrogate_forward", None)
    return result if surrogate_forward is None else surrogate_forward(inputs)


def _by_references(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a layer with ``reference_forward`` for ``forward``. No backward goes with that."""
    before, mode.references = mode.references, True
    try:
        with no_grad():
            return layer(*args, **kwargs)
    finally:
        mode.references = before
