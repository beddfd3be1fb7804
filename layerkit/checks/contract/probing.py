"""Many quick calls of an example on other arrays, with the layer opened just once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ...core.arrays import Array
from ..layer.memory import tolerating_refusal
from ..layer.open_layer import OpenLayer
from ..layer.transforms import pull
from ..layer.user_code import numbers_named, runs_a_while_loop
from .subject import Subject

#: A number up to this may be a solver's tolerance.
_LARGEST_TOLERANCE = 1e-3
#: The checker's own work for any call, and for each element of its inputs, in seconds.
_CALL, _ELEMENT = 200e-6, 3e-9
#: A forward on this many elements is slow from this much work on, in seconds.
_FEW_ELEMENTS, _SLOW = 4096, 0.008


class Probe:
    """An open layer, in float64 if it takes that."""

    def __init__(self, layer: OpenLayer) -> None:
        self.layer = layer

    def at(self, arrays: Sequence[Array]) -> OpenLayer:
        """Return the layer at other inputs, of any shapes."""
        point = self.layer.point
        inputs = [np.asarray(new, old.dtype) for new, old in zip(arrays, point, strict=False)]
        return self.layer.at([*inputs, *point[len(inputs) :]])

    def outputs(self, arrays: Sequence[Array] | None) -> Sequence[Array] | None:
        """Return the float outputs at other inputs; None if there are none, or forward refuses."""
        if arrays is not None:
            with tolerating_refusal():
                layer = self.at([array.copy() for array in arrays])
                return layer.forward(layer.point)
        return None

    def accepts(self, arrays: Sequence[Array] | None) -> bool:
        """Say whether forward takes these inputs."""
        return self.outputs(arrays) is not None

    def work(self, arrays: Sequence[Array]) -> float:
        """Estimate the seconds of a forward, at inputs that it has just taken."""
        layer = self.at([array.copy() for array in arrays])
        work = _CALL + _ELEMENT * sum(array.size for array in layer.point)
        with tolerating_refusal():
            work += layer.work()
        return work


@contextmanager
def probing(subject: Subject) -> Iterator[Probe]:
    """Open the example for a block."""
    with subject.open() as layer:
        yield Probe(layer)


def run_both_ways(layer: OpenLayer, needs_grad: Sequence[bool] | None = None) -> None:
    """Run forward and backward at the layer's point, for the sake of watching them."""
    with tolerating_refusal(), layer.uncompiled():
        outputs, pull_back = layer.vjp(layer.point, needs_grad)
        pull(pull_back, [np.ones_like(output) for output in outputs])


def own_numbers(subject: Subject) -> dict[float, set[str]]:
    """Return the numbers that the layer holds, is passed, or names in its code, with names."""
    with subject.open() as layer:
        numbers = numbers_named(lambda: run_both_ways(layer))
        scalars = [
            (leaf.name, a.item())
            for leaf, a in zip(layer.leaves, layer.point, strict=True)
            if a.size == 1
        ]
    for name, value in (*subject.inputs.settings.items(), *scalars):
        if type(value) in (int, float) and abs(value) < np.inf:
            numbers.setdefault(value, set()).add(name)
    return numbers


def is_slow_though_small(subject: Subject) -> bool:
    """Say whether a forward is much work on few elements, as an interpreted kernel's is."""
    with probing(subject) as probe:
        is_small = sum(array.size for array in probe.layer.point) <= _FEW_ELEMENTS
        return is_small and probe.work(subject.arrays) > _SLOW


def may_never_end(subject: Subject) -> bool:
    """Say whether the layer seems to loop until it meets a tolerance.

    In a shorter float, or outside its domain, it may never do so, and nothing could stop it.
    """
    if not any(0 < number <= _LARGEST_TOLERANCE for number in subject.once(own_numbers)):
        return False
    with subject.open() as layer:
        return runs_a_while_loop(lambda: run_both_ways(layer))


def integers_named(subject: Subject, word: str) -> list[int]:
    """List the layer's own whole numbers that have ``word`` in their name."""
    numbers = subject.once(own_numbers).items()
    return [int(n) for n, names in numbers if n % 1 == 0 and any(word in x.lower() for x in names)]
