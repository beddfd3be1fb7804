"""The tests by which backward raises at a call that it does not serve.

Without them it could run there, and be silently wrong. There are four kinds of such calls:

- with a value that no probe has: another string that picks a function, or an integer setting or
  a length that no probe could change;
- with a rank or a length that forward takes by chance, and at which the checker has found a fault.
  A product of two vectors runs as well as one of two matrices, but has another gradient;
- with one of the ``combinations`` of branches that no path has;
- after a change to one of the ``constants`` that the trace depends on.
"""

import enum
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..tracing.nodes import Node, found_in
from ..tracing.operations import IS, PART
from ..tracing.printing.expressions import Expressions
from ..tracing.rules.elementwise import ELEMENTWISE
from ..tracing.sequences import ITEM
from .bytecode import untraced_tests
from .choices import chosen_strings
from .constants import constants_behind, is_constant, is_of_a_class, names_of
from .forcing import changes_nothing, only_raises
from .paths import Path
from .points import Point
from .settings import address_of, setting_at

_text = Expressions({}, uses_xp=False).text
#: Their integers are lengths or indices, and never axes.
_WITHOUT_AXES = {*ELEMENTWISE, "reshape", "getitem", "setitem", "pad", "tile"}


class Guard(NamedTuple):
    """Backward raises if ``test`` is true."""

    test: str
    message: str

    def __str__(self) -> str:
        return f"if {self.test}:\n    raise ValueError({self.message!r})"


def unless_as_traced(condition: str, outcome: bool) -> Guard:
    """Return the guard against a condition's other outcome."""
    test = f"not ({condition})" if outcome else condition
    return Guard(test, f"backward was not derived for {condition} being {not outcome} here")


def guards_of(
    path: Path, paths: Sequence[Path], faults: Sequence[Point], inputs: Sequence[str]
) -> list[Guard]:
    """List the guards of one of the paths.

    Args:
        path: Whose statements are to start with them.
        paths: All of forward's.
        faults: The points at which the checker has found the source wrong.
        inputs: The inputs' names.
    """
    guards = [*_against_other_strings(path, paths), *_against_other_integers(path, paths)]
    guards += _against_other_lengths(path, inputs)
    for point in faults:
        if any(point in other.unserved for other in paths):
            guards += _against_rank(point, paths, inputs)
        if point in path.unserved:
            guards += _against_length(point, path)
    guards += [*_for_branches(path), *_for_identities(path), *_for_plain_values(path)]
    guards += [*_for_axes(path), *_for_lengths(path)]
    return guards


# Other settings and inputs


def _against_other_strings(path: Path, paths: Sequence[Path]) -> Iterator[Guard]:
    all_chosen = [chosen_strings(other) for other in paths]
    for address in chosen_strings(path):
        known = tuple(sorted({chosen[address] for chosen in all_chosen if address in chosen}))
        test = f"self.{'.'.join(address)} not in {known!r}"
        yield Guard(test, f"backward was not derived for this {address[-1]}")


def _against_other_integers(path: Path, paths: Sequence[Path]) -> Iterator[Guard]:
    points = [point for other in paths for point in other.probes]
    for node in path.trace.settings:
        address = address_of(node)
        is_of_integers = any(True for _ in found_in(node.value, int))
        if address and is_of_integers and type(node.value) is not dict:
            values = {repr(setting_at(point, address)) for point in points}
            if len(values) == 1:
                yield from _unless_the_same(node, path)


def _against_other_lengths(path: Path, names: Sequence[str]) -> Iterator[Guard]:
    """Stop another length of an axis that no probe could change, if plain Python has taken it."""
    pinned = [node for node, _ in path.trace.pinned if type(node.value) in (int, tuple)]
    point = path.variations.point
    present = [position for position, x in enumerate(point.inputs) if x is not None]
    for axis in path.variations.named_axes() if pinned else ():
        leaf, place = axis.positions[0]
        arrays: list[Any] = [probe.inputs[present[leaf]] for probe in path.probes]
        lengths = {x.shape[place] for x in arrays if x.ndim >= -place}
        if len(lengths) == 1 and not axis.name.startswith("..."):
            (length,) = lengths
            longer = path.variations.lengthened(point, axis, length + 1)
            if longer is None or not all(_is_the_same_at(longer, node, path) for node in pinned):
                test = f"{names[present[leaf]]}.shape[{place}] != {length}"
                yield Guard(test, f"backward was not derived for this length of {axis.name}")


def _is_the_same_at(point: Point, node: Node, path: Path) -> bool:
    with suppress(Exception):
        return bool(path.at(point)(node) == node.value)
    return False


def _against_rank(point: Point, paths: Sequence[Path], names: Sequence[str]) -> list[Guard]:
    """Return a guard that stops a point and no probe, if there is one."""
    probes = [probe for path in paths for probe in path.probes]
    for position, x in reversed(list(enumerate(point.inputs))):  # weights come last
        given = [probe.inputs[position] for probe in probes if position < len(probe.inputs)]
        ranks = [other.ndim for other in given if other is not None]
        if x is None or len(ranks) < len(probes) or min(ranks) <= x.ndim <= max(ranks):
            continue
        name, is_lower = names[position], x.ndim < min(ranks)
        sign, bound, rank = ("<", "least", min(ranks)) if is_lower else (">", "most", max(ranks))
        axes = "axis" if rank == 1 else "axes"
        return [Guard(f"{name}.ndim {sign} {rank}", f"{name} must have at {bound} {rank} {axes}")]
    return []


def _against_length(point: Point, path: Path) -> Iterator[Guard]:
    """Stop a sequence of another length than at the probes, as for ``f(x, *self.arguments)``."""
    for node in path.trace.settings:
        if address_of(node) and type(node.value) in (tuple, list):
            lengths = {_length(probe(node)) for probe in path.probes.values()}
            if len(lengths) == 1 and _length(path.at(point)(node)) not in {None, *lengths}:
                yield _unless_as_long(node)


def _length(value: Any) -> int | None:
    return len(value) if type(value) in (tuple, list) else None


def _unless_as_long(sequence: Node) -> Guard:
    name = _text(sequence)
    test = f"len({name}) != {len(sequence.value)}"
    return Guard(test, f"backward was not derived for this length of {name}")


# Constants


def _changed(test: str, node: Node) -> Guard:
    return Guard(test, f"backward was not derived for this {_text(node)}")


def _for_branches(path: Path) -> Iterator[Guard]:
    """Stop the other outcome of a condition, unless forward then only logs or raises."""
    chosen = [choice.args[0] for choice in path.trace.choices]
    for condition in path.conditions:
        node = condition.node
        if not is_constant(node):
            continue
        if node.operation is IS:
            if condition.outcome:
                yield from _unless_the_same(node.args[0], path)
        elif strings := [parent for parent in node.parents() if parent in chosen]:
            yield from _unless_the_same(strings[0], path)
        elif not (only_raises(path, condition) or changes_nothing(path, condition)):
            yield unless_as_traced(_text(node), condition.outcome)


def _for_identities(path: Path) -> Iterator[Guard]:
    """Stop None, True or False for a constant that forward compares with one by ``is``."""
    identities = untraced_tests(path.forward).identities
    for node in filter(is_constant, path.trace.settings):
        names = {re.findall(r"\w+", _text(node))[-1], *node.names.values()}
        for other in (None, True, False):
            if node.value is not other and any((name, other) in identities for name in names):
                yield _changed(f"{_text(node)} is {other}", node)


def _for_plain_values(path: Path) -> Iterator[Guard]:
    """Stop a change of what was handed to plain Python, or was called."""
    for node, _ in path.trace.pinned:
        for constant in [node] if is_of_a_class(node) else constants_behind(node):
            yield from _unless_the_same(constant, path)


def _for_axes(path: Path) -> Iterator[Guard]:
    """Stop another axis: a sum or a reshape may have been left out that only this one spares."""
    for node in path.forward:
        if not node.is_active or node.operation.name in _WITHOUT_AXES or not node.args:
            continue
        rank = max(getattr(other.value, "ndim", 0) for other in (node, *node.parents()))
        for argument in node.parents():
            integers = list(found_in(argument.value, int))
            if integers and all(-rank <= integer < rank for integer in integers):
                for constant in constants_behind(argument):
                    yield from _unless_the_same(constant, path)


def _for_lengths(path: Path) -> Iterator[Guard]:
    """Stop another length of a sequence whose items were handed out one by one."""
    taken_apart = {node.args[0] for node in path.forward if _is_one_of_any_number(node)}
    for node in filter(is_constant, path.trace.settings):
        if type(node.value) in (tuple, list) and (node in taken_apart or not node.value):
            yield _unless_as_long(node)


def _is_one_of_any_number(node: Node) -> bool:
    """With ``a, b = pair``, forward itself raises for another length."""
    if node.operation is ITEM and node.site:
        return node.site.instruction().opname != "UNPACK_SEQUENCE"
    return node.operation is PART


def _unless_the_same(node: Node, path: Path) -> Iterator[Guard]:
    """Stop any other value. A function that has no other name is part of the layer's code."""
    value, name = node.value, _text(node)
    if value is None:
        yield _changed(f"{name} is not None", node)
    elif isinstance(value, enum.Enum):
        yield _changed(f"{name}.name != {value.name!r}", node)
    elif callable(value) or isinstance(value, property):
        known = names_of(value, path.point.layer)
        if known and name not in known:
            yield _changed(f"{name} is not {known[0]}", node)
    elif isinstance(value, np.ndarray):
        yield _changed(f"not np.array_equal({name}, {_text(value)})", node)
    elif isinstance(value, set | frozenset):
        yield _changed(f"{name} != set({_text(sorted(value, key=repr))})", node)
    else:
        yield _changed(f"{name} != {_text(value)}", node)
