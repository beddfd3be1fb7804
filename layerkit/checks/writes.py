"""Finding writes that the read-only flag lets through, as those of ``ufunc.at``, by their bytes."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..core.arrays import Array, Arrays
from ..core.devices import is_array
from ..core.graph import Node
from ..core.mistakes import input_name
from ..errors import WriteError
from .arguments import layer_name
from .arrays import same_bytes
from .subject import Subject

_FIX = "which others share. Work on a .copy(), or on a new array such as np.zeros_like(...)."


def forbid_writes(subject: Subject, rng: np.random.Generator) -> None:
    """Run one forward and one backward, and raise if either changes an array that it was handed."""
    point = [array.copy() for array in subject.point]
    others = [argument.array.copy() for argument in subject.arguments]
    calls: list[tuple[Any, Any]] = []
    handed = [*zip(point, subject.point, strict=True)]
    handed += zip(others, (argument.array for argument in subject.arguments), strict=True)
    handed_on: list[tuple[Array, Array]] = []

    def watch(call: Any, inputs: Any, result: Any) -> Any:
        calls.append((call, inputs))
        outputs = result if isinstance(result, tuple | list) else [result]
        handed_on.extend((output, output.copy()) for output in outputs if is_array(output))
        return result

    trace = subject.call(point, others=others, watch=watch)
    # A link may be given copies of its parameters, and an input may have moved to a GPU.
    now = [(leaf.data, saved) for leaf, saved in zip(trace.leaves, subject.point, strict=True)]
    if not all(same_bytes(*pair) for pair in (*handed, *handed_on, *now)):
        for call, inputs in calls:
            _repeat_forward(call, inputs)
        names = [str(leaf) if isinstance(leaf.key, int) else None for leaf in subject.leaves]
        names += [argument.name for argument in subject.arguments]
        for name, pair in zip(names, handed, strict=True):
            if name and not same_bytes(*pair):
                raise WriteError(f"{layer_name(subject.layer)} wrote into {name}, {_FIX}")
    trace.backward([rng.standard_normal(output.shape) for output in trace.outputs], _backward)


def _repeat_forward(call: Any, inputs: Sequence[Any]) -> None:
    """Raise if this call is the one that writes. A link may change its own parameters."""
    copies = Arrays(None if array is None else array.copy() for array in inputs)
    with suppress(Exception):  # what it wrote the first time may be input that it refuses
        copy.copy(call).forward(copies)
    pairs = enumerate(zip(copies, inputs, strict=True))
    _compare(call, "forward", {input_name(call, position): pair for position, pair in pairs})


def _backward(node: Node, grad_outputs: Sequence[Array | None]) -> Sequence[Any]:
    handed = {input_name(node.call, i): array for i, array in enumerate(node.inputs)}
    handed |= {f"grad_outputs[{i}]": array for i, array in enumerate(grad_outputs)}
    pairs = {name: (array, array.copy()) for name, array in handed.items() if array is not None}
    grads = node.backward(grad_outputs)
    _compare(node.call, "backward", pairs)
    return grads


def _compare(call: Any, method: str, pairs: Mapping[str, tuple[Any, Any]]) -> None:
    for name, (array, saved) in pairs.items():
        if array is not None and not same_bytes(array, saved):
            raise WriteError(f"{type(call).__name__}.{method} wrote into {name}, {_FIX}")
