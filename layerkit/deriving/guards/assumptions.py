"""Guards against a change to the values of the layer's module and class."""

import re
from collections.abc import Iterator

from ...tracing.nodes import Node, found_in
from ...tracing.operations import IS, PART
from ...tracing.rules.elementwise import ELEMENTWISE
from ...tracing.sequences import ITEM
from ..bytecode import untraced_tests
from ..constants import constants_behind, is_constant, is_of_a_class
from ..forcing import is_harmless
from ..paths import Path
from .guard import Guard, against_change, text_of, unless_as_long, unless_as_traced, unless_the_same

#: Their integers are lengths or indices, and never axes.
_WITHOUT_AXES = {*ELEMENTWISE, "reshape", "getitem", "setitem", "pad", "tile"}


def against_other_constants(path: Path) -> Iterator[Guard]:
    """Yield a guard for each way in which a path depends on such a value."""
    for guards in (_for_branches, _for_identities, _for_plain_values, _for_axes, _for_lengths):
        yield from guards(path)


def _for_branches(path: Path) -> Iterator[Guard]:
    """Stop the other outcome of a condition, unless forward then only logs or raises."""
    for condition in path.conditions:
        node = condition.node
        if not is_constant(node):
            continue
        if node.operation is IS:
            if condition.outcome:
                yield from unless_the_same(node.args[0], path)
        elif strings := path.trace.chosen_in(node):
            yield from unless_the_same(strings[0], path)
        elif not is_harmless(path, condition):
            yield unless_as_traced(text_of(node), condition.outcome)


def _for_identities(path: Path) -> Iterator[Guard]:
    """Stop None, True or False for a constant that forward compares with one by ``is``."""
    identities = untraced_tests(path.forward).identities
    for node in filter(is_constant, path.trace.settings):
        names = {re.findall(r"\w+", text_of(node))[-1], *node.names.values()}
        for other in (None, True, False):
            if node.value is not other and any((name, other) in identities for name in names):
                yield against_change(f"{text_of(node)} is {other}", node)


def _for_plain_values(path: Path) -> Iterator[Guard]:
    """Stop a change of what was handed to plain Python, or was called."""
    for node, _ in path.trace.pinned:
        for constant in [node] if is_of_a_class(node) else constants_behind(node):
            yield from unless_the_same(constant, path)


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
                    yield from unless_the_same(constant, path)


def _for_lengths(path: Path) -> Iterator[Guard]:
    """Stop another length of a sequence whose items were handed out one by one."""
    taken_apart = {node.args[0] for node in path.forward if _is_one_of_any_number(node)}
    for node in filter(is_constant, path.trace.settings):
        if type(node.value) in (tuple, list) and (node in taken_apart or not node.value):
            yield unless_as_long(node)


def _is_one_of_any_number(node: Node) -> bool:
    """With ``a, b = pair``, forward itself raises for another length."""
    if node.operation is ITEM and node.site:
        return node.site.instruction().opname != "UNPACK_SEQUENCE"
    return node.operation is PART
