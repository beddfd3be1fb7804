"""Finding writes that the read-only flag lets through, as those of ``ufunc.at``, by their bytes."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ....core.arrays import Array, Arrays
from ....core.devices import is_array
from ....core.graph import Node
from ....core.mistakes import input_name
from ....errors import WriteError
from ..slots import same_bytes

#: By name, an array that was handed out, and a copy of it from before.
Handed = Mapping[str, tuple[Any, Any]]


def require_unchanged(writer: str, handed: Handed) -> None:
    """Raise if one of the arrays differs from its copy."""
    for name, (array, before) in handed.items():
        if array is not None and not same_bytes(array, before):
            raise WriteError(
                f"{writer} wrote into {name}, which others share. "
                "Work on a .copy(), or on a new array such as np.zeros_like(...)."
            )


class ForwardWatch:
    """Sees each Function's forward during one call of a layer."""

    def __init__(self) -> None:
        self._calls: list[tuple[Any, Sequence[Any]]] = []
        self._outputs: list[tuple[Array, Array]] = []

    def __call__(self, function: Any, inputs: Sequence[Any], result: Any) -> Any:
        """Remember the call, and a copy of what it hands on."""
        self._calls.append((function, inputs))
        outputs = result if isinstance(result, tuple | list) else [result]
        self._outputs += [(output, output.copy()) for output in outputs if is_array(output)]
        return result

    def saw_a_write(self) -> bool:
        """Say whether one call's output has changed since."""
        return not all(same_bytes(*pair) for pair in self._outputs)

    def blame(self) -> None:
        """Run each forward again on copies, and raise for the first that writes."""
        for function, inputs in self._calls:
            copies = Arrays(None if array is None else array.copy() for array in inputs)
            with suppress(Exception):  # what it wrote the first time may be input that it refuses
                copy.copy(function).forward(copies)
            pairs = enumerate(zip(copies, inputs, strict=True))
            handed = {input_name(function, position): pair for position, pair in pairs}
            require_unchanged(f"{type(function).__name__}.forward", handed)


def guarded_backward(node: Node, grad_outputs: Sequence[Array | None]) -> Sequence[Any]:
    """Run one call's backward, and raise if it changes its inputs or its upstream gradients."""
    arrays = {input_name(node.call, i): array for i, array in enumerate(node.inputs)}
    arrays |= {f"grad_outputs[{i}]": array for i, array in enumerate(grad_outputs)}
    handed = {name: (array, array.copy()) for name, array in arrays.items() if array is not None}
    grads = node.backward(grad_outputs)
    require_unchanged(f"{type(node.call).__name__}.backward", handed)
    return grads
