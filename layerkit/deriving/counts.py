"""Points at which forward's loops run more often, or less.

A loop is rolled up from a few iterations, so what only a later one does is not in the trace: a
counter that reaches 10, or a list of which only the last 5 items count. The checker's search finds
that for a loop over a length. For a loop over a setting, the points here do.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..tracing.loops.graph import is_loop
from ..tracing.nodes import ancestors
from ..tracing.printing.reads import is_array
from ..tracing.sites import Site
from ..tracing.trace import Trace
from .addresses import Address, address_of, with_setting
from .paths import Path, traced
from .points import Point
from .settings import first_finite
from .variations import Variations

#: With fewer iterations, a trace may not show what goes from one to the next.
_ENOUGH = 3
#: Long enough for a loop that goes over an axis in blocks.
_LENGTHS = (8, 200, 1100)
#: A count is doubled until the innermost loop would run more often, or an array would be larger.
_MOST_ITERATIONS, _MOST_ELEMENTS = 1024, 1_000_000


def with_enough_iterations(point: Point) -> list[Point]:
    """Return a better point to trace, if some loop runs too few times at this one."""
    trace = traced(point)[0].trace
    if (fewest := _fewest_iterations(trace)) >= _ENOUGH:
        return []

    def candidates() -> Iterator[Point | None]:
        for address, value in _counts(trace).items():
            others = [4, 2, 1] if type(value) is int else [value * _ENOUGH]
            yield from (with_setting(point, address, other) for other in others)
        for length in _LENGTHS if fewest < 2 else _LENGTHS[:1]:
            yield from Variations(point).with_length(length)

    for candidate in candidates():
        for better in first_finite([candidate]):
            if _fewest_iterations(traced(better)[0].trace) > max(fewest, 1):
                return with_enough_iterations(better) or [better]
    return []


def _fewest_iterations(trace: Trace) -> int:
    """Find the loop that runs least often. One that is entered many times counts at its longest."""
    longest: dict[Site, int] = defaultdict(int)
    for loop in trace.loops:
        longest[loop.site] = max(longest[loop.site], len(loop.items))
    return min(longest.values(), default=_ENOUGH)


def _counts(trace: Trace) -> dict[Address, Any]:
    """Return the integers and the sequences among the settings that the loops depend on."""
    nodes = ancestors([loop.sequence for loop in trace.loops])
    values = {address: node.value for node in nodes if (address := address_of(node))}
    values |= {address: tuple(value) for address, value in values.items() if type(value) is range}
    return {
        address: value for address, value in values.items() if type(value) in (int, tuple, list)
    }


def other_sequences(path: Path) -> Iterator[Point]:
    """Yield a shorter and a longer one for each sequence that a loop goes over."""
    for address, value in _counts(path.trace).items():
        for other in (value[:-1], value + value[-1:]) if type(value) is not int else ():
            yield from first_finite([with_setting(path.point, address, other)] if other else [])


def edge_cases(path: Path) -> Iterator[Point]:
    """Yield no iteration and one, and sequences whose last item is of another type."""
    for address, value in _counts(path.trace).items():
        others: list[Any] = [0, 1] if type(value) is int else [value[:0], value[:1]]
        if type(value) is not int and value and type(last := value[-1]) in (int, float):
            others += [type(value)([*value[:-1], item]) for item in (None, (last, last + 1))]
        for other in others:
            yield from first_finite([with_setting(path.point, address, other)])


def many_iterations(path: Path) -> Iterator[Point]:
    """Yield ever larger counts, up to the largest that forward accepts or that is affordable."""
    targets = {loop.args[0][0] for loop in path.forward if is_loop(loop)}
    depth = max(len(node.unbound & targets) for node in path.forward)
    for address, value in _counts(path.trace).items() if depth else ():
        count = value if type(value) is int else len(value)
        size, growth = _largest_array(path, path.point), 1.0
        while 0 < (2 * count) ** depth <= _MOST_ITERATIONS and size * growth**2 < _MOST_ELEMENTS:
            if (larger := _up_to_twice(path.point, address, value, count)) is None:
                break
            count, point = larger
            yield point
            earlier, size = size, _largest_array(path, point)
            growth = size / earlier


def _up_to_twice(
    point: Point, address: Address, value: Any, count: int
) -> tuple[int, Point] | None:
    """Double a count. If forward refuses that, try counts that are ever nearer to the old one."""
    larger = 2 * count
    while larger > count:
        other = larger if type(value) is int else (value * larger)[:larger]
        if found := first_finite([with_setting(point, address, other)]):
            return larger, found[0]
        larger = (larger + count) // 2
    return None


def _largest_array(path: Path, point: Point) -> int:
    """Count its elements, in the last iteration. Where the trace fails, no count is affordable."""
    with suppress(Exception):
        return max([1, *map(np.size, path.at(point)(list(filter(is_array, path.forward))))])
    return _MOST_ELEMENTS
