"""Finding the axes whose length may change, each with all the inputs that must follow it.

A signature names them. Without one, forward is asked. But that it takes a shape is weak evidence:
``logits[arange(len(labels)), labels]`` takes more logits than labels, and means nothing then. So
axes of one length stay together, unless forward takes *each* part longer than the rest. And inputs
of one shape always keep one shape.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...core.arrays import Array
from .integers import integer_inputs
from .meaning import kept
from .probing import probing
from .resizing import TooLarge, lengthened
from .signatures import Position, named_axes
from .subject import Subject

#: Of the ways to split the axes of one length in two, this many are tried.
_SPLITS_TRIED = 32


class Axis(NamedTuple):
    """Axes of several inputs that always have one length."""

    #: As in "axis steps" or "axis 1 of x".
    name: str
    positions: tuple[Position, ...]

    def length(self, arrays: Sequence[Array]) -> int:
        """Return its length in these inputs."""
        leaf, axis = self.positions[0]
        return int(arrays[leaf].shape[axis])


def with_length(
    subject: Subject, arrays: Sequence[Array], axis: Axis, length: int
) -> list[Array] | None:
    """Return the inputs with another length along an axis; None if they would make no sense."""
    new = list(arrays)
    for leaf, position in axis.positions:
        mix = subject.inputs.leaves[leaf].requires_grad
        new[leaf] = lengthened(new[leaf], position, length, mix, subject.seed)
    return kept(subject, arrays, new)


def free_axes(subject: Subject) -> list[Axis]:
    """List the example's axes that may take another length."""
    arrays = subject.arrays
    named = named_axes(subject, arrays)
    if named is None:
        return _by_asking_forward(subject)
    return [
        _unnamed(subject, positions)
        if name.startswith("...")
        else Axis(f"axis {name}", (*positions,))
        for name, positions in named.items()
    ]


def _unnamed(subject: Subject, positions: Sequence[Position]) -> Axis:
    leaf, axis = min(positions)
    name = f"axis {axis + subject.arrays[leaf].ndim} of {subject.inputs.leaves[leaf].name}"
    return Axis(name, tuple(sorted(positions)))


#: The same axis of all inputs that have one shape.
_Unit = tuple[Position, ...]


def _by_asking_forward(subject: Subject) -> list[Axis]:
    arrays, integers = subject.arrays, subject.once(integer_inputs)
    by_length: dict[int, dict[object, _Unit]] = {}
    for leaf, array in enumerate(arrays):
        if leaf in integers and integers[leaf].kind in ("offsets", "counts"):
            continue
        shape = array.shape[:-1] if subject.inputs.leaves[leaf].is_complex else array.shape
        for axis, length in enumerate(shape, -array.ndim):
            # Any other axis of length 1 is likely to be there for broadcasting.
            is_like_first = array.ndim == arrays[0].ndim and array.shape[:1] == arrays[0].shape[:1]
            is_batch = axis == -array.ndim and (is_like_first or array.dtype.kind != "f")
            if length > 1 or (
                length and is_batch and (not leaf or array.size > 1 or leaf in integers)
            ):
                units = by_length.setdefault(length, {})
                units[array.shape, axis] = (*units.get((array.shape, axis), ()), (leaf, axis))

    with probing(subject) as probe:

        def can_grow(units: Sequence[_Unit]) -> bool:
            axis = _unnamed(subject, sum(units, ()))
            length = axis.length(arrays)
            for longer in (length + 1, 2 * length):
                try:
                    if probe.accepts(with_length(subject, arrays, axis, longer)):
                        return True
                except TooLarge:
                    break
            return False

        groups = []
        for length, units in by_length.items():
            free = next(filter(can_grow, _subsets(list(units.values()))), None)
            if free is not None:
                groups += _split(free, can_grow) if length > 1 else [free]
    return sorted(
        (_unnamed(subject, sum(group, ())) for group in groups), key=lambda a: a.positions
    )


def _subsets(units: Sequence[_Unit]) -> Iterator[Sequence[_Unit]]:
    """Yield subsets, the largest first."""
    sizes = range(len(units), 0, -1)
    subsets = itertools.chain.from_iterable(itertools.combinations(units, n) for n in sizes)
    return itertools.islice(subsets, _SPLITS_TRIED)


def _split(
    units: Sequence[_Unit], can_grow: Callable[[Sequence[_Unit]], bool]
) -> list[Sequence[_Unit]]:
    """Split axes into the smallest groups of which forward takes each longer than the rest."""
    for part in _subsets(units):
        rest = [unit for unit in units if unit not in part]
        if rest and units[0] in part and can_grow(part) and can_grow(rest):
            return _split(part, can_grow) + _split(rest, can_grow)
    return [units]
