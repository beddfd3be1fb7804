"""Other shapes, dtypes and values of a point's inputs."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..checks.contract.axes import Axis, free_axes, with_length
from ..checks.contract.check import SkipCheck
from ..checks.contract.cutting import cut_down
from ..checks.contract.resizing import resized
from ..checks.contract.signatures import Position, named_axes, spec_of
from ..checks.contract.subject import Subject
from ..checks.examples import drawn_input
from ..checks.layer.transforms import cast_floats
from ..core.arrays import Array
from ..core.signature import parse
from ..registry import default_registry
from .points import Point, differ

#: Of the sets of axes that have one length, this many are tried alone.
_SETS_TRIED = 40


def _sets_of(units: Sequence[Sequence[Position]]) -> list[Axis]:
    sizes = range(1, len(units) + 1)
    sets = (chosen for size in sizes for chosen in itertools.combinations(units, size))
    first = itertools.islice(sets, _SETS_TRIED)
    return [Axis("some axes", tuple(itertools.chain(*chosen))) for chosen in first]


class Variations:
    """Makes points from one. Forward has yet to accept them."""

    def __init__(self, point: Point) -> None:
        self.point = point
        self._subject = Subject(point.example(), 0, default_registry)
        self._arrays = self._subject.arrays
        self._named = named_axes(self._subject, self._arrays)
        self._rng = np.random.default_rng(0)

    @property
    def knows_ranks(self) -> bool:
        """Whether a signature gives the axes of every input."""
        return self._named is not None

    def named_axes(self) -> list[Axis]:
        """List the axes that have a name in the signature, if that gives all of them."""
        return [Axis(name, tuple(positions)) for name, positions in (self._named or {}).items()]

    def _at(self, arrays: Sequence[Array] | None, description: str) -> Point | None:
        """Return the point with these arrays for the inputs that are present, if forward runs."""
        if arrays is None:
            return None
        point = replace(self.point, inputs=self._with_absent(arrays), description=description)
        return point if point.outputs is not None else None

    def _with_absent(self, arrays: Sequence[Array]) -> list[Array | None]:
        given = iter(arrays)
        return [x if x is None else next(given) for x in self.point.inputs]

    def _with_length(self, axis: Axis, *lengths: int) -> Point | None:
        """Return the point with the first of these lengths that forward accepts."""
        for length in lengths:
            with suppress(SkipCheck):
                arrays = with_length(self._subject, self._arrays, axis, length)
                if point := self._at(arrays, f"a length of {length} along {axis.name}"):
                    return point
        return None

    def small(self) -> Point:
        """Return the point in float64 and with short axes, as far as forward accepts that."""
        arrays = cut_down(self._subject) or self._arrays
        point = self._at(cast_floats(arrays, np.float64), "") or self._at(arrays, "")
        return point or self.point

    def ordinary(self) -> Iterator[Point]:
        """Yield the points that the backward must serve."""
        points = [self._at(cast_floats(self._arrays, np.float32), "float32 inputs")]
        points += self.longer()
        for axis in self._axes:
            n = axis.length(self._arrays)
            points.append(self._with_length(axis, 2 * n + 3, 3 * n))
        yield from filter(None, [*points, *self._ranks(), *self._broadcast()])

    def longer(self) -> Iterator[Point | None]:
        """Make each axis a little longer, as far as forward accepts that."""
        for axis in self._axes:
            n = axis.length(self._arrays)
            yield self._with_length(axis, n + 1, n + 2, 2 * n, 4 * n)

    def with_length(self, length: int) -> Iterator[Point | None]:
        """Give each axis this length, as far as forward accepts that."""
        return (self._with_length(axis, length) for axis in self._axes)

    def extreme(self) -> Iterator[Point]:
        """Yield the points that are only of interest if forward takes another branch there."""
        points = [
            self._with_length(axis, length)
            for axis in self._subject.once(free_axes)
            for length in (0, 1, 2, 67)
        ]
        points.append(self._at(cast_floats(self._arrays, np.float16), "float16 inputs"))
        for factor in (0.01, 100, -1, 0):
            arrays = [np.asarray(x * factor) if x.dtype.kind == "f" else x for x in self._arrays]
            points.append(self._at(arrays, f"inputs × {factor}"))
        for x in self._arrays:  # a sign, or the order of two rows, may decide a branch
            for other in (-x, np.flip(x, 0)) if x.dtype.kind == "f" and x.ndim else ():
                arrays = [other if a is x else a for a in self._arrays]
                points.append(self._at(arrays, "other values"))
        for flag in (False, True):
            arrays = [np.full_like(x, flag) if x.dtype.kind == "b" else x for x in self._arrays]
            points.append(self._at(arrays, f"masks that are all {flag}"))
        yield from filter(None, points)

    @cached_property
    def _axes(self) -> list[Axis]:
        """List the free axes. Without a signature, equal lengths may be so by chance."""
        axes = {axis.positions: axis for axis in self._subject.once(free_axes)}
        for length, sets in () if self.knows_ranks else self.equal_axes():
            found: list[tuple[Position, ...]] = []
            for axis in sets:
                is_new = not any(set(smaller) <= set(axis.positions) for smaller in found)
                if is_new and self._with_length(axis, length + 1, 2 * length):
                    found.append(axis.positions)
                    axes.setdefault(axis.positions, axis)
        return list(axes.values())

    def equal_axes(self) -> list[tuple[int, list[Axis]]]:
        """List each length, with sets of the axes that have it, from small to large."""
        each = [[(leaf, i)] for leaf, x in enumerate(self._arrays) for i in range(-x.ndim, 0)]
        by_length: dict[int, list[list[Position]]] = {}
        for unit in self._named.values() if self._named else each:
            leaf, place = unit[0]
            by_length.setdefault(self._arrays[leaf].shape[place], []).append(unit)
        return [(length, _sets_of(units)) for length, units in by_length.items()]

    def lengthened(self, other: Point, axis: Axis, length: int) -> Point | None:
        """Return a variation with another length too, whether or not forward accepts it."""
        with suppress(SkipCheck):
            present = [x for x in other.inputs if x is not None]
            if (arrays := with_length(self._subject, present, axis, length)) is not None:
                return replace(other, inputs=self._with_absent(arrays))
        return None

    def unlikely(self) -> Iterator[Point]:
        """Give each later input another rank. Forward may take that just by chance."""
        for leaf, x in enumerate(() if self.knows_ranks else self._arrays[1:], 1):
            is_float, batches = x.dtype.kind == "f", {*self._arrays[0].shape[:1], 2}
            others = [resized(x[None], (n, *x.shape), is_float, self._rng) for n in batches]
            if x.size and x.ndim > (0 if is_float else 1):
                others += [np.asarray(x.take(0, axis)) for axis in {0, x.ndim - 1}]
            for other in others:
                arrays = [other if i == leaf else a for i, a in enumerate(self._arrays)]
                if point := self._at(arrays, f"another rank for input {leaf}"):
                    yield point

    def _ranks(self) -> Iterator[Point | None]:
        """Add a leading axis, and take leading ones away."""
        for starts in self._places_of_leading_axes():
            longer, shorter = list(self._arrays), list(self._arrays)
            for leaf, start in starts.items():
                x = self._arrays[leaf]
                shape = (*x.shape[:start], 2, *x.shape[start:])
                longer[leaf] = resized(
                    np.expand_dims(x, start), shape, x.dtype.kind == "f", self._rng
                )
            yield self._at(longer, "one more axis")
            while all(any(shorter[leaf].shape[start:][:1]) for leaf, start in starts.items()):
                for leaf, start in starts.items():
                    shorter[leaf] = np.asarray(shorter[leaf].take(0, start))
                yield (point := self._at(shorter, "fewer axes"))
                if point is None or not self.knows_ranks:
                    break
        if not self.knows_ranks:
            yield from self._other_last_axes()

    def _other_last_axes(self) -> Iterator[Point | None]:
        """Add a last axis to the first input and to those that end as it does, or take it away."""
        first = self._arrays[0].shape
        same = [i for i, x in enumerate(self._arrays) if x.shape == first]
        spatial = [
            i for i, x in enumerate(self._arrays) if x.ndim > 1 and x.shape[-1:] == first[-1:]
        ]
        for chosen in dict.fromkeys([(0,), tuple(same), tuple(spatial or same)]):
            arrays = list(self._arrays)
            for leaf in chosen:
                x = arrays[leaf]
                arrays[leaf] = resized(x[..., None], (*x.shape, 2), x.dtype.kind == "f", self._rng)
            yield self._at(arrays, "one more axis at the end")
            if all(self._arrays[leaf].ndim > 2 and self._arrays[leaf].size for leaf in chosen):
                arrays = [x[..., 0] if i in chosen else x for i, x in enumerate(self._arrays)]
                yield self._at(arrays, "one axis less at the end")

    def _places_of_leading_axes(self) -> Iterator[dict[int, int]]:
        """Yield sets of inputs that may share them, with the place at which they start in each."""
        signature = self.point.layer.signature
        specs = parse(signature).inputs if signature else ()
        present = [s for s, x in zip(specs, self.point.inputs, strict=False) if x is not None]
        dots = {i: s.axes.index("...") for i, s in enumerate(present) if s.axes and "..." in s.axes}
        if dots:
            yield dots
        if not self.knows_ranks and self._arrays[0].size:
            first = self._arrays[0].shape
            alike = [i for i, x in enumerate(self._arrays) if x.shape[:1] == first[:1] and x.size]
            same = [i for i, x in enumerate(self._arrays) if x.shape == first]
            matrices = [i for i, x in enumerate(self._arrays) if x.ndim == len(first) and x.size]
            # A weight may be as long as the batch by chance. Weights come after the data.
            leading = [tuple(alike[:count]) for count in range(1, len(alike) + 1)]
            for chosen in dict.fromkeys([tuple(same), *leading, tuple(matrices)]):
                yield dict.fromkeys(chosen, 0) | dots

    def _broadcast(self) -> Iterator[Point | None]:
        """Cut an input down to one element, where the outputs keep their shapes."""
        shapes = [np.shape(y) for y in self.point.outputs or ()]
        for leaf, x in enumerate(() if self.knows_ranks else self._arrays):
            if x.dtype.kind == "f" and x.size and len(self._arrays) > 1:
                candidates = [x.ravel()[:1].reshape((1,) * x.ndim)]
                if not x.ndim:  # a number may stand for one value per element
                    candidates = [resized(x, self._arrays[0].shape, True, self._rng)]
                for other in candidates:
                    arrays = [other if i == leaf else a for i, a in enumerate(self._arrays)]
                    point = self._at(arrays, "an input that is broadcast")
                    if point and [np.shape(y) for y in point.outputs or ()] == shapes:
                        yield point

    def floats_for_integers(self) -> Iterator[Point]:
        """Make floats of a mask or of targets, where the outputs then have a slope in them."""
        for leaf, x in enumerate(self._arrays):
            spec = spec_of(self._subject, self._subject.inputs.leaves[leaf])
            if x.dtype.kind == "f" or (spec and spec.kind):
                continue
            soft, moved = (
                self._at(
                    [np.asarray(a * 0.8 + shift) if a is x else a for a in self._arrays],
                    "floats in place of integers",
                )
                for shift in (0.1, 0.1001)
            )
            if soft and moved and differ(soft, moved):
                yield soft

    def integers_for_floats(self) -> Iterator[Point]:
        """Make a boolean mask, 0s and 1s, or labels of each later float input."""
        for x in self._arrays[1:]:
            others = [x > 0, (x > 0).astype(int), x.argmax(-1)] if x.ndim and x.size else []
            for other in others if x.dtype.kind == "f" else ():
                arrays = [np.asarray(other) if a is x else a for a in self._arrays]
                if point := self._at(arrays, "integers in place of floats"):
                    yield point

    def takes_any_number_of_inputs(self) -> bool:
        """Say whether one more input, and another, each change the outputs."""
        inputs = list(self.point.inputs)
        more = [replace(self.point, inputs=inputs + inputs[-1:] * n) for n in range(3)]
        are_taken = all(point.outputs is not None for point in more)
        return are_taken and all(itertools.starmap(differ, itertools.pairwise(more)))

    def optional_inputs(self) -> Iterator[Point]:
        """Leave out each optional input, or make one that the point lacks."""
        inputs, signature = list(self.point.inputs), self.point.layer.signature
        candidates: list[Sequence[Array | None]] = []
        if signature is None:
            candidates += [inputs[:-count] for count in (1, 2) if len(inputs) > count]
        for position, spec in enumerate(parse(signature).inputs if signature else ()):
            for other in self._alternatives(position) if spec.optional else ():
                candidates.append([other if i == position else x for i, x in enumerate(inputs)])
        for arrays in candidates:
            point = replace(self.point, inputs=arrays, description="other optional inputs")
            if point.outputs is not None:
                yield point
        by_rank: dict[int, Point] = {}  # which rank is meant is not known, so each is tried
        for point in self._with_more_inputs() if signature is None else ():
            if all(len(point.inputs) == len(other.inputs) for other in by_rank.values()):
                by_rank.setdefault(getattr(point.inputs[-1], "ndim", 0), point)
        yield from by_rank.values()

    def _with_more_inputs(self) -> Iterator[Point]:
        """Yield the points at which forward uses more inputs: a bias, or an LSTM's two states."""
        outputs = [np.shape(y) for y in self.point.outputs or [0]]
        shapes = [outputs[0][-1:], *outputs, *(x.shape for x in self._arrays)]
        lengths = sorted({n for whole in shapes for n in whole})
        shapes += [*itertools.product(lengths), *itertools.product(lengths, lengths)]
        for count, shape in itertools.product((1, 2), dict.fromkeys(shapes)):
            more = self._rng.uniform(0.5, 1.5, (count, *shape))
            inputs = [*self.point.inputs, *map(np.asarray, more)]
            point = replace(self.point, inputs=inputs, description="more inputs")
            if point.outputs is not None and differ(point, self.point):
                yield point

    def _alternatives(self, position: int) -> Iterator[Array | None]:
        if self.point.inputs[position] is not None:
            yield None
            return
        signature = parse(self.point.layer.signature)
        spec, sizes = signature.inputs[position], signature.check("", self.point.inputs)
        if spec.axes is not None:
            sizes = dict.fromkeys(spec.axes, 3) | {"...": ()} | sizes
            yield drawn_input(spec, sizes, (0.5, 1.5), np.float64, self._rng)
