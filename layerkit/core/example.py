"""A layer together with inputs to check it on."""

from collections.abc import Mapping
from typing import Any

from .function import Function


class Example:
    """A layer and its inputs, as yielded by a class's ``examples(rng)``.

    Args:
        layer: A Function or its class, a Link, or any callable of Variables.
        *inputs: What to call it with. Float arrays have their gradients checked; wrap one in
            ``Variable(array, requires_grad=False)`` to keep it constant.
        waive: The checks that do not apply to this example, each with its reason.
        name: A label for reports and test ids; without one, examples are numbered.
    """

    def __init__(
        self,
        layer: Any,
        *inputs: Any,
        waive: Mapping[str, str] | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(layer):
            raise TypeError(
                f"An Example starts with the layer, not with a {type(layer).__name__}: "
                "write Example(cls(...), x)."
            )
        if isinstance(layer, type) and issubclass(layer, Function):
            layer = layer()
        waive = {} if waive is None else waive
        if not isinstance(waive, Mapping) or not all(
            isinstance(reason, str) and reason.strip() for reason in waive.values()
        ):
            raise TypeError('Each waiver needs a reason: write waive={"check-name": "reason"}.')
        self.layer = layer
        self.inputs = inputs
        self.waive = dict(waive)
        self.name = name

    def __repr__(self) -> str:
        shapes = "".join(f", {getattr(value, 'shape', value)!r}" for value in self.inputs)
        return f"Example({type(self.layer).__name__}{shapes})"
