"""Setting a reference up beside its layer: its backend, its inputs, its mode and its parameters.

The reference is opened as ``partial(_second, layer, reference)``. The search for state meets the
layer first, so a parameter that the two share is called ``0.weight``, after its name in the layer,
and one of the reference's own ``1.weight``. Either gets the values of the layer's ``weight``.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ....core.arrays import Array
from ....core.example import Example
from ...layer.backend import Backend
from ...layer.inputs import FlatExample
from ...layer.memory import raise_if_out_of_memory, tolerating_refusal
from ...layer.native import NativeBackend
from ...layer.opening import choose_backend, claim, is_ours
from ...layer.protocol import Leaf
from ...layer.transforms import cast_floats
from ...report import reasons
from ...report import reference as words
from ...report.data import Outcome
from ..check import SkipCheck
from ..subject import EXAMPLE, Subject
from .sides import Side

_OWN = "1."


class CannotCompare(Exception):
    """Nothing can be said about the layer. ``outcome`` says why, and what to do."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome


@dataclass(frozen=True)
class Pairing:
    """A layer and its reference.

    Attributes:
        layer: The one side.
        reference: The other.
        leaves: The layer's.
        held: The values of its parameters and buffers, by name.
        namesakes: Those of them for which the reference has one of its own.
        strangers: The shapes of the reference's parameters with no namesake and other values.
    """

    layer: Side
    reference: Side
    leaves: list[Leaf]
    held: dict[str, Array]
    namesakes: set[str]
    strangers: dict[str, tuple[int, ...]]


def pairing_of(subject: Subject) -> Pairing:
    """Find the example's reference, and a way to run it."""
    layer = Side(subject.backend, subject.inputs, subject.seed, subject.modules)
    try:
        with layer.open() as opened:
            function = subject.inputs.declared.reference or opened.layer.reference()
            leaves, point = opened.layer.leaves, opened.layer.point
    except (Exception, SystemExit) as error:
        raise_if_out_of_memory(error)
        raise SkipCheck(reasons.DOES_NOT_RUN) from None
    if function is None:
        raise SkipCheck(reasons.NO_REFERENCE)
    held = {leaf.name: a for leaf, a in zip(leaves, point, strict=True) if leaf.kind != "input"}

    reference = _reference_side(subject, function)
    with reference.open() as opened:
        pairs = zip(opened.layer.leaves, opened.layer.point, strict=True)
        own = {leaf: a for leaf, a in pairs if leaf.kind != "input" and leaf.name.startswith(_OWN)}
    shapes = {name: array.shape for name, array in held.items()}
    namesakes = {_name_of(leaf) for leaf, a in own.items() if shapes.get(_name_of(leaf)) == a.shape}
    strangers = {
        _name_of(leaf): array.shape
        for leaf, array in own.items()
        if leaf.requires_grad and _name_of(leaf) not in namesakes and not _is_among(array, point)
    }
    return Pairing(layer, reference, leaves, held, namesakes, strangers)


def _second(layer: Any, reference: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return reference(*args, **kwargs)


def _name_of(leaf: Leaf) -> str:
    return leaf.name.partition(".")[2]


def _is_among(values: Array, arrays: list[Array]) -> bool:
    """Say whether each value lies in one of the arrays, as when a user has copied weights over."""
    known = np.concatenate([array.reshape(-1).astype(np.float32) for array in arrays])
    return bool(np.isin(values.astype(np.float32), known).all())


def _reference_side(subject: Subject, function: Callable[..., Any]) -> Side:
    """Return the reference with gradients, if its outputs can have any; else without."""
    errors: list[BaseException] = []
    constant = _first_that_runs(_sides(subject, function, is_constant=True), errors)
    if constant is None or _has_graph(constant):
        differentiable = _first_that_runs(_sides(subject, function, is_constant=False), errors)
        if differentiable is not None:
            return differentiable
    if constant is None:
        is_native = isinstance(_backend_for(subject, function), NativeBackend)
        raise CannotCompare(words.reference_raised(errors[0], gets_arrays=is_native))
    return constant


def _first_that_runs(sides: Iterator[Side], errors: list[BaseException]) -> Side | None:
    for side in sides:
        try:
            with side.open() as opened:
                opened.run(EXAMPLE, None)
        except (Exception, SystemExit) as error:
            raise_if_out_of_memory(error)
            errors.append(error)
        else:
            return side
    return None


def _has_graph(side: Side) -> bool:
    with tolerating_refusal(), side.open() as opened:
        return any(o.position is not None for o in opened.run(EXAMPLE, None).outputs.values())
    return False


def _sides(subject: Subject, function: Callable[..., Any], *, is_constant: bool) -> Iterator[Side]:
    """Yield the reference at float32 inputs, which a module takes as it is made; then as given."""
    dtypes = {leaf.dtype for leaf in subject.inputs.leaves if "float" in leaf.dtype}
    for is_float32 in (True, False) if dtypes - {"float32"} else (False,):
        backend = _backend_for(subject, function)
        shares_state = type(backend) is type(subject.backend)
        called = partial(_second, subject.layer if shares_state else None, function)
        inputs = subject.inputs.for_layer(called, "the reference")
        inputs = _in_float32(inputs) if is_float32 else inputs
        inputs = inputs.as_constants() if is_constant else inputs

        # A module is made in training mode, so only evaluation mode was anyone's choice.
        modules = backend.modules.used_by(function) if backend.modules else ()
        is_evaluated = bool(modules and subject.modules) and not subject.modules[0].training
        yield Side(
            backend, inputs, subject.seed, modules, False if is_evaluated else None, _name_of
        )


def _backend_for(subject: Subject, function: Callable[..., Any]) -> Backend:
    """Return a new backend: of the reference's framework if it shows one, else of the layer's."""
    if is_ours(function):
        return NativeBackend()
    if found := claim(Example(function), subject.registry):
        return found[1]
    return choose_backend(subject.example, subject.registry)[1]


def _in_float32(inputs: FlatExample) -> FlatExample:
    with np.errstate(over="ignore"):
        other = inputs.with_arrays(cast_floats(inputs.arrays, np.float32))
    other.leaves = [
        replace(leaf, dtype="float32") if array.dtype.kind == "f" else leaf
        for leaf, array in zip(inputs.leaves, inputs.arrays, strict=True)
    ]
    return other
