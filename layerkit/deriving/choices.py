"""Settings whose string picks a function or a formula, as in ``getattr(np, self.pool)``.

The trace does not show which other strings there are. So all that the layer's code has are tried,
and the usual ones. Each that forward takes is a path, and backward raises for any other.
"""

from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from ..tracing.sites import Untraceable
from .addresses import Address, address_of, with_setting
from .constants import is_constant
from .paths import Path
from .points import Point
from .settings import first_finite, made_up

#: NumPy's names for reductions, for padding, and for the scaling of a Fourier transform.
_USUAL = ["sum", "mean", "max", "min", "constant", "edge", "reflect", "symmetric", "wrap"]
_USUAL += ["ortho", "forward", "backward"]


def chosen_strings(path: Path) -> dict[Address, str]:
    """Return each such setting of a path, with its string there."""
    chosen = {}
    for choice in path.trace.choices:
        setting, value = choice.args
        if is_constant(setting):
            continue
        address = address_of(setting)
        if address is None or first_finite([with_setting(path.point, address, made_up(value))]):
            raise Untraceable(
                "This takes any string, so backward cannot be checked for each. Read the string "
                "straight from self, and compare it with `if`, or look it up without a default.",
                choice.site,
            )
        chosen[address] = value
    return chosen


def others(path: Path) -> Iterator[Point]:
    """Yield a point for each other string that forward takes."""
    for address, value in chosen_strings(path).items():
        for other in dict.fromkeys([*_strings_of(path), *_USUAL]):
            if other != value:
                yield from first_finite([with_setting(path.point, address, other)])


def _strings_of(path: Path) -> Iterator[str]:
    """Yield the strings that the layer, its classes and its module have."""
    layer = path.point.layer
    namespaces = [*map(vars, type(layer).__mro__), getattr(layer, "__dict__", {})]
    for namespace in namespaces:
        yield from _strings_in(list(namespace.values()))
    for name, value in path.trace.module_globals.items():
        if not (callable(value) or name.startswith("__")):
            yield from _strings_in([value])
    # A string may name a method, such as step_euler or _euler.
    names = [name for namespace in namespaces for name in namespace]
    yield from (name.rpartition("_")[2] for name in names)
    yield from (name.lstrip("_") for name in names)


def _strings_in(values: Sequence[Any]) -> Iterator[str]:
    """Yield the strings among values, a dict's items, and a function's constants."""
    for value in values:
        if type(value) is str:
            yield value
        elif type(value) in (tuple, list, set, frozenset):
            yield from sorted(item for item in value if type(item) is str)
        elif type(value) is dict:
            yield from _strings_in([list(value), list(value.values())])
        elif isinstance(code := getattr(value, "__code__", value), CodeType):
            yield from _strings_in([*code.co_consts, getattr(value, "__defaults__", None)])
