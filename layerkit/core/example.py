"""A layer together with inputs to check it on."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from .function import Function


class Example:
    """A layer and its inputs, as yielded by a class's ``examples(rng)``.

    Args:
        layer: A Function or its class, a Link, or any callable of Variables.
        *inputs: What to call it with. Float arrays have their gradients checked; wrap one in
            ``Variable(array, requires_grad=False)`` to keep it constant.
        kwargs: Its keyword arguments. Float arrays among them are checked too. A Function's class
            takes them as its ``apply`` does: inputs by name, and settings.
        waive: The checks that do not apply to this example, each with its reason.
        name: A label for reports and test ids; without one, examples are numbered.
    """

    def __init__(
        self,
        layer: Any,
        *inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        waive: Mapping[str, str] | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(layer):
            raise TypeError(
                f"An Example starts with the layer, not with a {type(layer).__name__}: "
                "write Example(cls(...), x)."
            )
        kwargs = {} if kwargs is None else kwargs
        if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
            raise TypeError('kwargs maps names to values: write kwargs={"axis": 0}.')
        if isinstance(layer, type) and issubclass(layer, Function):
            layer = layer.apply if kwargs else layer()
        elif isinstance(layer, Function) and kwargs:
            name = type(layer).__name__
            raise InputError(
                f"An instance of {name} takes no keyword arguments. "
                f"Pass the class {name} with kwargs, or give the settings to its constructor."
            )
        waive = {} if waive is None else waive
        if not isinstance(waive, Mapping) or not all(
            isinstance(reason, str) and reason.strip() for reason in waive.values()
        ):
            raise TypeError('Each waiver needs a reason: write waive={"check-name": "reason"}.')
        self.layer = layer
        self.inputs = inputs
        self.kwargs = dict(kwargs)
        self.waive = dict(waive)
        self.name = name

    def __repr__(self) -> str:
        parts = [type(self.layer).__name__, *map(_brief, self.inputs)]
        parts += [f"{key}={_brief(value)}" for key, value in self.kwargs.items()]
        return f"Example({', '.join(parts)})"


def _brief(value: Any) -> str:
    return repr(getattr(value, "shape", value))
