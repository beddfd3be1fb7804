"""What a Function's signature says about an example's arrays."""

from collections.abc import Sequence

from ...core.arrays import Array
from ...core.signature import Input, Sizes
from ..layer.inputs import signature_of
from ..layer.protocol import Leaf
from .subject import Subject

#: One axis of one input: the leaf's position, and the axis counted from the end, as in -1.
Position = tuple[int, int]


def spec_of(subject: Subject, leaf: Leaf) -> Input | None:
    """Return what the layer's signature says of an input, given by position or by name."""
    signature = signature_of(subject.layer)
    for position, spec in enumerate(signature.inputs if signature else ()):
        if leaf.key in (position, spec.name):
            return spec
    return None


def shape_of(axes: Sequence[str], sizes: Sizes) -> tuple[int, ...]:
    """Return the shape that an input's ``axes`` have at these ``sizes``."""
    parts = (int(axis) if axis.isdecimal() else sizes[axis] for axis in axes)
    return tuple(n for part in parts for n in (part if isinstance(part, tuple) else (part,)))


def named_axes(
    subject: Subject, arrays: Sequence[Array], *, skips_open: bool = False
) -> dict[str, list[Position]] | None:
    """Return where each axis of the signature lies; None if that leaves an input's axes open.

    The axes that ``...`` stands for are called ``...0``, ``...1`` and so on. With ``skips_open``,
    an input whose axes are open is passed over.
    """
    found: dict[str, list[Position]] = {}
    for index, (leaf, array) in enumerate(zip(subject.inputs.leaves, arrays, strict=True)):
        spec = spec_of(subject, leaf)
        pairs = spec.match(array.shape) if spec else []
        if array.ndim and not pairs and not skips_open:
            return None
        names = []
        for axis, size in pairs or ():
            names += [f"...{i}" for i in range(len(size))] if axis == "..." else [axis]
        for position, name in enumerate(names, -array.ndim):
            if not name.isdecimal():
                found.setdefault(name, []).append((index, position))
    return found
