"""A layer at its inputs, as a pure function that can be evaluated many times."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..core.arrays import Array
from ..core.devices import device_of, to_device
from ..core.grad_mode import mode
from ..core.randomness import seeded
from ..errors import InputError
from ..model.link import Link
from ..model.parameter import Parameter
from .arguments import Arguments, layer_name
from .arrays import same_bytes
from .gradients.interface import Evaluation
from .replay import Fields, Slot, Snapshot, undisturbed
from .trace import Trace

#: Sees, and may replace, what each Function's forward returns.
Watch = Callable[[Any, Any, Any], Any]


class NothingToCheckError(InputError):
    """The layer has no float input or parameter, or no float output."""


class Leaf(NamedTuple):
    """An input or a parameter whose gradient is checked."""

    #: An input's position or a parameter's dotted name, as ``Report.wrong`` lists it.
    key: int | str
    name: str

    def __str__(self) -> str:
        kind = "parameter" if isinstance(self.key, str) else "input"
        return self.name if self.name.partition(" ")[0] == kind else f"{kind} {self.name}"


class Subject:
    """What the gradient checker calls a Target. :meth:`open` makes one.

    It works on the layer itself, since not every layer can be copied, and puts all state back.
    """

    @classmethod
    @contextmanager
    def open(cls, layer: Any, inputs: Sequence[Any], seed: int) -> Iterator[Subject]:
        """Yield the subject, and afterwards leave the layer as it was found."""
        with undisturbed(layer, seed) as found:
            yield cls(layer, inputs, seed, found)

    def __init__(self, layer: Any, inputs: Sequence[Any], seed: int, found: Snapshot) -> None:
        self.layer, self.seed = layer, seed
        self.arguments = Arguments(layer, inputs)
        self._arrays = [argument.array.copy("K") for argument in self.arguments]
        self._free = [i for i, found in enumerate(self.arguments) if found.is_differentiable]
        self._dirty: list[Slot] = []
        self._calls = 0
        #: Where set, the only float output that the gradient checker sees.
        self.only_output: int | None = None
        self.state, first = self._warm_up()
        self.parameters = self._trainable(found, first)
        self._followers = self._find_followers()

        free = [self.arguments[i] for i in self._free]
        self.leaves = [Leaf(argument.position, argument.name) for argument in free]
        self.leaves += [Leaf(name, name) for name in self.parameters]
        self.names: Sequence[str] = [leaf.name for leaf in self.leaves]
        values = [to_device(p.data, "cpu").copy() for p in self.parameters.values()]
        self.point: Sequence[Array] = [self._arrays[i] for i in self._free] + values
        self.indices: Sequence[Array] = [
            array for array in self._arrays if array.dtype.kind in "iu"
        ]
        self._places = [(p, device_of(p.data)) for p in self.parameters.values()]
        self._dtypes = [array.dtype for array in self.point]
        if not self.point or not first.outputs:
            lacks = "float output" if self.point else "float input and no trainable parameter"
            raise NothingToCheckError(
                f"There is nothing to differentiate: {layer_name(layer)} has no {lacks}. "
                "Pass float arrays, such as x.astype(float); integers have no gradient."
            )

    def _warm_up(self) -> tuple[Snapshot, Trace]:
        """Call the layer once, and return the state from which each later call starts."""
        state = Snapshot(self.layer)
        before = state.parameter_values()
        first = self._first_call()
        later = Snapshot(self.layer)
        after = later.parameter_values()
        if after.keys() != before.keys() or not all(same_bytes(after[n], before[n]) for n in after):
            later.cut_history()  # the first call made or set parameters, so go on from there
            state = Snapshot(self.layer)
            first = self._first_call()
        self._dirty = state.dirty()
        for slot in self._dirty:
            slot.restore()
        return state, first

    def _first_call(self) -> Trace:
        pairs = zip(self.arguments, self._arrays, strict=True)
        inputs = [found.wrap(array.copy("K"), found.is_differentiable) for found, array in pairs]
        return Trace(self._run(inputs, True, surrogate, self.seed), [inputs[i] for i in self._free])

    def _trainable(self, found: Snapshot, first: Trace) -> dict[str, Parameter]:
        """Return a link's own trainable parameters, and all others that reach the graph."""
        reached = {id(leaf): leaf for leaf in first.reached() if isinstance(leaf, Parameter)}
        own = {id(p) for p in self.layer.parameters()} if isinstance(self.layer, Link) else set()
        chosen = {}
        for name, parameter in self.state.parameters.items():
            is_used = reached.pop(id(parameter), None) is not None or id(parameter) in own
            if is_used and parameter.initialized and parameter.requires_grad:
                chosen[name] = parameter
        for number, parameter in enumerate(reached.values()):
            found.slots.append(Fields(parameter))
            chosen[f"parameter {number}"] = parameter
        return chosen

    def _find_followers(self) -> list[tuple[Any, str, Array]]:
        """List the float buffers and frozen parameters, which take the dtype of each call."""
        followers: list[tuple[Any, str, Array]] = [
            (parameter, "data", parameter.data)
            for name, parameter in self.state.parameters.items()
            if parameter.initialized and name not in self.parameters
        ]
        for link in self.state.links.values():
            followers += [(link, name, array) for name, array in link._own_buffers()]
        return [follower for follower in followers if follower[2].dtype.kind == "f"]

    def _run(self, values: Sequence[Any], recording: bool, watch: Watch | None, seed: int) -> Any:
        self._calls += 1
        before = mode.recording, mode.watch
        mode.recording, mode.watch = recording, watch
        try:
            with seeded(seed):
                return self.layer(*self.arguments.fill(values))
        finally:
            mode.recording, mode.watch = before

    def call(
        self,
        arrays: Sequence[Array],
        *,
        needs_grad: Sequence[bool] | None = None,
        watch: Watch | None = None,
        others: Sequence[Array] | None = None,
        dtype: Any = None,
        replay: bool = True,
    ) -> Trace:
        """Run the layer at ``arrays``, which stand for the point.

        Args:
            arrays: One per leaf.
            needs_grad: One per leaf; all true by default. Nothing is recorded if it is empty.
            watch: Sees each Function's forward.
            others: One per argument, of which those that are no leaves are used.
            dtype: That of all floats that are no leaves. By default they follow ``arrays``.
            replay: False goes on from the last call's state, and with other random numbers.
        """
        needs = [True] * len(arrays) if needs_grad is None else needs_grad
        dtypes = [array.dtype for array in arrays]
        if dtype is None and dtypes != self._dtypes and len(set(dtypes)) == 1:
            dtype = dtypes[0]
        if replay:
            for slot in self._dirty:
                slot.restore()
            for owner, name, array in self._followers:
                object.__setattr__(owner, name, array.astype(dtype or array.dtype, copy=False))

        values = []
        leaves: list[Any] = []
        for argument, array in zip(self.arguments, others or self._arrays, strict=True):
            if argument.is_differentiable:
                index = len(leaves)
                leaves.append(argument.wrap(arrays[index], bool(needs and needs[index])))
                values.append(leaves[-1])
            else:
                is_cast = dtype is not None and array.dtype.kind == "f"
                values.append(argument.wrap(array.astype(dtype) if is_cast else array, False))
        for index, (parameter, device) in enumerate(self._places, len(leaves)):
            array = arrays[index].copy() if self._dirty else arrays[index]  # a link may assign it
            parameter.data = array if device == "cpu" else to_device(array, device)
            parameter._requires_grad = not needs or needs[index]
            leaves.append(parameter)
        trace = Trace(self._run(values, bool(needs), watch, self.seed + (not replay)), leaves)
        if self.only_output is not None:
            trace.outputs = [trace.outputs[self.only_output]]
        return trace

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Return the float outputs at ``arrays``."""
        return self.call(arrays, needs_grad=(), watch=surrogate).values()

    def record(self, arrays: Sequence[Array]) -> Evaluation:
        """Do the same, with a way to pull gradients back."""
        trace = self.call(arrays, watch=surrogate)
        fresh_at = self._calls

        def pull_back(upstream: Sequence[Array]) -> Sequence[Any]:
            # Each backward directly follows its own forward. A layer that breaks otherwise is
            # for the checks "reuse" and "second-backward" to name, and has no wrong formula.
            nonlocal fresh_at
            is_fresh, fresh_at = fresh_at == self._calls, -1
            return (trace if is_fresh else self.call(arrays, watch=surrogate)).backward(upstream)

        return Evaluation(trace.values(), pull_back)


def surrogate(call: Any, inputs: Any, result: Any) -> Any:
    """Replace a forward's result by what its backward claims to differentiate."""
    substitute = getattr(call, "surrogate_forward", None)
    return result if substitute is None else substitute(inputs)
