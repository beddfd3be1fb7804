"""Following stopped values through the calls of Functions. ``layer.stops`` has the idea."""

from collections.abc import Sequence
from typing import Any

from ....core.function import Function
from ....core.grad_mode import mode
from ....core.variable import Variable
from ..stops import Stops


class StopFollower:
    """What the engine's ``mode.stops`` is during one call of a layer."""

    def __init__(self, stops: Stops) -> None:
        self._stops = stops
        stops.start_call()

    def detached(self, variable: Variable, constant: Variable) -> None:
        """Mark the result of ``variable.detach()``."""
        if variable.requires_grad:
            self._stops.stop([constant])
        else:
            self._stops.pass_on([variable], [constant])

    def call(self, function: Function, inputs: Sequence[Any]) -> Any:
        """Call a Function: with held values if it is in the graph, and else marking its outputs."""
        has_gradient = any(isinstance(x, Variable) and x.requires_grad for x in inputs)
        if has_gradient and mode.recording:
            inputs = list(map(self.held, inputs))

        mode.stops = None  # what forward does inside is for its own backward to answer for
        try:
            result = Function.__call__(function, *inputs)
        finally:
            mode.stops = self

        outputs = result if isinstance(result, tuple) else [result]
        if not has_gradient:
            self._stops.pass_on(inputs, outputs)
        elif not mode.recording:
            self._stops.stop(outputs)
        return result

    def held(self, value: Any) -> Any:
        """Return what stands for ``value`` in the graph, or among the layer's outputs."""
        if not self._stops.is_stopped(value) or value.dtype.kind != "f" or value.requires_grad:
            return value
        array = self._stops.held(value, value.data.copy())
        return Variable(array.astype(value.dtype), requires_grad=False)
