"""What the norms' examples share."""

from collections.abc import Callable
from typing import Any

import layerkit as lk


def example(
    layer: Any,
    *inputs: lk.Array,
    reference: Callable[..., Any],
    independent: int | None = None,
    name: str | None = None,
) -> lk.Example:
    """Return an example with these claims; for a user's subclass, which may differ, with none."""
    if type(layer).__module__.partition(".")[0] != __package__:
        return lk.Example(layer, *inputs, name=name)
    return lk.Example(layer, *inputs, name=name, reference=reference, independent=independent)


def of_parameters(link: lk.Link, definition: Callable[..., Any]) -> Callable[[lk.Array], Any]:
    """Return the function that calls ``definition`` with an input and the link's parameters."""
    return lambda x: definition(x, *(parameter.data for parameter in link.parameters()))
