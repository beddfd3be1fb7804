"""Recording the calls of layerkit's own Functions."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ....core.devices import is_array
from ....core.example import Example
from ....core.function import Function, _copy_for_call
from ....core.grad_mode import mode
from ....core.variable import Variable
from ....registry import discovery
from ..recorder import Recorder
from .trace import rule_of


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Offer each call of a Function to ``recorder``, unless it is a bundled one's."""
    real = Function.__call__
    bundled = {"layerkit", *(plugin.package for plugin in discovery.bundled())}

    def call(function: Function, *inputs: Any) -> Any:
        cls = type(function)
        rule = None if cls.__module__.partition(".")[0] in bundled else rule_of(function)
        if rule is None:
            return real(function, *inputs)
        if not (mode.recording and any(getattr(x, "requires_grad", False) for x in inputs)):
            recorder.pass_over(cls, rule)
            return real(function, *inputs)

        keep = recorder.offer(cls, rule, [*inputs, *getattr(function, "__dict__", {}).values()])
        example = keep and Example(_copy_for_call(function), *map(_copied, inputs))
        result = real(function, *inputs)
        if keep:  # only now, since a test may pass input that the layer must refuse
            keep(example)
        return result

    Function.__call__ = call  # type: ignore[assignment]
    try:
        yield
    finally:
        Function.__call__ = real  # type: ignore[method-assign]


def _copied(value: Any) -> Any:
    """Copy an input. One that gets no gradient in the program is a constant in the check."""
    if isinstance(value, Variable):
        return Variable(value.data.copy(), value.requires_grad)
    if is_array(value) or isinstance(value, float):
        return Variable(copy.copy(value), requires_grad=False)
    return copy.copy(value)
