"""A layer together with inputs to check it on."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from ..errors import InputError
from .function import Function

#: With a coarser accuracy, a lost factor of two could pass.
_COARSEST = 0.2
#: The keywords by which an example says what its layer claims.
OPTIONS = (
    "reference",
    "causal",
    "independent",
    "surrogate",
    "accuracy",
    "clips_gradient",
    "order",
)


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
        reference: A function, a Link or a module that gives the right outputs. It takes the same
            arguments; for layerkit's own layers, as plain arrays.
        causal: Along this axis of the first input and the first output, no output depends on a
            later position. It is a number, or a name from the layer's signature.
        independent: Along this axis, no output depends on any other position.
        surrogate: Backward is the gradient of this function, and not of forward. It takes what
            ``reference`` does.
        accuracy: Backward is approximate, as a solver's is. A smaller relative error passes.
        clips_gradient: The layer clips large gradients on purpose. It is checked with upstream
            gradients so small that no clip takes hold.
        order: 2 claims that second derivatives are right too.
    """

    def __init__(
        self,
        layer: Any,
        *inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        waive: Mapping[str, str] | None = None,
        name: str | None = None,
        reference: Callable[..., Any] | None = None,
        causal: int | str | None = None,
        independent: int | str | None = None,
        surrogate: Callable[..., Any] | None = None,
        accuracy: float | None = None,
        clips_gradient: bool = False,
        order: int | None = None,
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
        if surrogate is not None and not callable(surrogate):
            raise TypeError("surrogate is a function of the layer's arguments, as lambda x: x is.")
        if accuracy is not None and not (isinstance(accuracy, Real) and 0 < accuracy <= _COARSEST):
            raise InputError(
                f"accuracy is a relative error above 0 and up to {_COARSEST}, such as 1e-4; "
                f"not {accuracy!r}."
            )
        if order is not None and (isinstance(order, bool) or order not in (1, 2)):
            raise InputError(f"order is 1, or 2 to claim second derivatives too; not {order!r}.")
        self.layer = layer
        self.inputs = inputs
        self.kwargs = dict(kwargs)
        self.waive = dict(waive)
        self.name = name
        self.reference = _reference(reference)
        self.causal = _axis("causal", causal)
        self.independent = _axis("independent", independent)
        self.surrogate = surrogate
        self.accuracy = None if accuracy is None else float(accuracy)
        self.clips_gradient = bool(clips_gradient)
        self.order = order

    def __repr__(self) -> str:
        name = getattr(self.layer, "__name__", type(self.layer).__name__)
        parts = [name, *map(_brief, self.inputs)]
        parts += [f"{key}={_brief(value)}" for key, value in self.kwargs.items()]
        return f"Example({', '.join(parts)})"


def _reference(reference: Any) -> Any:
    """Return what to call: for the class of a Function, of any framework, its ``apply``."""
    if isinstance(reference, type):
        if not inspect.ismethod(getattr(reference, "apply", None)):
            raise TypeError(
                f"reference takes an instance: {reference.__name__}(...), not the class."
            )
        return reference.apply  # type: ignore[attr-defined]
    if reference is not None and not callable(reference):
        raise TypeError(
            f"reference is a function of the layer's arguments, not a {type(reference).__name__}: "
            "the layer is compared with it at many inputs."
        )
    return reference


def _axis(option: str, axis: Any) -> int | str | None:
    if axis is None or isinstance(axis, str):
        return axis
    if isinstance(axis, bool) or not isinstance(axis, Integral):
        raise TypeError(f'{option} names an axis, as {option}=1 or {option}="steps"; not {axis!r}.')
    return int(axis)


def declared(example: Example) -> dict[str, Any]:
    """Return what an example declares about its layer, as keyword arguments."""
    options = {name: getattr(example, name) for name in OPTIONS}
    return {name: v for name, v in options.items() if v is not None and v is not False}


def with_options(example: Example, options: Mapping[str, Any]) -> Example:
    """Return the example with these declarations in place of its own. Waivers add up."""
    if not options:
        return example
    waive = {**example.waive, **options.get("waive", {})}
    rest = {"kwargs": example.kwargs, "waive": waive, "name": example.name}
    return Example(example.layer, *example.inputs, **{**declared(example), **options, **rest})


def _brief(value: Any) -> str:
    return repr(getattr(value, "shape", value))
