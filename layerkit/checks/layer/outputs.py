"""All that a layer returns, as a flat list of arrays with their places in the result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from .complex_pairs import as_pairs

#: The positions and keys that lead from a layer's result to one value in it.
Path = tuple[int | str, ...]


class Output(NamedTuple):
    """One value in what a layer returns."""

    path: Path
    #: None for what is no array and no number, such as None itself.
    array: Array | None
    #: Its index among the float outputs that ``vjp`` returns; None if no gradient can enter there.
    position: int | None = None


def outputs_in(
    result: Any, to_numpy: Callable[[Any], Array | None], differentiable: Sequence[Any]
) -> list[Output]:
    """List the values in a layer's result.

    Tuples, named tuples and lists count alike, and so do dicts and dataclasses.

    Args:
        result: What the layer returned.
        to_numpy: Copies one of the framework's arrays. It returns None for anything else.
        differentiable: The framework's arrays that ``vjp`` returns, in its order.
    """
    unmatched = dict(enumerate(differentiable))
    outputs = []
    for path, value in _walk(result, ()):
        position = next((i for i, y in unmatched.items() if y is value), None)
        if position is not None:
            del unmatched[position]  # one array may be returned twice
        is_plain = isinstance(value, np.ndarray | np.number | np.bool_ | int | float)
        array = as_pairs(np.array(value)) if is_plain else to_numpy(value)
        outputs.append(Output(path, array, position))
    return outputs


def _walk(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, tuple | list):
        parts: Any = enumerate(value)
    elif isinstance(value, Mapping):
        parts = [(str(key), part) for key, part in value.items()]
    elif is_dataclass(value) and not isinstance(value, type):
        parts = [(field.name, getattr(value, field.name, None)) for field in fields(value)]
    else:
        yield path, value
        return
    for key, part in parts:
        yield from _walk(part, (*path, key))
